"""Input checks that many operations share. `FunctionNode.apply` completes their messages."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from kusari.autograd import Operand
from kusari.backend import get_device_from_array
from kusari.backend.arrays import is_gpu_array
from kusari.backend.pending import in_backward_pass, refuse_later
from kusari.configuration import config
from kusari.utils.array import Array
from kusari.utils.type_check import InvalidType


def check_floats(x: Operand, *others: Operand) -> None:
    """Require floating-point arrays of one dtype."""
    dtype = x.dtype
    if dtype.kind != "f":
        raise InvalidType(
            f"The input is {dtype}, but floats are needed. Convert it with x.astype(numpy.float32)."
        )
    for other in others:
        if other.dtype != dtype:
            raise InvalidType(f"The inputs must have one dtype, not {dtype} and {other.dtype}.")


def check_weight_dtypes(x: Operand, W: Operand, b: Operand | None) -> None:
    """Require floats, and a bias of the input's dtype. The weights are converted to that."""
    check_floats(W)
    check_floats(x) if b is None else check_floats(x, b)


def check_integers(name: str, x: Operand) -> None:
    if x.dtype.kind not in "iu":
        raise InvalidType(
            f"{name} is {x.dtype}, but integers are needed. "
            f"Convert it with {name}.astype(numpy.int32)."
        )


def check_ndim(name: str, x: Operand, ndim: int, axes: str = "") -> None:
    """Require exactly `ndim` axes; `axes` names them for the message."""
    if x.ndim != ndim:
        hint = (
            f" For one example, pass {name}[None]."
            if x.ndim == ndim - 1 and "batch" in axes
            else ""
        )
        wanted = f"{ndim} axes {axes}".rstrip()
        raise InvalidType(f"{name} must have {wanted}, but has shape {x.shape}.{hint}")


def check_shape(name: str, x: Operand, shape: tuple[int, ...]) -> None:
    if x.shape != shape:
        raise InvalidType(f"{name} must have shape {shape}, but has {x.shape}.")


def check_axis(x: Operand, *axes: int) -> None:
    for axis in axes:
        if not -x.ndim <= axis < x.ndim:
            raise InvalidType(f"There is no axis {axis} in an array of shape {x.shape}.")


def refuse_any(wrong: Any, error: Callable[[], Exception]) -> None:
    """Raise ``error()`` if any element of `wrong` is true. Every check of values goes through here.

    While a graph is recorded on a GPU, the error waits until the end of the backward pass or the
    next transfer to the host. Until then the caller must stay within its arrays with any values.
    """
    if is_gpu_array(wrong) and (config.enable_backprop or in_backward_pass()) and not config.debug:
        refuse_later(wrong, error)
    elif wrong.any():
        raise error()


def check_indexes(name: str, indexes: Array, length: int) -> None:
    """Require valid positions, negative ones included. CuPy would wrap the others silently."""
    with get_device_from_array(indexes).create_context():
        wrong = (indexes < -length) | (indexes >= length)
    refuse_any(
        wrong,
        lambda: IndexError(
            f"{name} holds {int(indexes[wrong][0])}, which is out of range for an axis of "
            f"length {length}."
        ),
    )


def check_choice(name: str, value: Any, *choices: Any) -> None:
    """Require an option to be one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; use one of {', '.join(map(repr, choices))}.")


def as_axes(axis: Any) -> tuple[int, ...] | None:
    """Return an ``axis`` argument as a tuple of distinct integers; None stays None."""
    if axis is None:
        return None
    try:
        axes = tuple(map(operator.index, axis if isinstance(axis, tuple | list) else (axis,)))
    except TypeError:
        raise TypeError(
            f"axis must be None, an integer or a tuple of them, not {axis!r}."
        ) from None
    if len(set(axes)) != len(axes):
        raise ValueError(f"axis names an axis twice: {axes}.")
    return axes
