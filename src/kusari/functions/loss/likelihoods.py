"""The terms of a variational autoencoder's loss. `reduce` is "sum", "mean" or "no"."""

from __future__ import annotations

import math

from kusari.autograd import Operand, Variable, as_variable
from kusari.functions.activation.rectifiers import softplus
from kusari.functions.checks import check_choice
from kusari.functions.loss.common import reduced
from kusari.functions.math.exponential import exp, expm1
from kusari.functions.shared_docs import SUMMED_LOSS
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened

__all__ = ["bernoulli_nll", "gaussian_kl_divergence", "gaussian_nll"]


@widened
@shares(SUMMED_LOSS)
def bernoulli_nll(x: Operand, y: Operand, reduce: str = "sum") -> Variable:
    """Return the negative log-likelihood of `x` under the probabilities ``sigmoid(y)``.

    Args:
        x: Targets from 0 to 1, in any shape.
        y: Logits, in the same shape.
    """
    check_choice("reduce", reduce, "sum", "mean", "no")
    return reduced(softplus(-as_variable(y)) * x + softplus(y) * (1 - x), reduce)


@widened
@shares(SUMMED_LOSS)
def gaussian_nll(x: Operand, mean: Operand, ln_var: Operand, reduce: str = "sum") -> Variable:
    """Return the negative log-density of `x` under a normal with variance ``exp(ln_var)``.

    Args:
        x: Targets, in the shape of `mean`.
    """
    check_choice("reduce", reduce, "sum", "mean", "no")
    ln_var = as_variable(ln_var)
    standard = exp(ln_var * -0.5) * (x - mean)
    return reduced((standard * standard + (ln_var + math.log(2 * math.pi))) / 2, reduce)


@widened
@shares(SUMMED_LOSS)
def gaussian_kl_divergence(mean: Operand, ln_var: Operand, reduce: str = "sum") -> Variable:
    """Return the divergence of a normal with variance ``exp(ln_var)`` from the standard one.

    >>> gaussian_kl_divergence(np.array([0.0, 2.0]), np.zeros(2))
    variable(2.)
    """
    check_choice("reduce", reduce, "sum", "mean", "no")
    return reduced((expm1(ln_var) - ln_var + mean * mean) / 2, reduce)
