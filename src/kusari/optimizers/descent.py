"""Gradient descent, plain and with momentum."""

from __future__ import annotations

from typing import Any

from kusari.kernels import updates
from kusari.optimizers.builtin import ArrayRule, RuleMethod
from kusari.optimizers.hyperparameter import Hyperparameter
from kusari.utils.array import Array
from kusari.utils.docstrings import shares


class SGDRule(ArrayRule):
    _is_one_kernel = True

    def __init__(
        self, parent_hyperparam: Hyperparameter | None = None, lr: float | None = None
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr)

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        updates.sgd_update(w, grad, hp.lr)


class SGD(RuleMethod, rule=SGDRule):
    """Plain gradient descent: ``w -= lr * grad``.

    Args:
        lr: The learning rate.

    >>> model = L.Linear(1, 1, nobias=True, initialW=1)
    >>> optimizer = SGD(lr=0.25).setup(model)
    >>> optimizer.update(lambda x: F.sum(model(x)), np.ones((1, 1), np.float32))
    >>> model.W
    variable W([[0.75]])
    """

    lr: float

    def __init__(self, lr: float = 0.01) -> None:
        super().__init__(lr=lr)


class MomentumSGDRule(ArrayRule):
    _is_one_kernel = True
    _slots = ("v",)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, momentum=momentum)

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        updates.momentum_update(w, grad, self._state["v"], hp.lr, hp.momentum)


@shares(SGD)
class MomentumSGD(RuleMethod, rule=MomentumSGDRule):
    """Gradient descent with momentum: ``v = momentum * v - lr * grad``, then ``w += v``.

    Args:
        momentum: The share of the last step that the next one keeps.
    """

    lr: float
    momentum: float

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__(lr=lr, momentum=momentum)


class CorrectedMomentumSGDRule(ArrayRule):
    _slots = ("v",)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, momentum=momentum)

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        v = self._state["v"]
        v *= hp.momentum
        v -= grad
        updates.add_scaled(w, v, hp.lr)


@shares(MomentumSGD)
class CorrectedMomentumSGD(RuleMethod, rule=CorrectedMomentumSGDRule):
    """Momentum in which a new `lr` takes effect at once, as in PyTorch's SGD.

    A step is ``v = momentum * v - grad``, then ``w += lr * v``.
    """

    lr: float
    momentum: float

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__(lr=lr, momentum=momentum)


class NesterovAGRule(ArrayRule):
    _slots = ("v",)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, momentum=momentum)

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        v = self._state["v"]
        v *= hp.momentum
        updates.add_scaled(v, grad, -hp.lr)
        updates.add_scaled(w, v, hp.momentum**2)
        updates.add_scaled(w, grad, -(1 + hp.momentum) * hp.lr)


@shares(MomentumSGD)
class NesterovAG(RuleMethod, rule=NesterovAGRule):
    """Nesterov's accelerated gradient, with the weights kept at the look-ahead point.

    A step is ``v = momentum * v - lr * grad``, then
    ``w += momentum ** 2 * v - (1 + momentum) * lr * grad``.
    """

    lr: float
    momentum: float

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__(lr=lr, momentum=momentum)
