"""Adam and its variants."""

from __future__ import annotations

import math
import warnings
from typing import Any

from kusari.autograd import Parameter
from kusari.backend import get_array_module
from kusari.kernels import updates
from kusari.optimizers.builtin import ArrayRule, RuleMethod
from kusari.optimizers.hyperparameter import Hyperparameter, HyperparameterProxy
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.notices import warn


def _check_started(t: int, name: str) -> None:
    if t == 0:
        raise RuntimeError(f"Adam's {name} is undefined before the first update. Read alpha.")


class _StepSize:
    hyperparam: Any
    t: int

    @property
    def alpha_t(self) -> float:
        """`alpha`, corrected for the bias that the averages have after `t` updates."""
        hp, t = self.hyperparam._resolved(), self.t
        _check_started(t, "step size")
        return float(hp.alpha * math.sqrt(1 - hp.beta2**t) / (1 - hp.beta1**t))

    @property
    def lr(self) -> float:
        """The older name of `alpha_t`. To change the learning rate, set `alpha`."""
        warnings.warn("Adam's lr is deprecated; use alpha_t.", DeprecationWarning, stacklevel=2)
        return self.alpha_t

    @lr.setter
    def lr(self, value: float) -> None:
        raise AttributeError("Adam's lr is computed and cannot be set. Set alpha.")


class AdamRule(_StepSize, ArrayRule):
    _slots = ("m", "v")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        alpha: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        eps: float | None = None,
        eta: float | None = None,
        weight_decay_rate: float | None = None,
        amsgrad: bool | None = None,
        adabound: bool | None = None,
        final_lr: float | None = None,
        gamma: float | None = None,
    ) -> None:
        super().__init__(
            parent_hyperparam,
            alpha=alpha,
            beta1=beta1,
            beta2=beta2,
            eps=eps,
            eta=eta,
            weight_decay_rate=weight_decay_rate,
            amsgrad=amsgrad,
            adabound=adabound,
            final_lr=final_lr,
            gamma=gamma,
        )
        self.initial_alpha = self.hyperparam.alpha

    def init_state(self, param: Parameter) -> None:
        super().init_state(param)
        if self.hyperparam.amsgrad:
            self.state["vhat"] = self.state["v"].copy()

    @property
    def bounds(self) -> tuple[float, float]:
        """AdaBound's limits on the step size. They close in on `final_lr`, scaled like `alpha`."""
        _check_started(self.t, "range of step sizes")
        hp = self.hyperparam
        final, progress = hp.final_lr * hp.alpha / self.initial_alpha, hp.gamma * self.t
        return final * (1 - 1 / (progress + 1)), final * (1 + 1 / progress)

    @property
    def _is_one_kernel(self) -> bool:
        hp = self.hyperparam._resolved()
        return not (hp.amsgrad or hp.adabound)

    def _decay_rate(self, hp: Any) -> float:
        rate: float = hp.weight_decay_rate
        return rate

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        m, v, eta = self._state["m"], self._state["v"], hp.eta
        keep = 1.0 - eta * self._decay_rate(hp)
        if not (hp.amsgrad or hp.adabound):
            updates.adam_update(w, grad, m, v, hp.beta1, hp.beta2, hp.eps, eta * self.alpha_t, keep)
            return
        xp = get_array_module(w)
        m += (1 - hp.beta1) * (grad - m)
        v += (1 - hp.beta2) * (grad * grad - v)
        if hp.amsgrad:
            v = xp.maximum(self._state["vhat"], v, out=self._state["vhat"])
        step = self.alpha_t / (xp.sqrt(v) + hp.eps)
        if hp.adabound:
            step = xp.clip(step, *self.bounds)
        w *= keep
        w -= eta * step * m


class AdamWRule(AdamRule):
    _is_one_kernel = vars(AdamRule)["_is_one_kernel"]  # which is not inherited

    def _decay_rate(self, hp: Any) -> float:
        # A pickle of the first release has no weight_decay.
        return super()._decay_rate(hp) + float(hp.alpha * getattr(hp, "weight_decay", 0))


def _warn_of_strong_decay(alpha: float, eta: float, rate: float) -> None:
    """Warn if the decay outruns the steps, so that no weight could stay at 1."""
    if rate >= alpha and 1e-3 <= eta * rate < 1:
        warn(
            f"weight_decay_rate={rate:g} is not scaled by alpha={alpha:g}, so it alone shrinks the "
            f"weights to {(1 - eta * rate) ** 100:.2f} of their size in 100 steps. For PyTorch's "
            f"form, use AdamW(weight_decay={rate:g})."
        )


class Adam(_StepSize, RuleMethod, rule=AdamRule):
    """Steps along the gradient's moving average, divided by its root mean square.

    Args:
        alpha: The learning rate.
        beta1: Decay of the average gradient.
        beta2: Decay of the average squared gradient.
        eps: Added to the root mean square, before its bias is corrected.
        eta: Multiplies both the step and the weight decay, for schedules.
        weight_decay_rate: The share of each weight that a step takes away. `alpha` does not scale
            it.
        amsgrad: Divide by the largest root mean square so far.
        adabound: Clip each step size to a range that narrows towards `final_lr`.
        final_lr: The learning rate of the plain momentum method that AdaBound turns into.
        gamma: How quickly that range narrows.

    >>> model = L.Linear(1, 1, nobias=True, initialW=1)
    >>> optimizer = Adam(alpha=0.25).setup(model)
    >>> optimizer.update(lambda x: F.sum(model(x)), np.full((1, 1), 40, np.float32))
    >>> round(model.W.item(), 4)  # the first step has the length alpha
    0.75
    """

    alpha: float
    beta1: float
    beta2: float
    eps: float
    eta: float
    weight_decay_rate: float
    amsgrad: bool
    adabound: bool
    final_lr: float
    gamma: float

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        amsgrad: bool = False,
        adabound: bool = False,
        final_lr: float = 0.1,
        gamma: float = 0.001,
    ) -> None:
        super().__init__(
            alpha=alpha,
            beta1=beta1,
            beta2=beta2,
            eps=eps,
            eta=eta,
            weight_decay_rate=weight_decay_rate,
            amsgrad=amsgrad,
            adabound=adabound,
            final_lr=final_lr,
            gamma=gamma,
        )
        _warn_of_strong_decay(alpha, eta, weight_decay_rate)


@shares(Adam)
class AdamW(Adam):
    """`Adam` with weight decay that bypasses the averages (Loshchilov and Hutter, 2019).

    Args:
        weight_decay_rate: Chainer's form: the share of each weight that a step takes away, whatever
            `alpha` is. From 0.001 on, one that reaches `alpha` gets a warning.
        weight_decay: PyTorch's form: a step takes away the share ``alpha * weight_decay``, so the
            decay follows a schedule of `alpha`. Give one form or the other.

    >>> AdamW(5e-5, weight_decay=0.01).weight_decay
    0.01
    """

    _rule = AdamWRule
    weight_decay = HyperparameterProxy("weight_decay")

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        *,
        weight_decay: float = 0,
    ) -> None:
        if weight_decay and weight_decay_rate:
            raise ValueError(
                "Give weight_decay, which alpha scales, or weight_decay_rate; not both."
            )
        super().__init__(alpha, beta1, beta2, eps, eta, weight_decay_rate)
        self.weight_decay = weight_decay


@shares(Adam)
class AMSGrad(Adam):
    """`Adam` that divides by the largest root mean square so far (Reddi et al., 2018)."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, amsgrad=True)


class _Bounded(Adam):
    _with_amsgrad = False

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(
            alpha, beta1, beta2, eps, eta, 0, self._with_amsgrad, True, final_lr, gamma
        )


@shares(Adam)
class AdaBound(_Bounded):
    """`Adam` whose step sizes are clipped to a range that narrows (Luo et al., 2019)."""


@shares(Adam)
class AMSBound(_Bounded):
    """`AdaBound` that divides by the largest root mean square so far, as `AMSGrad` does."""

    _with_amsgrad = True
