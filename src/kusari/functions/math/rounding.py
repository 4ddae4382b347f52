"""Steps and remainders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Operand, Variable, computed, peek
from kusari.autograd.hook_table import recorded_whole
from kusari.autograd.op import graph_form
from kusari.backend import get_array_module
from kusari.functions.composition import Grads
from kusari.functions.math.ufuncs import BinaryUfunc
from kusari.functions.shared_docs import ELEMENTWISE
from kusari.kernels.elementary import elementary
from kusari.utils import force_array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import at_least_float32

__all__ = ["ceil", "fix", "floor", "fmod", "sign"]


class Fmod(BinaryUfunc):
    graph_op = "fmod"
    name = "fmod"

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, b: Any) -> Grads:
        a, b = (at_least_float32(peek(x)) for x in (a, b))
        # a / b alone may round up to the next whole number.
        quotient = get_array_module(a).rint((a - self.kernel(a, b)) / b)
        return self.unbroadcast(gy, gy * force_array(-quotient, gy.dtype) if 1 in needs else None)


@recorded_whole
def _constant(name: str, x: Operand) -> Variable:
    return computed(force_array(elementary(name, peek(x)), x.dtype), False)


@graph_form(_constant)
def _constant_in_graph(g: Any, name: str, x: Any) -> Any:
    return g("mul", g("sign", x), g("floor", g("absolute", x))) if name == "trunc" else g(name, x)


@shares(ELEMENTWISE)
def ceil(x: Operand) -> Variable:
    """Round up. The result has no gradient."""
    return _constant("ceil", x)


@shares(ELEMENTWISE)
def floor(x: Operand) -> Variable:
    """Round down. The result has no gradient."""
    return _constant("floor", x)


@shares(ELEMENTWISE)
def fix(x: Operand) -> Variable:
    """Round towards zero. The result has no gradient."""
    return _constant("trunc", x)


@shares(ELEMENTWISE)
def sign(x: Operand) -> Variable:
    """Return -1, 0 or 1. The result has no gradient."""
    return _constant("sign", x)


@shares(ELEMENTWISE)
def fmod(x: Operand, divisor: Operand) -> Variable:
    """Return the remainder of the division, which has the sign of `x`.

    Args:
        divisor: Floats of the same dtype, in a shape that broadcasts with it.

    Returns:
        The remainders, in the broadcast shape.
    """
    return Fmod().apply((x, divisor))[0]
