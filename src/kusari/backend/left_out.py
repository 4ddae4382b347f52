"""ChainerX's and iDeep's devices. Programs test for them, but there never is one."""

from __future__ import annotations

from typing import Any, NoReturn

from kusari.backend.devices import Device
from kusari.utils.array import Array


class _LeftOutDevice(Device):
    _library: str

    def __init__(self, *args: Any) -> None:
        raise RuntimeError(f"Kusari has no {self._library}. Use '@numpy' or '@cupy:0'.")

    @classmethod
    def from_array(cls, array: Array) -> None:
        return None


class ChainerxDevice(_LeftOutDevice):
    """ChainerX's device, for ``isinstance`` tests. Making one raises an error."""

    _library = "ChainerX"


class Intel64Device(_LeftOutDevice):
    """iDeep's device, for ``isinstance`` tests. Making one raises an error."""

    _library = "iDeep"


def to_chx(array: Array) -> NoReturn:
    """Raise an error: Kusari has no ChainerX."""
    raise RuntimeError("Kusari has no ChainerX. Use NumPy or CuPy arrays.")


def from_chx(array: Array) -> Array:
    """Return `array`, which cannot be ChainerX's."""
    return array
