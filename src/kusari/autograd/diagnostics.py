"""Checks on what enters and leaves a node, and their messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.backend import get_array_module, get_device_from_array, is_array
from kusari.backend.arrays import is_gpu_array
from kusari.utils.array import Array
from kusari.utils.location import running_layer
from kusari.utils.notices import warn
from kusari.utils.type_check import InvalidType

if TYPE_CHECKING:
    from kusari.autograd.function_node import FunctionNode

_MOST_INPUTS_LISTED = 8


def _in_layer() -> str:
    layer = running_layer()
    return f"\nLayer: {layer}" if layer else ""


def check_inputs(node: FunctionNode, arrays: Sequence[Any]) -> None:
    """Refuse inputs that are no arrays, or that are on different devices."""
    for position, array in enumerate(arrays):
        if array is None:
            if node._accepts_none:
                continue
            raise TypeError(
                f"Input {position} of {node.label} is None, or a Variable without an array. "
                f"A lazily sized Parameter needs initialize(shape) before use.{_in_layer()}"
            )
        if not is_array(array):
            raise TypeError(
                f"Input {position} of {node.label} is a {type(array).__name__}, not a Variable or "
                f"an array. Convert it with numpy.asarray(value, dtype).{_in_layer()}"
            )
    present = [array for array in arrays if array is not None]
    if len({array.device.id if is_gpu_array(array) else -1 for array in present}) > 1:
        devices = ", ".join(str(get_device_from_array(array)) for array in present)
        raise TypeError(
            f"The inputs of {node.label} are on different devices: {devices}. "
            f"Send the model and the batch to the same one with to_device.{_in_layer()}"
        )


def explain(error: InvalidType, node: FunctionNode, arrays: Sequence[Array]) -> None:
    """Add the operation, its inputs and the likely fix to the message of a failed check."""
    arrays = [array for array in arrays if array is not None]
    listed = [f"{array.dtype} {array.shape}" for array in arrays[:_MOST_INPUTS_LISTED]]
    if len(arrays) > len(listed):
        listed.append(f"and {len(arrays) - len(listed)} more")
    lines = [
        f"\nInvalid operation is performed in: {node.label} (Forward)\n",
        str(error.args[0]),
        f"Inputs: {', '.join(listed)}",
    ]
    widths = sorted({array.dtype for array in arrays if array.dtype.kind == "f"})
    if len(widths) > 1:
        # NumPy makes float64 unasked, so that is the stray; otherwise the data, which comes first.
        stray = widths[-1] if widths[-1] == np.float64 else arrays[0].dtype
        wanted = next(dtype for dtype in widths if dtype != stray)
        lines.append(
            f"Likely fix: {stray} is mixed with {wanted}. Convert the {stray} input with "
            f"x.astype(numpy.{wanted}), or F.cast(x, numpy.{wanted}) for a Variable."
        )
    error.args = ("\n".join(lines),)


def as_output(node: FunctionNode, value: Any) -> Array:
    """Return a result of `forward` as an array."""
    if isinstance(value, np.generic):
        return np.asarray(value)
    if value is None or is_array(value):
        return value
    raise TypeError(f"{node.label}.forward must return arrays, but gave {type(value).__name__}.")


def warn_of_update(function: FunctionNode, weight: str) -> None:
    """Say that a gradient rests on changed weights."""
    warn(
        f"The parameter {weight} of {function.label} was updated between the forward and the "
        "backward pass. As in Chainer, the gradient uses its new value, so it is not the gradient "
        "of the result that was computed. Run every backward() before the first update(), compute "
        "the result again after the update, or cut the old graph off with unchain_backward().",
        RuntimeWarning,
    )


def check_no_nan(node: FunctionNode, arrays: Sequence[Array], step: str) -> None:
    """Raise RuntimeError if a result holds NaN; for debug mode."""
    for array in arrays:
        if array is None or array.dtype.kind != "f":
            continue
        if get_array_module(array).isnan(array).any():
            message = f"NaN is detected on {step} computation of {node.label}{_in_layer()}"
            if step == "backward" and node.stack is not None:
                message += "\nIt was applied at:\n" + "".join(node.stack.format())
            raise RuntimeError(message)
