"""Finds the fields that are components of a vector, which a flip or a transpose of the grid must transform."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pdeherd.data.frame_format import FrameFormat
from pdeherd.runtime.errors import PdeherdError

Vector = dict[str, int]  # the channel of its component along each of x, y and z
_DIRECTIONS = {"eastward": "x", "zonal": "x", "northward": "y", "meridional": "y", "upward": "z"}
_LETTERS = dict(zip("xyzuvw012", "xyz" * 3, strict=True))
# The components of one vector share `stem`, and `mark` tells them apart.
_BY_LETTER = (
    r"(?P<stem>.+[_:. -]|[uvbejmq]|vel|velocity|mom|momentum)(?P<mark>[xyz])",
    r"(?P<mark>[xyz])(?P<stem>[_ -].+|vel|velocity|mom|momentum)",
    r"(?P<mark>[uvw])(?P<stem>_?(?:wnd|wind|vel|velocity))",
    r"(?P<stem>vel_?|velocity_?|wind_?)(?P<mark>[uvw012])",
)
_BY_NUMBER, _BY_CUSTOM = r"(?P<stem>[uv][_:]?)(?P<mark>[012])", r"(?P<mark>[uvw])(?P<stem>[ao]|10|100|_?[0-9]{3})?"
_OF_A_FLUID = r"p|pres.*|h|eta|depth|height|rho|dens.*"
_OF_MOTION = r"vel|wind|current|moment|m ?/ ?s|m ?s(\*\*|\^)?-1"
_DOUBTFUL = r".*(vel|wind|flux|moment|stress|strain|vort|curl).*|.*[_:]([xyz]{2}|[0-9])|(rho|h)_?[uvw]"
PSEUDOSCALARS = r"(.*_)?vorticity|vort|vor|vo|curl|omega|zeta|stream_?function|psi"


def axis_letters(frame: FrameFormat) -> Sequence[str] | None:
    """The direction of each axis of the grid, if the file tells."""
    letters = [axis.letter for axis in frame.labels.space]
    return letters if letters and all(letters) else "x" if len(frame.grid) == 1 else None


def named_vectors(frame: FrameFormat, names: Sequence[Sequence[str]]) -> list[Vector]:
    """Parse `data.vectors`. Each lists its components along the grid's directions, in the order x, y, z."""
    if missing := [name for vector in names for name in vector if name not in frame.fields]:
        raise PdeherdError(f"data.vectors names {missing[0]}, and the fields are {', '.join(frame.fields)}.")
    own = sorted(axis_letters(frame) or "xyz"[: len(frame.grid)])
    if short := [vector for vector in names if len(set(vector)) < len(own)]:
        raise PdeherdError(f"data.vectors has {list(short[0])}. Give a component for each of the {len(own)} axes.")
    return [dict(zip(own, map(frame.fields.index, vector), strict=False)) for vector in names]


def found_vectors(frame: FrameFormat) -> list[Vector]:
    """Find the vectors by the names and attributes of the fields, and refuse where these are ambiguous."""
    vectors: dict[str, Vector] = defaultdict(dict)
    doubtful = []
    for channel, name in enumerate(frame.fields):
        if (component := _component(frame, name)) and component[1] not in vectors[component[0]]:
            vectors[component[0]][component[1]] = channel
        elif component or (len(frame.fields) > 1 and _is_doubtful(frame, name)):
            doubtful.append(name)
    if not axis_letters(frame):
        doubtful += [frame.fields[channel] for vector in vectors.values() for channel in vector.values()]
    if doubtful:
        example = ",".join(doubtful[: len(frame.grid)])
        raise PdeherdError(
            f"Flips and transposes turn vectors, and the data do not tell how to turn {', '.join(doubtful)}. "
            f"List each vector's components along x, y and z, as in data.vectors=[[{example}]], "
            "or set data.vectors=[] if every field is a scalar."
        )
    return list(vectors.values())


def _component(frame: FrameFormat, name: str) -> tuple[str, str] | None:
    """Return the name of the field's vector and its direction, if it certainly is a component."""
    attributes, lower = frame.labels.attributes.get(name, {}), name.lower()
    if re.search("vort|curl|omega|rot", lower):
        return None  # such a vector does not mirror as a velocity does
    for text in (attributes.get("standard_name", ""), lower):
        if len(words := re.findall("|".join(_DIRECTIONS), text)) == 1:
            return text.replace(words[0], ""), _DIRECTIONS[words[0]]
    is_moving = re.search(_OF_MOTION, " ".join(attributes.values()).lower()) or any(
        re.fullmatch(_OF_A_FLUID, other.lower()) for other in frame.fields
    )
    patterns = [*_BY_LETTER, *([_BY_NUMBER, _BY_CUSTOM] if is_moving else [])]
    if frame.labels.names_fields and name.startswith("U"):  # OpenFOAM's velocity
        patterns.append(_BY_NUMBER)
    match = next(filter(None, (re.fullmatch(pattern, lower) for pattern in patterns)), None)
    return match and (match["stem"] or "", _LETTERS[match["mark"]])


def _is_doubtful(frame: FrameFormat, name: str) -> bool:
    """u and v, for example, are as often two concentrations as a velocity."""
    if len(frame.grid) == 2 and re.fullmatch(PSEUDOSCALARS, name.lower()):
        return False
    return any(re.fullmatch(pattern, name.lower()) for pattern in (_BY_NUMBER, _BY_CUSTOM, _DOUBTFUL))
