"""Methods that give each weight a step size of its own, from its past gradients."""

from __future__ import annotations

from typing import Any

from kusari.autograd import Parameter
from kusari.backend import get_array_module
from kusari.optimizers.builtin import ArrayRule, RuleMethod
from kusari.optimizers.hyperparameter import Hyperparameter
from kusari.utils.array import Array
from kusari.utils.docstrings import shares


def _sqrt(x: Array) -> Array:
    return get_array_module(x).sqrt(x)


def _blend(average: Array, value: Array, decay: float | Array) -> None:
    average *= decay
    average += (1 - decay) * value


class AdaGradRule(ArrayRule):
    _slots = ("h",)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, eps=eps)

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        total = self._state["h"]
        total += grad * grad
        w -= hp.lr * grad / (_sqrt(total) + hp.eps)


class AdaGrad(RuleMethod, rule=AdaGradRule):
    """Divides by the root of the sum of all squared gradients (Duchi et al., 2011).

    Args:
        lr: The learning rate.
        eps: Added to the root.
    """

    lr: float
    eps: float

    def __init__(self, lr: float = 0.001, eps: float = 1e-8) -> None:
        super().__init__(lr=lr, eps=eps)


class AdaDeltaRule(ArrayRule):
    _slots = ("msg", "msdx")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        rho: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, rho=rho, eps=eps)

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        squared_grad, squared_step = self._state["msg"], self._state["msdx"]
        _blend(squared_grad, grad * grad, hp.rho)
        step = _sqrt((squared_step + hp.eps) / (squared_grad + hp.eps)) * grad
        _blend(squared_step, step * step, hp.rho)
        w -= step


class AdaDelta(RuleMethod, rule=AdaDeltaRule):
    """Scales by the ratio of recent steps to recent gradients (Zeiler, 2012).

    A step is ``-grad * sqrt((mean squared step + eps) / (mean squared grad + eps))``.

    Args:
        rho: The decay of both moving averages.
        eps: Added to each. It sets the size of the first steps.
    """

    rho: float
    eps: float

    def __init__(self, rho: float = 0.95, eps: float = 1e-6) -> None:
        super().__init__(rho=rho, eps=eps)


class RMSpropRule(ArrayRule):
    _slots = ("ms",)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        eps_inside_sqrt: bool | None = None,
    ) -> None:
        super().__init__(
            parent_hyperparam, lr=lr, alpha=alpha, eps=eps, eps_inside_sqrt=eps_inside_sqrt
        )

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        square = self._state["ms"]
        _blend(square, grad * grad, hp.alpha)
        size = _sqrt(square + hp.eps) if hp.eps_inside_sqrt else _sqrt(square) + hp.eps
        w -= hp.lr * grad / size


@shares(AdaGrad)
class RMSprop(RuleMethod, rule=RMSpropRule):
    """Divides the gradient by the root of a moving average of its square.

    Args:
        alpha: The decay of that average.
        eps_inside_sqrt: Add `eps` before taking the root.
    """

    lr: float
    alpha: float
    eps: float
    eps_inside_sqrt: bool

    def __init__(
        self,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        eps_inside_sqrt: bool = False,
    ) -> None:
        super().__init__(lr=lr, alpha=alpha, eps=eps, eps_inside_sqrt=eps_inside_sqrt)


class RMSpropGravesRule(ArrayRule):
    _slots = ("n", "g", "delta")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        alpha: float | None = None,
        momentum: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, alpha=alpha, momentum=momentum, eps=eps)

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        square, mean, step = (self._state[slot] for slot in self._slots)
        _blend(square, grad * grad, hp.alpha)
        _blend(mean, grad, hp.alpha)
        # Under a steady gradient, rounding can take the difference below zero.
        variance = get_array_module(w).maximum(square - mean * mean, 0)
        step *= hp.momentum
        step -= hp.lr * grad / _sqrt(variance + hp.eps)
        w += step


@shares(AdaGrad)
class RMSpropGraves(RuleMethod, rule=RMSpropGravesRule):
    """RMSprop with momentum, dividing by the gradient's standard deviation (Graves, 2013).

    Args:
        alpha: The decay of the averages of the gradient and of its square.
        momentum: The share of the last step that the next one keeps.
        eps: Added to the variance.
    """

    lr: float
    alpha: float
    momentum: float
    eps: float

    def __init__(
        self, lr: float = 1e-4, alpha: float = 0.95, momentum: float = 0.9, eps: float = 1e-4
    ) -> None:
        super().__init__(lr=lr, alpha=alpha, momentum=momentum, eps=eps)


class SMORMS3Rule(ArrayRule):
    _slots = ("mem", "g", "g2")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, eps=eps)

    def init_state(self, param: Parameter) -> None:
        super().init_state(param)
        self.state["mem"] += 1

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        memory, mean, square = (self._state[slot] for slot in self._slots)
        decay = 1 - 1 / (memory + 1)
        _blend(mean, grad, decay)
        _blend(square, grad * grad, decay)
        signal = mean * mean / (square + hp.eps)
        w -= grad * get_array_module(w).minimum(signal, hp.lr) / (_sqrt(square) + hp.eps)
        memory *= 1 - signal
        memory += 1


class SMORMS3(RuleMethod, rule=SMORMS3Rule):
    """RMSprop whose memory and step size follow the gradient's signal-to-noise ratio.

    Args:
        lr: The upper limit of the learning rate.
        eps: Added to each divisor.
    """

    lr: float
    eps: float

    def __init__(self, lr: float = 0.001, eps: float = 1e-16) -> None:
        super().__init__(lr=lr, eps=eps)


class MSVAGRule(ArrayRule):
    _slots = ("m", "v")

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        beta: float | None = None,
        eta: float | None = None,
        weight_decay_rate: float | None = None,
    ) -> None:
        super().__init__(
            parent_hyperparam, lr=lr, beta=beta, eta=eta, weight_decay_rate=weight_decay_rate
        )

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        xp, beta, power = get_array_module(w), hp.beta, hp.beta**self.t
        _blend(self._state["m"], grad, beta)
        _blend(self._state["v"], grad * grad, beta)
        mean, square = self._state["m"] / (1 - power), self._state["v"] / (1 - power)
        # The variance of the moving average, as a share of one gradient's.
        share = min((1 - beta) * (1 + power) / ((1 + beta) * (1 - power)), 0.9999)
        signal = mean * mean
        total = signal + share * xp.maximum(square - signal, 0) / (1 - share)
        trust = signal / xp.where(total > 0, total, 1)
        w -= hp.eta * (hp.lr * trust * mean + hp.weight_decay_rate * w)


@shares(AdaGrad)
class MSVAG(RuleMethod, rule=MSVAGRule):
    """Momentum, damped where the gradient's variance is high (Balles and Hennig, 2018).

    Args:
        beta: The decay of the averages of the gradient and of its square.
        eta: Multiplies both the step and the weight decay, for schedules.
        weight_decay_rate: The share of each weight that a step takes away. `lr` does not scale it.
    """

    lr: float
    beta: float
    eta: float
    weight_decay_rate: float

    def __init__(
        self, lr: float = 0.1, beta: float = 0.9, eta: float = 1.0, weight_decay_rate: float = 0
    ) -> None:
        super().__init__(lr=lr, beta=beta, eta=eta, weight_decay_rate=weight_decay_rate)
