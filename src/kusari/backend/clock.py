"""A clock for timing work on any device."""

from __future__ import annotations

import time

from kusari.backend.devices import Device, GpuDevice


def finished_at(device: Device) -> float:
    """Wait for the work queued on `device`, and return the time in seconds."""
    if isinstance(device, GpuDevice):
        device.device.synchronize()
    return time.perf_counter()
