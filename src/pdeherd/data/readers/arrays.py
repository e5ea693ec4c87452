"""The reader of arrays on grids: HDF5, NetCDF, Zarr, NumPy, PyTorch and MATLAB files, and data in memory."""

from contextlib import nullcontext
from pathlib import Path

from pdeherd.config.settings import FileSettings
from pdeherd.data.dataset import Dataset
from pdeherd.data.readers.containers import XDMF_SUFFIXES, Container, is_case_folder
from pdeherd.data.readers.given import given_arrays, with_given_apart
from pdeherd.data.readers.joining import join
from pdeherd.data.readers.keys import UnknownKey, channels_named, matches, split_keys, with_fields, with_key
from pdeherd.data.readers.labelled import is_labelled, labelled_part
from pdeherd.data.readers.layouts import public_layout
from pdeherd.data.readers.parameters import with_stored_numbers
from pdeherd.data.readers.part import Part
from pdeherd.data.readers.plain import plain_parts
from pdeherd.data.readers.reader import Reader, name_of
from pdeherd.data.readers.timing import as_steps
from pdeherd.data.readers.variables import at_points
from pdeherd.runtime.console import progress, say


class Grids(Reader):
    @classmethod
    def claims(cls, files: list[Path], settings: FileSettings) -> bool:
        return not is_case_folder(files[0])

    def read(self, files: list[Path], settings: FileSettings) -> Dataset:
        files = [file for file in files if file.suffix.lower() not in XDMF_SUFFIXES] or files
        return read_arrays(name_of(files), [*map(Container.of_file, files)], settings)


def read_arrays(name: str, containers: list[Container], settings: FileSettings, apart: bool = False) -> Dataset:
    """Join the containers into runs, or with `apart` keep each a run of its own. Each may hold only some keys."""
    keys, parts, found, skipped = split_keys(settings.key), [], set(), []
    is_spread = len(containers) > 1 and bool(keys) and "*" not in str(settings.key)
    with progress(f"Opening {name}") if len(containers) > 1 else nullcontext(lambda *_: None) as show:
        for done, container in enumerate(containers, 1):
            own = [key for key in keys if not is_spread or matches(container.arrays(), key)]
            found.update(own)
            own = own or ([*given_arrays(container.arrays(), settings)] if is_spread else [])
            if own or not is_spread or not is_labelled(container.arrays()):
                may_be_step = len(containers) > 1 and not apart
                parts += _parts(container, with_key(settings, own or keys), may_be_step)
            else:
                skipped.append(container.name)
            show(done, len(containers))
    if lacking := [key for key in keys if key not in found]:
        held = ", ".join(dict.fromkeys(each for container in containers[:20] for each in container.arrays()))
        raise UnknownKey(f"key={lacking[0]} names no array of {name}. It holds: {held}.", lacking[0])
    if skipped:
        say(f"Files without {settings.key} are not read: {len(skipped)} of {len(containers)}, such as {skipped[0]}.")
    static = split_keys(settings.static)
    changing = {field for part in parts if part.labels.time for field in part.fields}
    if changing and not keys:  # a file of static fields is read only on request
        changing |= {part.fields[at] for part in parts for key in static for at in channels_named(part.fields, key)}
        parts = [part for part in parts if part.length > 1 or changing & set(part.fields)]
    are_steps = all(part.length == len(part) == 1 and not part.labels.time for part in parts)
    if are_steps and len(parts) > 1 and not (apart or settings.inputs):
        parts = as_steps(parts, [Path(part.path).stem for part in parts])
    dataset = with_given_apart(join(name, parts, settings.stride, apart, split_keys(settings.parameters)), settings)
    if is_spread and len(keys) > 1 and dataset.labels.names_fields:  # the fields came in the order of the files
        ordered = with_fields(dataset, keys)
        return ordered if ordered and sorted(ordered.fields) == sorted(dataset.fields) else dataset
    return dataset


def _parts(container: Container, settings: FileSettings, may_be_step: bool) -> list[Part]:
    if is_labelled(container.arrays()):
        parts = [labelled_part(container, settings)]
    else:
        parts = public_layout(container, settings) or plain_parts(container, settings, may_be_step)
        parts = with_stored_numbers(parts, container.arrays()) if settings.parameters else parts
    key = settings.points
    return [at_points(part, container, key, at, len(parts)) for at, part in enumerate(parts)] if key else parts
