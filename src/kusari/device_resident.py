"""Objects that own arrays and move them between devices together."""

from __future__ import annotations

from typing import Any, NoReturn, Self

from kusari.backend import Device, get_device
from kusari.backend.devices import CPU, cupy_device
from kusari.utils.array import Array

__all__ = ["DeviceResident", "DeviceResidentsVisitor"]


class DeviceResidentsVisitor:
    """Is shown every part of a `DeviceResident` by `device_resident_accept`."""

    def visit_device_resident(self, device_resident: DeviceResident) -> None:
        raise NotImplementedError

    def visit_array(self, arr: Array) -> Array:
        """Return the array that replaces `arr`."""
        raise NotImplementedError

    def visit_variable(self, param: Any) -> None:
        raise NotImplementedError


class _Mover(DeviceResidentsVisitor):
    def __init__(self, root: DeviceResident, device: Device, method: str | None) -> None:
        self.root, self.device, self.method = root, device, method

    def visit_device_resident(self, device_resident: DeviceResident) -> None:
        device_resident._device = self.device
        # A part that overrides to_cpu or to_gpu has more to move than it shows a visitor.
        if self.method and device_resident is not self.root:
            method = getattr(type(device_resident), self.method)
            if method is not getattr(DeviceResident, self.method):
                method(device_resident)

    def visit_array(self, arr: Array) -> Array:
        return self.device.send(arr)

    def visit_variable(self, param: Any) -> None:
        param.to_device(self.device)


def unsupported_backend(name: str) -> NoReturn:
    raise RuntimeError(f"Kusari has no {name}. Use to_cpu() or to_gpu().")


class DeviceResident:
    """Base of whatever can be sent to a device as a whole."""

    _device: Device = CPU

    @property
    def device(self) -> Device:
        """The device that holds the arrays."""
        return self._device

    @property
    def xp(self) -> Any:
        """The array module of `device`."""
        return self._device.xp

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        """Show `visitor` every part. Override it to add arrays of your own."""
        visitor.visit_device_resident(self)

    def _move(self, device: Device, method: str | None) -> Self:
        with device.create_context():
            self.device_resident_accept(_Mover(self, device, method))
        return self

    def to_device(self, device: Any) -> Self:
        """Move everything to `device`, and return self."""
        return self._move(get_device(device), None)

    def to_cpu(self) -> Self:
        """Move everything to the host, and return self."""
        return self._move(CPU, "to_cpu")

    def to_gpu(self, device: Any = None) -> Self:
        """Move everything to a GPU, by default the current one, and return self."""
        gpu = get_device(cupy_device() if device is None else device)
        return self._move(gpu, "to_gpu")

    def to_intel64(self) -> Self:
        unsupported_backend("iDeep")

    def to_chx(self) -> Self:
        unsupported_backend("ChainerX")

    def from_chx(self) -> Self:
        """Return self: nothing is ever on a ChainerX device."""
        return self
