"""Converters, which turn a list of examples into arrays on a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.backend import (
    Device,
    GpuDevice,
    get_array_module,
    get_device,
    get_device_from_array,
    is_array,
)
from kusari.utils.array import Array

__all__ = ["ConcatWithAsyncTransfer", "Converter", "concat_examples", "converter", "to_device"]


class Converter:
    """A callable ``(batch, device)`` whose `device` is a `Device` or None.

    Any other callable may be a converter too, and gets an integer: -1 or the GPU's number.
    """

    def __call__(self, batch: Any, device: Device | None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class _FunctionConverter(Converter):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1:
            args = (args[0], _device_or_none(args[1]), *args[2:])
        elif "device" in kwargs:
            kwargs["device"] = _device_or_none(kwargs["device"])
        return self._function(*args, **kwargs)

    def __reduce__(self) -> Any:
        return getattr(self, "__qualname__", None) or (type(self), (self._function,))


def _device_or_none(device: Any) -> Device | None:
    return None if device is None else get_device(device)


def converter() -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that makes a function ``(batch, device)`` a `Converter`."""
    return _FunctionConverter


def _call_converter(converter: Callable[..., Any], batch: Any, device: Any) -> Any:
    """Call a converter, with the device in the form that it expects."""
    device = _device_or_none(device)
    if device is not None and not isinstance(converter, Converter):
        device = device.device.id if isinstance(device, GpuDevice) else -1
    return converter(batch, device)


def to_device(device: Any, x: Any) -> Any:
    """Return the array `x` on `device`, or as it is if `device` is None."""
    return x if device is None else get_device(device).send(x)


@converter()
def concat_examples(batch: Sequence[Any], device: Any = None, padding: Any = None) -> Any:
    """Stack examples along a new first axis.

    Args:
        batch: Arrays or numbers; or tuples or dicts of them, which give a tuple or dict of arrays.
        device: Where to send the result. None leaves it where the examples are.
        padding: The value that fills up arrays of unequal shape, or a tuple or dict of such values.

    >>> concat_examples([(np.array([1, 2]), 0), (np.array([3]), 1)], padding=-1)
    (array([[ 1,  2],
           [ 3, -1]]), array([0, 1]))
    """
    if len(batch) == 0:
        raise ValueError("Cannot concatenate examples: the batch is empty.")
    first = batch[0]
    if not isinstance(first, (tuple, dict)):
        return to_device(device, _concat_arrays(batch, padding))
    if len(counts := set(map(len, batch))) > 1 and isinstance(first, tuple):
        raise ValueError(f"The examples of one batch have {sorted(counts)} fields.")

    def column(key: Any, values: Sequence[Any], paddings: Any) -> Array:
        fill = padding[key] if isinstance(padding, paddings) else padding
        return to_device(device, _concat_arrays(values, fill))

    if isinstance(first, dict):
        return {key: column(key, [example[key] for example in batch], dict) for key in first}
    return tuple([column(i, values, tuple) for i, values in enumerate(zip(*batch, strict=True))])


def _concat_arrays(arrays: Sequence[Any], padding: Any) -> Array:
    if padding is not None:
        return _concat_arrays_with_padding(arrays, padding)
    first = arrays[0]
    if first is None or hasattr(first, "creator_node"):
        raise TypeError(
            f"Examples hold arrays and numbers, not {type(first).__name__}. "
            "Pass a Variable's .array, or use a converter of your own."
        )
    try:
        if get_array_module(first) is np:
            return np.array(arrays)  # several times quicker than np.stack on small examples
        with first.device:
            return get_array_module(first).stack(arrays)
    except ValueError:
        shapes = list(dict.fromkeys(np.shape(array) for array in arrays))
        if len(shapes) == 1:
            raise
        raise ValueError(
            f"Cannot stack examples of shapes {shapes[0]} and {shapes[1]}. Give them one shape, "
            "or pass padding= to concat_examples."
        ) from None


def _concat_arrays_with_padding(arrays: Sequence[Any], padding: Any) -> Array:
    arrays = [x if is_array(x) else np.asarray(x) for x in arrays]
    if len(ranks := {x.ndim for x in arrays}) > 1:
        raise ValueError(f"Cannot pad examples that have {sorted(ranks)} dimensions to one shape.")
    shape = tuple(map(max, zip(*[x.shape for x in arrays], strict=True)))
    # An empty list has no dtype of its own, so it has no say.
    dtype = np.result_type(*({x.dtype for x in arrays if x.size} or {arrays[0].dtype}))
    with get_device_from_array(arrays[0]).create_context():
        result = get_array_module(arrays[0]).full((len(arrays), *shape), padding, dtype)
        for i, x in enumerate(arrays):
            result[(i, *map(slice, x.shape))] = x
    return result


class ConcatWithAsyncTransfer:
    """`concat_examples` under another name: the copy to a GPU uses the current stream."""

    def __init__(self, stream: Any = None, compute_stream: Any = None) -> None:
        self.compute_stream = compute_stream

    def __call__(self, batch: Sequence[Any], device: Any = None, padding: Any = None) -> Any:
        return concat_examples(batch, device, padding)
