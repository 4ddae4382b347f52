"""The places where an array can live."""

from __future__ import annotations

import contextlib
import re
import sys
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from kusari.backend.arrays import is_array, is_gpu_array, on_current_gpu, require_cupy, unwrap
from kusari.backend.pending import raise_pending
from kusari.utils.array import Array, GpuArray


class Device:
    """A processor with its memory. Get one from `get_device`."""

    @property
    def name(self) -> str:
        """The text that `get_device` turns into this device."""
        raise NotImplementedError

    @property
    def xp(self) -> Any:
        """The array module."""
        raise NotImplementedError

    @property
    def supported_array_types(self) -> tuple[type, ...]:
        return (self.xp.ndarray,)

    def is_array_supported(self, array: Array) -> bool:
        """Tell whether `array` is on this device."""
        return is_array(array) and get_device_from_array(array) == self

    def create_context(self) -> AbstractContextManager[Any]:
        """Return a context manager inside which new arrays are made on this device."""
        return contextlib.nullcontext()

    def use(self) -> None:
        """Make this the thread's current device."""

    def send(self, arrays: Any) -> Any:
        """Return an array, or a list or tuple of them, on this device. None stays None."""
        if isinstance(arrays, list | tuple):
            # An array that occurs twice is sent once, so that the results are tied as well.
            sent = {key: self.send(x) for key, x in {id(x): x for x in arrays}.items()}
            results = [sent[id(x)] for x in arrays]
            return results if isinstance(arrays, list) else tuple(results)
        if arrays is None:
            return None
        if not (is_array(arrays) or np.isscalar(arrays)):
            hint = " Pass its .array." if hasattr(arrays, "array") else ""
            raise TypeError(f"Cannot send a {type(arrays).__name__} to {self.name}.{hint}")
        return self.send_array(arrays)

    def send_array(self, array: Array) -> Array:
        raise NotImplementedError

    def __enter__(self) -> None:
        raise RuntimeError("A Device is no context manager. Write `with using_device(device):`.")

    def __exit__(self, *exception: object) -> None:
        """Never reached; Python refuses a ``with`` block without it before `__enter__` explains."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


class CpuDevice(Device):
    """The host, with NumPy arrays."""

    name = "@numpy"

    @property
    def xp(self) -> Any:
        return np

    @classmethod
    def from_array(cls, array: Array) -> Self | None:
        """Return the device if `array` is NumPy's, and otherwise None."""
        return cls() if isinstance(array, np.ndarray) else None

    def send_array(self, array: Any) -> Array:
        if not is_gpu_array(array):
            return np.asanyarray(array)
        raise_pending()
        return array.get()

    def __repr__(self) -> str:
        return "<CpuDevice (numpy)>"


def cupy_device(device_id: int | None = None) -> Any:
    """Return a ``cupy.cuda.Device``, by default the current one, or say what is missing."""
    cuda = require_cupy().cuda
    try:
        count = cuda.runtime.getDeviceCount()
    except cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"CuPy is installed, but finds no GPU ({error}). Install NVIDIA's driver, new enough "
            "for CuPy's version of CUDA, and check that `nvidia-smi` lists the card. "
            "For the CPU, use the device -1."
        ) from error
    if device_id is not None and not 0 <= device_id < count:
        raise RuntimeError(f"There is no GPU {device_id}: CUDA sees {count}, numbered from 0.")
    return cuda.Device(device_id)


class GpuDevice(Device):
    """An NVIDIA GPU, with CuPy arrays. `device` is a ``cupy.cuda.Device``."""

    def __init__(self, device: Any) -> None:
        self.device = device

    @classmethod
    def from_device_id(cls, device_id: int) -> Self:
        return cls(cupy_device(device_id))

    @classmethod
    def from_array(cls, array: Array) -> Self | None:
        """Return the device of a CuPy array, and None for anything else."""
        return cls(array.device) if is_gpu_array(array) else None

    @property
    def name(self) -> str:
        return f"@cupy:{self.device.id}"

    @property
    def xp(self) -> Any:
        return require_cupy()

    def is_array_supported(self, array: GpuArray) -> bool:
        return is_gpu_array(array) and array.data.device_id == self.device.id

    def create_context(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self.xp.cuda.Device(self.device.id)
        return context

    def use(self) -> None:
        self.device.use()

    def send_array(self, array: Array) -> Array:
        if self.is_array_supported(array):
            return array
        with self.create_context():
            return on_current_gpu(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuDevice.from_device_id, (self.device.id,)

    def __repr__(self) -> str:
        return f"<GpuDevice (cupy):{self.device.id}>"


CPU = CpuDevice()


def get_device(device_spec: Any) -> Device:
    """Return the device meant by ``"@numpy"`` or -1, or by ``"@cupy:0"`` or 0.

    >>> get_device(-1)
    <CpuDevice (numpy)>
    """
    if isinstance(device_spec, Device):
        return device_spec
    if isinstance(device_spec, str):
        if device_spec == "@numpy":
            return CPU
        if number := re.fullmatch(r"@cupy:(\d+)|(-?\d+)", device_spec):
            return get_device(int(number[1] or number[2]))
        advice = "Use '@numpy' or -1 for the CPU, and '@cupy:0' or 0 for the first GPU."
        if device_spec.startswith("@") and device_spec != "@intel64":
            raise ValueError(f"There is no device {device_spec!r}. {advice}")
        raise RuntimeError(f"Kusari has no ChainerX or iDeep, so no {device_spec!r}. {advice}")
    if isinstance(device_spec, int | np.integer):
        return CPU if device_spec < 0 else GpuDevice.from_device_id(int(device_spec))
    if getattr(device_spec, "id", None) == -1:  # cuda.DummyDevice
        return CPU
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(device_spec, cupy.cuda.Device):
        return GpuDevice(device_spec)
    raise TypeError(f"A device is a Device, an integer or a string, not {device_spec!r}.")


def get_device_from_array(*arrays: Any) -> Device:
    """Return the GPU of the first argument that is on one, and otherwise the CPU."""
    if "cupy" in sys.modules:
        for array in map(unwrap, arrays):
            if is_gpu_array(array):
                return GpuDevice(array.device)
    return CPU


def using_device(device_spec: Any) -> AbstractContextManager[Any]:
    """Make a device the current one inside a ``with`` block."""
    return get_device(device_spec).create_context()
