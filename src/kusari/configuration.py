"""Settings with a process-wide value that each thread may override."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import ContextDecorator
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from kusari.utils.blocks import SureExit

__all__ = [
    "GlobalConfig",
    "LocalConfig",
    "config",
    "force_backprop_mode",
    "get_dtype",
    "global_config",
    "is_debug",
    "mixed16",
    "no_backprop_mode",
    "set_debug",
    "using_config",
]


def _show(settings: object, names: set[str], file: TextIO | None) -> None:
    width = max(map(len, names), default=0)
    for name in sorted(names):
        print(f"{name:{width}} {getattr(settings, name)}", file=file or sys.stdout)


class GlobalConfig:
    """The values that a thread sees unless it overrides them. Any attribute may be set."""

    __slots__ = ("__dict__", "_view")
    _view: type[LocalConfig]

    def __init__(self) -> None:
        # The values are mirrored as class attributes of the thread-local view,
        # so that reading a setting, which every operation does, runs no Python code.
        object.__setattr__(self, "_view", type("LocalConfig", (LocalConfig,), {"_global": self}))

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value
        setattr(self._view, name, staticmethod(value) if hasattr(value, "__get__") else value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        delattr(self._view, name)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def show(self, file: TextIO | None = None) -> None:
        """Print every setting."""
        _show(self, set(vars(self)), file)


class LocalConfig(threading.local):
    """One thread's view of a `GlobalConfig`: assignments affect this thread only."""

    _global: GlobalConfig

    def __new__(cls, global_config: GlobalConfig) -> Any:
        return super().__new__(global_config._view, global_config)  # type: ignore[call-arg]

    def __init__(self, global_config: GlobalConfig) -> None:
        pass

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def show(self, file: TextIO | None = None) -> None:
        """Print every setting as this thread sees it."""
        _show(self, {*vars(self._global), *vars(self)}, file)


class _Mixed16:
    """float16 weights, with float32 in the layers that need the precision."""

    dtype = np.dtype(np.float16)

    def __repr__(self) -> str:
        return "dtype('mixed16')"

    def __reduce__(self) -> str:
        return "mixed16"


mixed16 = _Mixed16()


def _environment(name: str, default: str) -> str:
    return os.environ.get(f"KUSARI_{name}") or os.environ.get(f"CHAINER_{name}") or default


def _switch(name: str, default: bool) -> bool:
    return _environment(name, str(int(default))) != "0"


def _default_dtype() -> Any:
    name = _environment("DTYPE", "float32")
    if name not in ("float16", "float32", "float64", "mixed16"):
        raise TypeError(
            f"KUSARI_DTYPE or CHAINER_DTYPE is {name!r}; use float16, float32, float64 or mixed16."
        )
    return mixed16 if name == "mixed16" else np.dtype(name)


global_config = GlobalConfig()
for _name, _value in {
    "autotune": False,
    "compute_mode": None,
    "cudnn_deterministic": False,
    "cudnn_fast_batch_normalization": _switch("CUDNN_FAST_BATCH_NORMALIZATION", False),
    "cudnn_workspace_size": 2**30,
    "debug": _switch("DEBUG", False),
    "dtype": _default_dtype(),
    "enable_backprop": True,
    "gpu_paths": _environment("GPU_PATHS", "auto"),
    "in_recomputing": False,
    "keep_graph_on_report": _switch("KEEP_GRAPH_ON_REPORT", False),
    "lazy_grad_sum": _switch("LAZY_GRAD_SUM", False),
    "schedule_func": None,
    "train": True,
    "type_check": _switch("TYPE_CHECK", True),
    "use_cudnn": _environment("USE_CUDNN", "auto"),
    "use_cudnn_tensor_core": "auto",
    "use_ideep": _environment("USE_IDEEP", "never"),
    "use_static_graph": True,
    "use_winograd": _switch("USE_WINOGRAD", True),
    "warn_nondeterministic": False,
}.items():
    setattr(global_config, _name, _value)

config = LocalConfig(global_config)


_UNSET = object()


class _Block:
    """One entry into an `_Override`."""

    __slots__ = ("name", "overrides", "previous", "siblings")

    def __init__(self, name: str, overrides: dict[str, Any]) -> None:
        self.name, self.overrides, self.previous = name, overrides, overrides.get(name, _UNSET)
        self.siblings = _open.blocks

    def close(self) -> None:
        if self.previous is _UNSET:
            self.overrides.pop(self.name, None)
        else:
            self.overrides[self.name] = self.previous
        if self.siblings and self.siblings[-1] is self:
            del self.siblings[-1]
        elif self in self.siblings:
            # A generator's block can end before a later one, which must not bring it back.
            for later in self.siblings[self.siblings.index(self) + 1 :]:
                if later.name == self.name and later.overrides is self.overrides:
                    later.previous = self.previous
                    break
            self.siblings.remove(self)


class _OpenBlocks(threading.local):
    def __init__(self) -> None:
        self.blocks: list[_Block] = []


_open = _OpenBlocks()


class _Override(ContextDecorator):
    def __init__(self, name: str, value: Any, config: LocalConfig) -> None:
        self.name, self.value, self.config = name, value, config
        self.blocks: list[_Block] = []  # programs keep one, and enter it again or in other threads

    def _recreate_cm(self) -> _Override:
        return _Override(self.name, self.value, self.config)

    def __enter__(self) -> None:
        block = _Block(self.name, vars(self.config))
        self.blocks.append(block)
        block.siblings.append(block)
        block.overrides[self.name] = self.value

    def _own_blocks(self) -> list[_Block]:
        overrides = vars(self.config)
        return [block for block in self.blocks.copy() if block.overrides is overrides]

    def _leave(self) -> None:
        # Without one of this thread's, it is closing a generator that another thread started.
        block = (self.blocks if len(self.blocks) == 1 else self._own_blocks() or self.blocks)[-1]
        block.close()
        self.blocks.remove(block)

    __exit__ = SureExit(_leave, lambda override: len(override.blocks and override._own_blocks()))


def using_config(name: str, value: Any, config: LocalConfig = config) -> _Override:
    """Give a setting another value inside a ``with`` block, in this thread only.

    Args:
        name: The setting, such as "train".
        value: Its value inside the block.
        config: The settings to change; by default ``kusari.config``.

    >>> with using_config("train", False):
    ...     config.train
    False
    """
    return _Override(name, value, config)


def no_backprop_mode() -> _Override:
    """Record no graph inside a ``with`` block, which saves memory in inference."""
    return using_config("enable_backprop", False)


def force_backprop_mode() -> _Override:
    """Record the graph inside a ``with`` block, even within `no_backprop_mode`."""
    return using_config("enable_backprop", True)


def is_debug() -> bool:
    """Tell whether this thread checks every result and gradient for NaN."""
    return bool(config.debug)


def set_debug(debug: bool) -> None:
    """Switch debug mode on or off for this thread."""
    config.debug = debug


def get_dtype(dtype: Any = None, map_mixed16: Any = None) -> np.dtype[Any]:
    """Return `dtype`, or the configured default; `mixed16` means `map_mixed16` or float16."""
    if dtype is None:
        dtype = config.dtype
    if dtype is mixed16 and map_mixed16 is not None:
        dtype = map_mixed16
    return np.dtype(mixed16.dtype if dtype is mixed16 else dtype)
