"""Sums of products over named axes, reduced to matrix products."""

from __future__ import annotations

import collections
import itertools
import math
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kusari.autograd import Operand, Variable, as_variable
from kusari.functions.array.rearranging import diagonal
from kusari.functions.array.shapes import cast, reshape, transpose
from kusari.functions.checks import (
    as_axes,
    check_axis,
    check_floats,
)
from kusari.functions.math import sums
from kusari.functions.math.products import matmul
from kusari.utils.dtypes import working_dtype
from kusari.utils.type_check import InvalidType

__all__ = ["einsum", "tensordot"]


Labels = list[Any]


class _Term(NamedTuple):
    """An operand, with a label for each of its axes."""

    x: Variable
    labels: Labels

    def ordered(self, labels: Labels) -> Variable:
        if labels == self.labels:
            return self.x
        return transpose(self.x, [self.labels.index(label) for label in labels])

    def keeping(self, wanted: Labels) -> _Term:
        """Take the diagonal of each repeated label, and sum over the labels not wanted."""
        x, labels = self
        for label, count in collections.Counter(labels).items():
            for _ in range(count - 1):
                pair = [axis for axis, other in enumerate(labels) if other == label][:2]
                x = diagonal(x, 0, *pair)
                labels = [other for axis, other in enumerate(labels) if axis not in pair] + [label]
        unwanted = tuple(axis for axis, label in enumerate(labels) if label not in wanted)
        x = sums.sum(x, unwanted) if unwanted else x
        return _Term(x, [label for label in labels if label in wanted])


def _product(a: _Term, b: _Term, wanted: Labels, lengths: dict[Any, int]) -> _Term:
    a, b = a.keeping(wanted + b.labels), b.keeping(wanted + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    inner = [label for label in a.labels if label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, first: Labels, second: Labels) -> Variable:
        shape = [math.prod(map(lengths.__getitem__, group)) for group in (batch, first, second)]
        return reshape(term.ordered(batch + first + second), shape if batch else shape[1:])

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    labels = batch + rows + columns
    y = matmul(left, right) if inner else left * right
    return _Term(reshape(y, [lengths[label] for label in labels]), labels)


def _contract(xs: Sequence[Operand], inputs: Sequence[Labels], output: Labels) -> Variable:
    lengths: dict[Any, int] = {}
    for x, labels in zip(xs, inputs, strict=True):
        check_floats(x)
        for label, length in zip(labels, x.shape, strict=True):
            if lengths.setdefault(label, length) != length:
                raise InvalidType(
                    f"Axis {label!r} has the lengths {lengths[label]} and {length}; "
                    f"the shapes are {[x.shape for x in xs]}."
                )
    dtype = np.result_type(*(x.dtype for x in xs))
    wide = working_dtype(dtype)
    terms = [
        _Term(as_variable(x) if x.dtype == wide else cast(x, wide), labels)
        for x, labels in zip(xs, inputs, strict=True)
    ]

    def survivors(pair: tuple[int, int]) -> Labels:
        later = {label for i, term in enumerate(terms) if i not in pair for label in term.labels}
        return list((later | {*output}) & {*terms[pair[0]].labels, *terms[pair[1]].labels})

    while len(terms) > 1:  # the pair with the smallest product goes first
        pairs = itertools.combinations(range(len(terms)), 2)
        i, j = min(pairs, key=lambda pair: math.prod(lengths[label] for label in survivors(pair)))
        terms[i] = _product(terms[i], terms[j], survivors((i, j)), lengths)
        del terms[j]
    y = terms[0].keeping(output).ordered(output)
    return y if y.dtype == dtype else cast(y, dtype)


def _parse(operands: Sequence[Any]) -> tuple[Sequence[Operand], list[Labels], Labels | None]:
    """Return the arrays, their subscripts and the result's, from either of NumPy's forms."""
    if operands and not isinstance(operands[0], str):
        output = list(operands[-1]) if len(operands) % 2 else None
        return operands[:-1:2], [list(labels) for labels in operands[1::2]], output
    text = operands[0].replace(" ", "") if operands else ""
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    if not re.fullmatch(f"{term}(,{term})*(->{term})?", text):
        raise ValueError(f"{text!r} is not a list of subscripts such as 'ij,jk->ik'.")
    *inputs, output = (
        [... if letter == "." else letter for letter in part]
        for part in re.split(",|->", text.replace("...", ".") + ("" if "->" in text else "->"))
    )
    return operands[1:], inputs, output if "->" in text else None


def _spelled_out(labels: Labels, count: int) -> Labels:
    """Replace an ellipsis by `count` labels, which are numbered from the right."""
    if ... not in labels:
        return labels
    at = labels.index(...)
    return [*labels[:at], *(f"...[{i}]" for i in range(-count, 0)), *labels[at + 1 :]]


def einsum(*operands: Any) -> Variable:
    """Sum products over named axes, in either form of ``numpy.einsum``.

    Axes of one name must have one length; a length of 1 does not broadcast.

    Args:
        *operands: A string of subscripts, then the float arrays. Or each array followed by a list
            of integer subscripts, and perhaps one more list for the result.

    Returns:
        An array with an axis for each subscript of the result.

    >>> einsum("bij,bkj->bik", np.ones((5, 2, 3)), np.ones((5, 4, 3))).shape
    (5, 2, 4)
    """
    xs, inputs, output = _parse(operands)
    if len(xs) != len(inputs) or not xs:
        raise ValueError(f"There are subscripts for {len(inputs)} operands, but {len(xs)} came.")
    counts = collections.Counter(label for labels in inputs for label in labels if label is not ...)
    if output is None:
        output = [..., *sorted(label for label, count in counts.items() if count == 1)]
    if len({*output}) < len(output) or {*output} - {*counts, ...}:
        raise ValueError(f"The result's subscripts {output} must be distinct ones of the operands.")
    hidden = 0
    for i, (x, labels) in enumerate(zip(xs, inputs, strict=True)):
        count = x.ndim - len(labels) + 1 if ... in labels else 0
        inputs[i], hidden = _spelled_out(labels, count), max(hidden, count)
        if len(inputs[i]) != x.ndim:
            raise ValueError(f"Operand {i} has shape {x.shape}, but the subscripts {labels}.")
    if hidden and ... not in output:
        raise ValueError("The result's subscripts need a '...' too. To remove those axes, use sum.")
    return _contract(xs, inputs, _spelled_out(output, hidden))


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Variable:
    """Sum products over pairs of axes. The other axes of `a` come first, and then those of `b`.

    Args:
        a: Floats of any shape.
        b: Floats whose paired axes have the same lengths.
        axes: A number n, to pair the last n axes of `a` with the first n of `b`; or the axes of `a`
            and the axes of `b`.

    Returns:
        An array with the axes that are not paired.
    """
    if not isinstance(axes, Iterable):
        axes = range(-operator.index(axes), 0), range(axes)
    of_a, of_b = (as_axes([*side] if isinstance(side, Iterable) else side) or () for side in axes)
    check_axis(a, *of_a)
    check_axis(b, *of_b)
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"Axes {of_a} of a {a.shape} do not match axes {of_b} of b {b.shape}.")
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(of_a, of_b, strict=True):
        right[j] = left[i]
    return _contract((a, b), (left, right), sorted({*left} ^ {*right}))
