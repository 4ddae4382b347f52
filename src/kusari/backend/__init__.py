"""Devices, and the array module (NumPy or CuPy) that goes with each."""

from kusari.backend.arrays import copyto, get_array_module, get_array_types, is_array
from kusari.backend.devices import (
    CpuDevice,
    Device,
    GpuDevice,
    get_device,
    get_device_from_array,
    using_device,
)
from kusari.backend.left_out import ChainerxDevice, Intel64Device, from_chx, to_chx

__all__ = [
    "ChainerxDevice",
    "CpuDevice",
    "Device",
    "GpuDevice",
    "Intel64Device",
    "copyto",
    "from_chx",
    "get_array_module",
    "get_array_types",
    "get_device",
    "get_device_from_array",
    "is_array",
    "to_chx",
    "using_device",
]
