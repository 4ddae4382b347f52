"""Modules under Chainer's names that hand out Kusari's own objects."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kusari.compat import overlay
from kusari.compat.overlay import MISSING
from kusari.compat.paths import ALIASES, FIRST_MODULES, HOMES, LEFT_OUT, ONLY_IN_VERSION_1, PLACES
from kusari.utils.absent import absent

_HIDDEN_BY_A_FUNCTION = (
    *(f"chainer.functions.{name}" for name in FIRST_MODULES),
    "chainer.dataset.tabular.from_data",
    "chainer.utils.experimental",
    "chainer.utils.nondeterministic",
    "chainermn.functions.pseudo_connect",
    "chainermn.links.create_mnbn_model",
)
_originals: dict[tuple[str, str], Any] = {}  # what assignments have replaced


def _places(path: str) -> Iterator[ModuleType]:
    return map(importlib.import_module, PLACES[path])


def _find(path: str, name: str) -> tuple[ModuleType | None, Any]:
    """Return the module of Kusari that has what Chainer calls ``path.name``, and that object."""
    for place in _places(path):
        if (value := getattr(place, name, MISSING)) is not MISSING:
            return place, value
    if any(HOMES.get(name, "").startswith(f"{p}.") for p in PLACES[path] if p != "kusari"):
        home = importlib.import_module(HOMES[name])
        return home, getattr(home, name)
    return None, MISSING


def _meaning(path: str, name: str) -> Any:
    value = overlay.adjusted(path, name, _find(path, name)[1])
    if value is MISSING and overlay.version.startswith("1."):
        # Its packages of links and functions also named the modules two levels down.
        for module in PLACES if path in ("chainer.functions", "chainer.links") else ():
            if module.startswith(path) and module.endswith(f".{name}"):
                return importlib.import_module(module)
    return _left_out(path, name) if value is MISSING else value


def _left_out(path: str, name: str) -> Any:
    for prefix, why in LEFT_OUT.items():
        if f"{path}.{name}.".startswith(f"{prefix}."):
            return absent(f"{path}.{name}", why)
    return MISSING


class Facade(ModuleType):
    """One of Chainer's modules. It looks names up in Kusari as they are first used.

    Assignments reach as far as they do in Chainer. A switch is set in Kusari. A function that is
    replaced in the module that defines it is replaced for Kusari's own callers too; one replaced
    in a package, such as ``chainer.functions``, only for those who look there.
    """

    def __getattr__(self, name: str) -> Any:
        path = self.__name__
        if name == "__all__":
            return _public_names(path)
        if name == "__version__" and path in ("chainer", "chainer._version", "chainermn"):
            return overlay.version
        child = f"{path}.{name}"
        if child in ALIASES or (child in PLACES and child not in _HIDDEN_BY_A_FUNCTION):
            value = importlib.import_module(ALIASES.get(child, child))
        else:
            value = MISSING if name.startswith("__") else _meaning(path, name)
        if value is MISSING:
            advice = f". {overlay.FLAG_ADVICE}" if name in ONLY_IN_VERSION_1.get(path, ()) else ""
            raise AttributeError(
                f"module {path!r} has no attribute {name!r} (in Kusari){advice}",
                name=name,
                obj=self,
            )
        if not isinstance(value, int | float | str | None):  # switches are read afresh
            vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        path = self.__name__
        if isinstance(value, Facade) and f"{path}.{name}" in _HIDDEN_BY_A_FUNCTION:
            return  # the import system is binding a submodule
        if name.startswith("__") or isinstance(value, Facade):
            return super().__setattr__(name, value)
        place, old = _find(path, name)
        if place is None:
            return super().__setattr__(name, value)
        old = vars(self).get(name, old)
        original = _originals.setdefault((path, name), old)
        if not callable(original):
            vars(self).pop(name, None)
            return setattr(place, name, value)
        vars(self)[name] = value
        if not _children(path):
            for module in _holders(name, old):
                if old is not original or not hasattr(module, "__path__"):
                    vars(module)[name] = value

    def __delattr__(self, name: str) -> None:
        """Undo the assignments to `name`, which is how ``mock.patch`` may end."""
        key = self.__name__, name
        if key in _originals:
            setattr(self, name, _originals[key])
            del _originals[key]
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *_public_names(self.__name__)})


@functools.cache
def _children(path: str) -> list[str]:
    return [name for parent, _, name in (p.rpartition(".") for p in PLACES) if parent == path]


def _public_names(path: str) -> list[str]:
    names = {*_children(path), *overlay.added(path)}
    names.update(name for place in _places(path) for name in getattr(place, "__all__", ()))
    return sorted(name for name in names if not name.startswith("_"))


def _holders(name: str, value: Any) -> list[ModuleType]:
    """List the facades and the modules of Kusari that have `value` as `name`."""
    return [
        module
        for key, module in list(sys.modules.items())
        if isinstance(module, Facade) or (module and key.partition(".")[0] == "kusari")
        if vars(module).get(name) is value
    ]


class _Importer:
    """Makes the submodules of the facade packages."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        parent = sys.modules.get(name.rpartition(".")[0])
        if isinstance(parent, Facade) and (name in PLACES or name in ALIASES):
            return ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return Facade(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        if module.__name__ in ALIASES:
            sys.modules[module.__name__] = importlib.import_module(ALIASES[module.__name__])
        elif _children(module.__name__):
            parent, _, name = module.__name__.rpartition(".")
            _list_in(module, os.path.join(sys.modules[parent].__path__[0], name))


class _Listing:
    """Tells `pkgutil` what a facade package holds. `_Importer` does the importing."""

    def __init__(self, path: str) -> None:
        self.path = path

    def find_spec(self, name: str, target: Any = None) -> Any:
        return _Importer.find_spec(name, None)

    def iter_modules(self, prefix: str = "") -> Iterator[tuple[str, bool]]:
        for name in sorted(_children(self.path)):
            yield prefix + name, bool(_children(f"{self.path}.{name}"))


def _list_in(package: ModuleType, folder: str) -> None:
    package.__path__ = [folder]
    sys.path_importer_cache[folder] = _Listing(package.__name__)


@functools.cache
def _take_on_the_ways_of(version: int) -> None:
    own = ["v1"] if version == 1 else ["deprecations", "retired"]
    for part in "pickles", "first_pickles", "dropped", "attributes", *own:
        importlib.import_module(f"kusari.compat.{part}").install()


def become(name: str, version: int = 7) -> None:
    """Turn the top-level module `name`, which is being imported, into a facade package."""
    if _Importer not in sys.meta_path:
        sys.meta_path.insert(0, _Importer)
    module = sys.modules[name]
    _list_in(module, getattr(module, "__path__", [os.path.splitext(str(module.__file__))[0]])[0])
    module.__class__ = Facade
    if name == "chainer":
        _take_on_the_ways_of(version)
