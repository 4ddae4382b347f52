"""Random draws that are differentiable in the parameters of their distribution."""

from __future__ import annotations

from typing import Any

from kusari.autograd import Operand, Variable, as_variable
from kusari.autograd.hook_table import recorded_whole, replayed_whole
from kusari.autograd.op import graph_form
from kusari.backend import get_array_module
from kusari.functions.activation.probabilities import softmax
from kusari.functions.checks import check_floats, check_shape
from kusari.functions.math.exponential import exp
from kusari.functions.shared_docs import ALONG_AXIS, SUMMED_LOSS
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import at_least_float32, cast_like

__all__ = ["gaussian", "gumbel_softmax"]


@recorded_whole
@shares(SUMMED_LOSS)
def gaussian(
    mean: Operand, ln_var: Operand, *, eps: Array | None = None, return_eps: bool = False
) -> Any:
    """Return ``mean + exp(ln_var / 2) * eps``, a draw from a normal distribution.

    Args:
        eps: The standard normal noise to use, in place of a new draw.
        return_eps: Return the result and the noise.

    Returns:
        The draws, in the shape of `mean`. Gradients reach `mean` and `ln_var`.
    """
    check_floats(mean, ln_var)
    check_shape("ln_var", ln_var, mean.shape)
    if eps is None:
        xp = get_array_module(mean)
        eps = xp.asarray(xp.random.standard_normal(mean.shape), mean.dtype)
    y = exp(as_variable(ln_var) * 0.5) * eps + mean
    return (y, eps) if return_eps else y


@graph_form(gaussian)
def _gaussian_in_graph(g: Any, mean: Any, ln_var: Any, eps: Any, return_eps: bool) -> Any:
    if eps is None:
        eps = g("noisy", g("broadcast", g.constant(0, mean.dtype), shape=mean.shape))
    y = g("add", g("mul", g("exp", g("mul", ln_var, 0.5)), eps), mean)
    return [y, eps] if return_eps else [y]


@replayed_whole
@shares(ALONG_AXIS)
def gumbel_softmax(log_pi: Operand, tau: Any = 0.1, axis: int = 1) -> Variable:
    """Draw a nearly one-hot vector along `axis`, with the log-probabilities `log_pi`.

    Args:
        log_pi: Floats of any shape. They need not be normalized.
        tau: The temperature. The lower it is, the nearer the result is to one-hot.

    Returns:
        Probabilities in the shape of `log_pi`, through which gradients flow.
    """
    check_floats(log_pi)
    xp = get_array_module(log_pi)
    if not log_pi.ndim:
        return as_variable(xp.ones((), log_pi.dtype))
    scores = at_least_float32(as_variable(log_pi)) + xp.random.gumbel(size=log_pi.shape)
    tau = at_least_float32(tau) if isinstance(tau, Variable) else tau
    y: Variable = cast_like(softmax(scores / tau, axis), log_pi)
    return y
