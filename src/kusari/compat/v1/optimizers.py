"""Chainer 1's optimizers, which did themselves what update rules and hooks do now."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from kusari import optimizer_hooks
from kusari.autograd import Parameter, peek
from kusari.compat import overlay
from kusari.optimizers import Adam, GradientMethod, Hyperparameter, Optimizer, UpdateRule
from kusari.optimizers.builtin import RuleMethod
from kusari.utils.location import is_ours

_STEPS = [f"{step}{on}" for step in ("init_state", "update_one") for on in ("", "_cpu", "_gpu")]


def _for_device(optimizer: Any, method: str, param: Parameter) -> Any:
    return getattr(optimizer, method + ("_cpu" if param.xp is np else "_gpu"))


class _Optimizer:
    def zero_grads(self: Any) -> None:
        for param in self.target.params():
            param._zero_grad()

    def compute_grads_norm(self: Any) -> float:
        grads = (param.grad for param in self.target.params(False))
        return math.sqrt(sum(float(optimizer_hooks._squared_norm(grad)) for grad in grads))

    def clip_grads(self: Any, maxnorm: float) -> None:
        optimizer_hooks.GradientClipping(maxnorm)(self)

    def weight_decay(self: Any, decay: float) -> None:
        WeightDecay(decay)(self)

    def accumulate_grads(self: Any, grads: Iterable[Any]) -> None:
        for param, grad in zip(self.target.params(), grads, strict=False):
            param.grad += param.device.send(grad)

    def init_state(self, param: Parameter, state: dict[str, Any]) -> None:
        _for_device(self, "init_state", param)(param, state)

    def init_state_cpu(self, param: Parameter, state: dict[str, Any]) -> None:
        pass

    init_state_gpu = init_state_cpu

    def _new_rule(self) -> UpdateRule:
        return _OptimizersOwnRule(self)

    def prepare(self: Any) -> None:
        """Give each parameter that has a shape its state, on its device."""
        for _, param, rule in self._named_rules():
            if peek(param) is not None:
                rule._prepare_state(param)

    @property
    def _states(self: Any) -> dict[str, dict[str, Any]]:
        self.prepare()
        return {path: rule.state for path, _, rule in self._named_rules() if rule.state is not None}

    @_states.setter
    def _states(self: Any, states: dict[str, dict[str, Any]]) -> None:
        for path, _, rule in () if self.target is None else self._named_rules():
            rule._state, rule._state_device = states.get(path), None


class _OptimizersOwnRule(UpdateRule):
    """Leaves the work to a user's ``init_state`` and ``update_one``."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__()
        self.optimizer = optimizer

    def init_state(self, param: Parameter) -> None:
        self.optimizer.init_state(param, self.state)

    def update_core(self, param: Parameter) -> None:
        with param.device.create_context():
            self.optimizer.update_one(param, self.state)


class _GradientMethod:
    def update_one(self, param: Parameter, state: dict[str, Any]) -> None:
        _for_device(self, "update_one", param)(param, state)

    def update_one_cpu(self, param: Parameter, state: dict[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} lacks update_one for {param.device}.")

    update_one_gpu = update_one_cpu


class _BuiltIn:
    """A built-in method's steps, for subclasses that replace some of them and call the rest."""

    def _rule_on(self: Any, state: dict[str, Any]) -> Any:
        rule = self.create_update_rule()
        rule._state, rule.t = state, self.t
        return rule

    def init_state(self, param: Parameter, state: dict[str, Any]) -> None:
        self._rule_on(state).init_state(param)

    def update_one_cpu(self, param: Parameter, state: dict[str, Any]) -> None:
        self._rule_on(state).update_core(param)

    update_one_gpu = update_one_cpu


def _default_hyperparam(optimizer: Any) -> Hyperparameter:
    """Stand in for the constructor, which Chainer 1's subclasses do not call."""
    return Hyperparameter(getattr(getattr(optimizer, "_rule", None), "_defaults", None))


def _has_own_steps(optimizer: Any) -> bool:
    own = (vars(cls) for cls in type(optimizer).__mro__ if not is_ours(cls.__module__))
    return any(step in members for members in (*own, vars(optimizer)) for step in _STEPS)


class _OnTheOptimizer(optimizer_hooks._ForEachParam):
    """A hook that is called with the optimizer, and not with each parameter."""

    call_for_each_param = False

    def __call__(self, opt: Any) -> None:
        for param in opt.target.params():
            super().__call__(opt, param)


class WeightDecay(_OnTheOptimizer, optimizer_hooks.WeightDecay): ...


class Lasso(_OnTheOptimizer, optimizer_hooks.Lasso): ...


class GradientHardClipping(_OnTheOptimizer, optimizer_hooks.GradientHardClipping): ...


class GradientNoise(_OnTheOptimizer, optimizer_hooks.GradientNoise): ...


def install() -> None:
    overlay.extend(Optimizer, _Optimizer)
    overlay.extend(GradientMethod, _GradientMethod)
    overlay.extend(RuleMethod, _BuiltIn)
    overlay.add("chainer.optimizer", **{c.__name__: c for c in _OnTheOptimizer.__subclasses__()})
    hyperparam = functools.cached_property(_default_hyperparam)
    hyperparam.__set_name__(GradientMethod, "hyperparam")
    GradientMethod.hyperparam = hyperparam
    Adam.lr = Adam.alpha_t  # type: ignore[method-assign]

    @overlay.around(GradientMethod, "_new_rule")
    def _(new_rule: Any, optimizer: Any) -> Any:
        return _OptimizersOwnRule(optimizer) if _has_own_steps(optimizer) else new_rule(optimizer)

    @overlay.around(Optimizer, "setup")
    def _(setup: Any, optimizer: Any, link: Any) -> Any:
        setup(optimizer, link)
        if not isinstance(optimizer, GradientMethod):  # the rules only hold its state
            for param in link.params():
                param.update_rule = optimizer._new_rule()
        return optimizer
