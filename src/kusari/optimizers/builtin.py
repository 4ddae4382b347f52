"""The frame that the built-in optimizers and their rules are written in."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from kusari.autograd import Parameter
from kusari.links.link import Link
from kusari.optimizers.hyperparameter import Hyperparameter, HyperparameterProxy
from kusari.optimizers.optimizer import GradientMethod
from kusari.optimizers.update_rule import UpdateRule
from kusari.utils.array import Array
from kusari.utils.dtypes import working_dtype
from kusari.utils.location import is_ours
from kusari.utils.spellings import hinting


class ArrayRule(UpdateRule):
    """A rule written once, in `_apply`, for NumPy and CuPy arrays alike."""

    is_elementwise = True
    _slots: tuple[str, ...] = ()  # the arrays of the state, which start at zero
    _defaults: Hyperparameter  # set by the optimizer class that uses the rule

    def __init__(self, parent: Hyperparameter | None, **overrides: Any) -> None:
        super().__init__(parent or self._defaults)
        for name, value in overrides.items():
            if value is not None:
                setattr(self.hyperparam, name, value)

    def init_state(self, param: Parameter) -> None:
        dtype = working_dtype(param.dtype)
        eps = getattr(self.hyperparam, "eps", 0)
        if eps != 0 and dtype.type(eps) == 0:
            raise ValueError(f"eps={eps} rounds to zero in {dtype}. Choose a larger one.")
        for slot in self._slots:
            self.state[slot] = param.xp.zeros(param.shape, dtype)

    def _apply(self, w: Array, grad: Array, hp: Any) -> None:
        raise NotImplementedError

    def update_core_cpu(self, param: Parameter) -> None:
        grad = param.grad
        if grad is not None:
            self._apply(param.array, grad, self.hyperparam._resolved())

    update_core_gpu = update_core_cpu


class RuleMethod(GradientMethod):
    """An optimizer whose hyperparameters are the arguments of its ``__init__``.

    ``class SGD(RuleMethod, rule=SGDRule)`` makes each one an attribute, and gives their
    defaults to rules that are made without an optimizer.
    """

    _rule: Any

    def __init_subclass__(cls, rule: type[ArrayRule] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls) and is_ours(cls.__module__):
            cls.__init__ = hinting(cls.__init__)  # type: ignore[method-assign]
        if rule is not None:
            cls._rule, rule._defaults = rule, Hyperparameter()
            for name, argument in list(inspect.signature(cls.__init__).parameters.items())[1:]:
                setattr(cls, name, HyperparameterProxy(name))
                setattr(rule._defaults, name, argument.default)

    def __init__(self, **values: Any) -> None:
        super().__init__()
        for name, value in values.items():
            if isinstance(value, Link | Iterator | list):
                raise TypeError(
                    f"{name} must be a number, not a {type(value).__name__}. The model goes to "
                    f"setup, as in {type(self).__name__}().setup(model)."
                )
            setattr(self.hyperparam, name, value)

    def create_update_rule(self) -> UpdateRule:
        rule: UpdateRule = self._rule(self.hyperparam)
        return rule
