"""Equations, readers, tokenizers and heads by name: the built-in ones, and those that plugins register.

Only a user's own `plugins=` and installed entry points lead to an import. A name in a stored file never does.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from inspect import isabstract
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from pdeherd.config import parts
from pdeherd.runtime.errors import PdeherdError, unknown

Part = TypeVar("Part", bound=type)
ENTRY_POINT_GROUP = "pdeherd"
_plugins: list[str] = []  # the modules that were imported as plugins, or that registered a part


class Registry:
    """The classes of one kind of part. A base class names its registry in the class attribute `registry`.

    Built-in parts are given as "module:Class" and imported on first use. Tokenizers and heads come with their settings
    class, so that checking settings needs no torch.
    """

    def __init__(self, kind: str, built_in: Mapping[str, str | tuple[str, type]]) -> None:
        self.kind = kind
        self.built_in = {name: part if isinstance(part, tuple) else (part, None) for name, part in built_in.items()}
        self.added: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        """The names. Those of plugins come first, so that their readers are asked before the built-in ones."""
        _import_installed()
        return iter([*self.added, *self.built_in])

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in list(self)

    def __getitem__(self, name: str | None) -> Any:
        if name in self.built_in:
            return resolve_name(f"pdeherd.{self.built_in[name][0]}")
        if name not in self:
            raise PdeherdError(
                f"{unknown(self.kind, str(name), self)} If it comes from a plugin, install that or name it in plugins=."
            )
        return self.added[str(name)]

    def settings(self, name: str, plugin: str | None = None) -> Any:
        """The part's settings class. A stored part says which `plugin` it came from."""
        if name in self.built_in and (settings := self.built_in[name][1]):
            return settings
        if plugin and name not in self:
            cause = f"The {self.kind} '{name}' is not built in: it comes from"
            if plugin == "__main__":
                raise PdeherdError(
                    f"{cause} the script that trained it. Define it again, or move it to a module and import that."
                )
            raise PdeherdError(
                f"{cause} {plugin}. Install that plugin, or import it first: `import {plugin}`, or "
                f"plugins=[{plugin}] in a command."
            )
        return self[name].Settings

    def plugin_of(self, name: str | None) -> str | None:
        return self.added[name].__module__ if name in self.added else None

    def add(self, name: str, part: Any) -> None:
        if not name.isidentifier():
            raise PdeherdError(f"Cannot register '{name}': a name is made of letters, digits and underscores.")
        # A class may replace itself, as when a notebook's cell is run again.
        if name in self.built_in or self.added.get(name, part).__qualname__ != part.__qualname__:
            raise PdeherdError(f"Another {self.kind} is registered as '{name}'. Give {part.__name__} another name.")
        if isabstract(part):
            raise PdeherdError(f"{part.__name__} must define {', '.join(sorted(part.__abstractmethods__))}.")
        self.added[name] = part
        _plugins.append(part.__module__)


EQUATIONS = Registry(
    "equation",
    {
        "advection": "physics.sines:Advection",
        "heat": "physics.sines:Heat",
        "burgers": "physics.sines:Burgers",
        "wave_b": "physics.waves:WaveBoundary",
        "combined": "physics.sines:Combined",
        "wave_2d": "physics.waves:Wave2d",
        "vorticity": "physics.vorticity:Vorticity",
        "navier_stokes": "physics.vorticity:NavierStokes",
        "kuramoto_sivashinsky": "physics.patterns:KuramotoSivashinsky",
        "gray_scott": "physics.patterns:GrayScott",
        "assorted": "physics.assorted:Assorted",
        "varied": "physics.varied:Varied",
        "darcy": "physics.finite_elements:Darcy",
        "plate": "physics.finite_elements:Plate",
        "cylinder": "physics.finite_elements:Cylinder",
        "shallow_water": "physics.shallow_water:ShallowWater",
        "series": "physics.signals:Seasonal",
    },
)
READERS = Registry(
    "reader",
    {
        "vtk": "data.readers.vtk_files:Vtk",
        "xdmf": "data.readers.xdmf:Xdmf",
        "paraview_tables": "data.readers.paraview_tables:ParaViewTables",
        "mesh_graph_nets": "data.readers.mesh_layouts:MeshGraphNets",
        "sensors": "data.readers.series:Sensors",
        "geo_fno": "data.readers.mesh_layouts:GeoFno",
        "cases_on_points": "data.readers.mesh_layouts:CasesOnPoints",
        "grids": "data.readers.arrays:Grids",
        "airfrans": "aero.airfrans:AirfRANS",  # last, since it imports torch
    },
)
TOKENIZERS = Registry(
    "tokenizer",
    {
        "discrete": ("tokenizers.convolutional:ConvolutionalTokenizer", parts.DiscreteSettings),
        "continuous": ("tokenizers.convolutional:ConvolutionalTokenizer", parts.ContinuousSettings),
        "modal": ("tokenizers.modal:ModalTokenizer", parts.ModalSettings),
        "coral": ("tokenizers.coral:CoralTokenizer", parts.CoralSettings),
        "aroma": ("tokenizers.aroma:AromaTokenizer", parts.AromaSettings),
    },
)
HEADS = Registry(
    "head",
    {
        "unet": ("models.heads.unet:UNet", parts.NetworkSettings),
        "mlp": ("models.heads.code_mlp:CodeMLP", parts.SteadyProcessorSettings),
        "ode": ("models.heads.neural_ode:NeuralODE", parts.ProcessorSettings),
        "diffusion": ("models.heads.diffusion:Diffusion", parts.DiffusionSettings),
        "ipot": ("models.heads.ipot:Ipot", parts.IpotSettings),
        "timeflow": ("models.heads.timeflow:TimeFlow", parts.TimeFlowSettings),
        "infinity": ("models.heads.infinity:Infinity", parts.SteadyProcessorSettings),
        "operator": ("models.operator.head:OperatorHead", parts.OperatorSettings),
    },
)


def register(name: str) -> Callable[[Part], Part]:
    """Make a subclass of Equation, Reader, Tokenizer or Head available under this name."""
    if not isinstance(name, str):
        raise PdeherdError('register takes a name, as in @pdeherd.register("my_part").')

    def add(part: Part) -> Part:
        if not isinstance(registry := getattr(part, "registry", None), Registry):
            raise PdeherdError(f"To be registered, '{name}' must subclass pdeherd.Equation, Reader, Tokenizer or Head.")
        registry.add(name, part)
        return part

    return add


def import_plugins(modules: Iterable[str]) -> None:
    """Import the modules that the user named. They may lie in the current directory."""
    for module in modules:
        sys.path.append(here := str(Path.cwd()))
        invalidate_caches()
        try:
            import_module(module)
        except ImportError as error:
            raise PdeherdError(
                f"Cannot import the plugin {module}: {error}. Install it, or run from the folder that holds it."
            ) from error
        finally:
            del sys.path[-1 - sys.path[::-1].index(here)]
        _plugins.append(module)


def plugin_folders() -> list[Path]:
    """The folders that hold the plugins' modules."""
    _import_installed()
    return [Path(file).parent for name in _plugins if (file := getattr(sys.modules.get(name), "__file__", None))]


@cache
def _import_installed() -> None:
    import_plugins(entry.module for entry in entry_points(group=ENTRY_POINT_GROUP))
