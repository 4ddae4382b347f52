"""Arrays as they travel: on the host, whatever their device and memory layout."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kusari.backend import is_array
from kusari.backend.arrays import is_gpu_array, require_cupy, unwrap
from kusari.backend.devices import CPU
from kusari.utils.array import Array


class Parcel(NamedTuple):
    values: Any
    from_gpu: bool


def checked(x: Any) -> Array:
    """Return the array in `x`, which may be a Variable or a NumPy scalar."""
    x = unwrap(x)
    if not (is_array(x) or isinstance(x, np.generic)):
        raise TypeError(
            f"Only arrays can be sent this way, not a {type(x).__name__}. "
            "For other objects, use the communicator's methods that end in _obj."
        )
    return x


def pack(x: Any) -> Any:
    """Wrap an array, or each one of a tuple or list."""
    if isinstance(x, tuple | list):
        return [pack(part) for part in x]
    x = checked(x)
    return Parcel(np.asarray(CPU.send(x), order="C"), is_gpu_array(x))


def unpack(parcel: Any) -> Any:
    """Return writable arrays, on the current GPU if they came from a GPU. Lists become tuples."""
    if not isinstance(parcel, Parcel | list):
        raise TypeError(
            f"Arrays were expected, but a {type(parcel).__name__} arrived. "
            "Pair send with recv, and send_obj with recv_obj."
        )
    if isinstance(parcel, list):
        return tuple(map(unpack, parcel))
    if parcel.from_gpu:
        return require_cupy().asarray(parcel.values)
    return np.require(parcel.values, requirements=["A", "W"])
