"""Smooth rectifiers of the form ``x * gate(x)``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kusari.autograd import Operand, Variable
from kusari.functions.activation.squashing import Sigmoid
from kusari.functions.checks import check_choice
from kusari.functions.composition import Grads
from kusari.functions.elementwise import Elementwise, ElementwiseGrad
from kusari.functions.math.exponential import Exp
from kusari.functions.shared_docs import ELEMENTWISE
from kusari.kernels import gating
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import at_least_float32, cast_like

__all__ = ["gelu", "silu"]


class _Gated(Elementwise):
    """A subclass has a fused `gradient` kernel, and `curvature`, its second derivative."""

    gradient: Callable[..., Array]
    curvature: Callable[..., Any]
    retains = "x"
    fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (GatedGrad(type(self)).on(x, gy),)


class GatedGrad(ElementwiseGrad):
    def __init__(self, function: type[_Gated]) -> None:
        self.function, self.kernel = function, function.gradient

    def vjp(self, needs: Sequence[int], g: Any, x: Any, gy: Any) -> Grads:
        curvature = cast_like(self.function.curvature(at_least_float32(x)), x)
        return g * gy * curvature, GatedGrad(self.function).on(x, g)


class GELU(_Gated):
    kernel = staticmethod(gating.gelu)
    gradient = staticmethod(gating.gelu_grad)

    @staticmethod
    def curvature(x: Any) -> Any:
        return gating.NORMAL_PEAK * Exp().on(-0.5 * x * x) * (2 - x * x)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("gelu", x, approximate="none")


class TanhGELU(_Gated):
    kernel = staticmethod(gating.gelu_tanh)
    gradient = staticmethod(gating.gelu_tanh_grad)

    @staticmethod
    def curvature(x: Any) -> Any:
        cubic = gating.CUBIC * x * x
        gate, slope = Sigmoid().on(x * (gating.LINEAR + cubic)), gating.LINEAR + 3 * cubic
        return gate * (1 - gate) * (2 * slope + 6 * cubic + x * slope * slope * (1 - 2 * gate))

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("gelu", x, approximate="tanh")


class SiLU(_Gated):
    graph_op = "silu"
    kernel = staticmethod(gating.silu)
    gradient = staticmethod(gating.silu_grad)

    @staticmethod
    def curvature(x: Any) -> Any:
        gate = Sigmoid().on(x)
        return gate * (1 - gate) * (2 + x * (1 - 2 * gate))


@shares(ELEMENTWISE)
def gelu(x: Operand, approximate: str = "none") -> Variable:
    """Return ``x * ndtr(x)``, the Gaussian error linear unit.

    Args:
        approximate: "tanh" for the approximation that GPT-2 and BERT were trained with.

    >>> gelu(np.array([-10.0, 1.0])).array.round(4).tolist()
    [-0.0, 0.8413]
    """
    check_choice("approximate", approximate, "none", "tanh")
    return (GELU() if approximate == "none" else TanhGELU()).apply((x,))[0]


@shares(ELEMENTWISE)
def silu(x: Operand) -> Variable:
    """Return ``x * sigmoid(x)``."""
    return SiLU().apply((x,))[0]
