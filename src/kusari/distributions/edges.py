"""Arithmetic at the edge of a support, where neither values nor gradients may turn NaN."""

from __future__ import annotations

import math

import numpy as np

from kusari import functions as F
from kusari.autograd import Variable, peek
from kusari.utils.array import Array


def replaced(x: Variable, condition: Array, value: float) -> Variable:
    """Return `x`, with `value` and no gradient where `condition` holds."""
    return F.where(condition, x.xp.asarray(value, x.dtype), x)


def above_zero(sample: Variable, below_one: bool = False) -> Variable:
    """Move a sample that was rounded to the edge of its support back to where `log` is finite."""
    limits = np.finfo(sample.dtype)
    # Processors may flush subnormal numbers to 0, but float16's are computed as normal float32.
    least = limits.smallest_subnormal if sample.dtype == np.float16 else limits.tiny
    return F.clip(sample, float(least), 1 - float(limits.epsneg) if below_one else None)


def log(x: Variable) -> Variable:
    """Return ``log(x)``; at 0 that is -inf, with a gradient of 0."""
    zero = peek(x) == 0
    return replaced(F.log(replaced(x, zero, 1)), zero, -math.inf)


def log_complement(x: Variable) -> Variable:
    """Return ``log(1 - x)`` in the same way."""
    one = peek(x) == 1
    return replaced(F.log1p(-replaced(x, one, 0)), one, -math.inf)


def weighted(weight: Variable, logarithm: Variable) -> Variable:
    """Multiply, with 0 times an infinity being 0."""
    infinite = weight.xp.isinf(peek(logarithm))
    product = replaced(weight, infinite, 0) * replaced(logarithm, infinite, 0)
    unbounded = infinite & (peek(weight) != 0)
    sign = weight.xp.sign(peek(weight)) * weight.xp.sign(peek(logarithm))
    return replaced(
        replaced(product, unbounded & (sign > 0), math.inf), unbounded & (sign < 0), -math.inf
    )


def log_ratio(a: Variable, b: Variable) -> Variable:
    """Return ``a - b`` for two logarithms, with the ratio of two zeros being 1."""
    both = (peek(a) == -math.inf) & (peek(b) == -math.inf)
    return replaced(a, both, 0) - replaced(b, both, 0)
