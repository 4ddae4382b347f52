"""Real CuPy, over a CUDA that launches no kernel.

Checks, shapes, dtypes, launches and waits are CuPy's own. What a kernel would write stays zero.
CuPy reaches CUDA through tables of function pointers in NVIDIA's Cython bindings, which `start`
overwrites before CuPy reads them.
"""

import contextlib
import ctypes
import importlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

BINDINGS = [
    "cuda.bindings.cyruntime",
    "cuda.bindings.cydriver",
    *(f"nvmath.bindings.cy{name}" for name in ("cublas", "curand", "cusolver", "cusparse")),
    "nvmath.bindings.cycusolverDn",
    "nvmath.bindings.cycusolverSp",
]
MULTIPROCESSORS = 132


class Launch(NamedTuple):
    """A kernel of CuPy's or Kusari's, or a call of a library, whose blocks are not known."""

    name: str
    blocks: int | None = None


launches = []
waits = []
_alive = []


@contextlib.contextmanager
def recorded():
    """Yield two lists, which collect the launches and the waits of the block."""
    launches.clear()
    waits.clear()
    yield launches, waits


def _callback(function, *types):
    return ctypes.CFUNCTYPE(ctypes.c_int, *types)(lambda *args: function(*args) or 0)


def _scratch_size(signature):
    """Answer a query for the size of a workspace, which is its last pointer to an integer."""
    types = [part.strip() for part in signature.partition("(")[2].rstrip(")").split(",")]
    places = [(i, ctypes.c_size_t) for i, kind in enumerate(types) if kind == "size_t *"]
    places = places or [(i, ctypes.c_int) for i, kind in enumerate(types) if kind == "int *"][-1:]

    def answer(*args):
        for i, kind in places:
            kind.from_address(args[i]).value = 64

    return _callback(answer, *[ctypes.c_void_p] * len(types))


def _replacement(library, name, signature):
    if name in ("cuLaunchKernel", "cuLaunchCooperativeKernel"):
        return _callback(
            lambda kernel, x, y, z: launches.append(Launch(kernel.decode(), x * y * z)),
            ctypes.c_char_p,
            *[ctypes.c_uint] * 3,
        )
    if name in ("cudaStreamSynchronize", "cudaDeviceSynchronize"):
        return _callback(lambda: waits.append(name))
    if "gemm" in name.lower() and name.startswith("cublas"):
        return _callback(lambda: launches.append(Launch(name)))
    if "buffersize" in name.lower():
        return _scratch_size(signature)
    creates = "Create" in name or name == "cuModuleLoadData"
    return getattr(library, name, library.make_handle if creates else library.succeed)


def _redirect(module, library):
    api = ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", api))
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", api))
    table = importlib.import_module(module).__pyx_capi__
    for name, capsule in list(table.items()):
        signature = ctypes.string_at(name_of(capsule)).decode()
        if "(" in signature and name.startswith("cu"):
            function = _replacement(library, name, signature)
            _alive.extend((capsule, function))
            table[name] = wrap(ctypes.cast(function, ctypes.c_void_p), name_of(capsule), None)


def start():
    """Import CuPy over the idle CUDA, and return it."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/runtime.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", built, source], check=True)
        library = ctypes.CDLL(built)
    for module in BINDINGS:
        _redirect(module, library)
    # CuPy's precompiled CUB and Thrust carry a CUDA runtime of their own, which would find no GPU.
    os.environ.update(CUPY_CI="1", CUPY_ACCELERATORS="")
    import cupy

    def empty_module(*args, **kwargs):
        module = cupy.cuda.function.Module()
        module.load(b" ")
        return module

    cupy.cuda.compiler._compile_module_with_cache = empty_module
    cupy.cuda.thrust.argsort = cupy.cuda.thrust.sort = lambda *args: None
    cupy._core.set_reduction_accelerators(["cub"])  # the default, which is compiled on demand
    cupy.cuda.set_allocator(None)  # so that new arrays hold zeros
    return cupy
