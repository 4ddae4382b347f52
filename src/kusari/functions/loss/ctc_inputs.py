"""Checks and conversions of the logits, lengths and labels that the CTC family takes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Operand, Variable, peek
from kusari.backend import get_array_module, is_array
from kusari.functions.array.joining import stack
from kusari.functions.checks import check_floats, check_integers, check_ndim, refuse_any
from kusari.kernels.ids import spelled
from kusari.utils.array import Array
from kusari.utils.type_check import InvalidType

Frames = Sequence[Operand] | Operand


def as_logits(xs: Any) -> Operand:
    """Return one ``(time, batch, symbols)`` operand."""
    if isinstance(xs, tuple | list):
        xs = stack(xs)
    elif not (isinstance(xs, Variable) or is_array(xs)):
        raise TypeError(f"The logits must be an array or a list of them, not {type(xs).__name__}.")
    logits = peek(xs)
    check_floats(logits)
    if logits.ndim != 3:
        raise InvalidType(
            f"The logits must have shape (time, batch, symbols), but have {logits.shape}. "
            "For one sample, pass x[:, None]."
        )
    return xs


def checked_blank(blank: Any, symbols: int) -> int:
    try:
        blank = operator.index(blank)
    except TypeError:
        raise TypeError(f"blank_symbol must be an integer, not {blank!r}.") from None
    if not 0 <= blank < symbols:
        raise ValueError(
            f"blank_symbol is {blank}, but the logits have the symbols 0 to {symbols - 1}."
        )
    return int(blank)


def as_integers(name: str, values: Any, logits: Array, axes: str) -> Array:
    """Return an integer array with a row for each sample, on the device of the logits."""
    values = get_array_module(logits).asarray(peek(values))
    if values.size:  # NumPy makes floats of empty lists
        check_integers(name, values)
    check_ndim(name, values, axes.count(",") + 1, f"({axes})")
    if len(values) != logits.shape[1]:
        raise InvalidType(
            f"{name} {values.shape} has {len(values)} samples, but the logits {logits.shape} have "
            f"{logits.shape[1]}. Their axes must be (time, batch, symbols)."
        )
    return values


def checked_lengths(name: str, lengths: Any, logits: Array, most: int) -> Array:
    """Return each sample's length as int32; None means `most` for all."""
    if lengths is None:
        return get_array_module(logits).full(logits.shape[1], most, np.int32)
    lengths = as_integers(name, lengths, logits, "batch")
    wrong = (lengths < 0) | (lengths > most)

    def error() -> Exception:
        sample = int(wrong.argmax())
        return ValueError(
            f"{name} of sample {sample} is {int(lengths[sample])}, but must be from 0 to {most}, "
            "the padded length."
        )

    refuse_any(wrong, error)
    return lengths.astype(np.int32)


def checked_ids(name: str, ids: Array, lengths: Array, low: int, symbols: int, blank: int) -> Array:
    """Return `ids` as int32, with -1 past each row's length. The others begin at `low`."""
    padded, wrong = spelled(ids, lengths, low, symbols, blank)

    def error() -> Exception:
        sample, position = get_array_module(ids).argwhere(wrong)[0].tolist()
        value = int(ids[sample, position])
        problem = "the blank" if value == blank else f"no symbol from 0 to {symbols - 1}"
        return ValueError(
            f"{name} of sample {sample} holds {value} at position {position}, which is {problem}. "
            "If that is padding, give the length of each label."
        )

    refuse_any(wrong, error)
    return padded


def checked_labels(
    names: tuple[str, str], labels: Any, lengths: Any, logits: Array, blank: int
) -> tuple[Array, Array]:
    """Return int32 labels, padded with -1, and their lengths. `names` name the two in errors."""
    labels = as_integers(names[0], labels, logits, "batch, length")
    lengths = checked_lengths(names[1], lengths, logits, labels.shape[1])
    return checked_ids(names[0], labels, lengths, 0, logits.shape[2], blank), lengths
