"""Lets a bare ``import cupy`` pass where CuPy is not installed, while every probe for it fails.

A probe is any look-up but an import statement, or one that a ``try`` or ``with`` block surrounds.
The stand-in leaves ``sys.modules`` as its import ends, so later probes fail too.
"""

import dis
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_WHY = "CuPy is not installed. Run on the CPU, or install Kusari's 'cuda12' or 'cuda13' extra."
# Their `try` blocks are round the whole program.
_RUNNERS = {"_pytest", "coverage", "debugpy", "IPython", "ipykernel", "pluggy", "pytest"}
_RUNNERS |= sys.stdlib_module_names | {"ipykernel_launcher", "tornado", "traitlets"}
_SUBMODULES = {"cuda", "cudnn", "core", "linalg", "nccl", "random", "runtime", "scipy", "sparse"}
_KERNELS = {"ElementwiseKernel", "RawKernel", "RawModule", "ReductionKernel"}


class CUDARuntimeError(RuntimeError):
    pass


def _no_device(*args, **kwargs):
    raise CUDARuntimeError(_WHY)


def _decorator(function=None, *args, **kwargs):
    return function if callable(function) else lambda function: function


class _StandIn(ModuleType):
    """Has what programs use before they choose the CPU. Anything else raises when it is called."""

    def __getattr__(self, name):
        import numpy as np

        from kusari.utils.absent import absent

        if name.startswith("_"):
            raise AttributeError(name)
        on_the_cpu = {
            "asnumpy": lambda a, *args, **kwargs: np.asarray(a),
            "available": False,
            "CUDARuntimeError": CUDARuntimeError,
            "fuse": _decorator,
            "get_array_module": lambda *arrays: np,
            "getDeviceCount": _no_device,
            "is_available": lambda: False,
            "memoize": _decorator,
            "seed": lambda seed=None: None,
        }
        path = self.__name__ + "." + name
        if name in on_the_cpu:
            value = on_the_cpu[name]
        elif name in _SUBMODULES:
            value = _StandIn(path)
        elif name in _KERNELS:
            value = lambda *args, **kwargs: absent(path, _WHY)  # noqa: E731
        elif name in np.sctypeDict and hasattr(np, name):
            value = getattr(np, name)
        else:
            value = absent(path, _WHY)
        setattr(self, name, value)
        return value


def _is_guarded(frame):
    entries = dis.Bytecode(frame.f_code).exception_entries
    return any(entry.start <= frame.f_lasti < entry.end for entry in entries)


def _bare_import():
    """Return the frame of the import statement that is running, unless it is a probe."""
    frame = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(("_kusari_", "importlib._bootstrap")):
        frame = frame.f_back
    statement = frame
    if dis.opname[frame.f_code.co_code[frame.f_lasti]] != "IMPORT_NAME":
        return None
    if frame.f_globals.get("__name__", "").startswith("kusari."):
        return None
    while frame is not None:
        package = getattr(frame.f_globals.get("__spec__"), "name", "").partition(".")[0]
        if package not in _RUNNERS and _is_guarded(frame):
            return None
        frame = frame.f_back
    return statement


def _forget_after(statement):
    """Empty ``sys.modules`` of stand-ins once the import machinery returns to `statement`."""
    install = sys.setprofile if sys.getprofile() is None else sys.settrace
    previous = None if install is sys.setprofile else sys.gettrace()

    def watch(frame, event, argument):
        if event == "return" and frame.f_back is statement:
            install(previous)
            for name, module in list(sys.modules.items()):
                if isinstance(module, _StandIn):
                    del sys.modules[name]

    if install is sys.settrace:  # which needs telling of a frame that is running already
        frame = sys._getframe()
        while frame.f_back is not statement:
            frame = frame.f_back
        frame.f_trace = watch
    install(watch)


class _Loader:
    def create_module(self, spec):
        return _StandIn(spec.name)

    def exec_module(self, module):
        pass


def find_spec(name):
    """Return a stand-in's spec for a module of CuPy that no finder has found, or None."""
    parent = name.rpartition(".")[0]
    if parent:
        if not isinstance(sys.modules.get(parent), _StandIn):
            return None
    else:
        statement = _bare_import()
        if statement is None:
            return None
        _forget_after(statement)
    return ModuleSpec(name, _Loader(), is_package=True)
