"""``cupy.RawKernel`` on the host: the CUDA source itself runs, compiled as C++."""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.device.standin.arrays import ndarray, unwrap

COMPILER = os.environ.get("CXX", "c++")
SHIM = Path(__file__).with_name("cuda_on_cpu.h")


@functools.cache
def _library(code):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (\w+)", code, re.M))
    with tempfile.TemporaryDirectory() as folder:
        flags = "-std=c++17", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-include", SHIM, "-x", "c++"
        command = [COMPILER, *flags, "-", "-o", f"{folder}/kernels.so"]
        subprocess.run(command, input=code + exports, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


def _passed(value):
    """Return an argument's kind, as the shim writes it, and its bytes, as CuPy would pass them."""
    if value is None:
        return "*", np.zeros(1, np.uintp)
    if isinstance(value, ndarray):
        if not unwrap(value).flags.c_contiguous:
            raise ValueError("A raw kernel would ignore this array's strides")
        return f"*{value.dtype.str[1:]}", np.array([value.data.ptr], np.uintp)
    value = np.atleast_1d(value)
    if value.size != 1:
        raise TypeError("A NumPy array is passed by value, so it must have one element")
    return value.dtype.str[1:], value


class RawKernel:
    def __init__(self, code, name, options=(), *, enable_cooperative_groups=False):
        self._code, self.name = code, name

    def __call__(self, grid, block, args):
        library = _library(self._code)
        signature, launch = (library[f"{self.name}_{part}"] for part in ("signature", "launch"))
        signature.restype, launch.restype = ctypes.c_char_p, ctypes.c_bool
        kinds, values = zip(*map(_passed, args), strict=True)
        wanted = signature().decode().split()
        if len(kinds) != len(wanted) or not all(map(str.startswith, wanted, kinds)):
            raise TypeError(f"{self.name} takes {wanted}, but was given {kinds}")
        sizes = (*grid, 1)[:2] + block
        if min(sizes) < 1 or sizes[1] > 65535 or sizes[2] > 1024 or sizes[2] % 32:
            raise ValueError(f"{self.name}: invalid grid {grid} or block {block}")
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        if not launch((ctypes.c_uint * 3)(*sizes), pointers):
            raise RuntimeError(f"The threads of {self.name} diverge at a barrier")
