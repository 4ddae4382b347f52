"""Rebuilds the Variables, links and optimizers in the pickles that Chainer wrote."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari import functions as F
from kusari import links as L
from kusari.autograd import Parameter, Variable, peek
from kusari.autograd.variable import NEVER_CLEARED
from kusari.links.chain import Chain, ChainList
from kusari.links.connection.convolution import _Filters
from kusari.links.link import Link
from kusari.links.rnn.n_step import NStepRNNBase
from kusari.optimizers import GradientMethod, Hyperparameter, Optimizer, UpdateRule
from kusari.optimizers.hooks import HookTable
from kusari.utils.array import Array

_HOOK_LISTS = {"_hooks": "pre", "_pre_update_hooks": "pre", "_post_update_hooks": "post"}


def _create_variable(
    data: Array, name: str | None, grad: Array, requires_grad: bool, device: Any = None
) -> Variable:
    return Variable(data, name=name, grad=grad, requires_grad=requires_grad)


def _recover_parameter(data: Array, name: str | None, grad: Array, *rest: Any) -> Parameter:
    # Chainer 6 added the device, and 7 put a flag in front that repeats `data is None`.
    initializer, update_rule, device = (*rest, "@numpy") if len(rest) == 2 else rest[-3:]
    param = Parameter(data, name=name)
    param.initializer, param.update_rule = initializer, update_rule
    param._grad = NEVER_CLEARED if data is None else grad
    param.to_device(device)
    if hasattr(update_rule, "_hookable"):
        update_rule._hook_table = vars(update_rule).pop("_hookable").table
    return param


class _Hookable:
    """The hooks of a pickled update rule or optimizer, which move to Kusari's table."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        table = HookTable()
        for timing in "pre", "post":
            for name, hook in state[f"_{timing}_update_hooks"].items():
                table.add(hook, name, timing)
        if "optimizer" in state:
            state["optimizer"]._hook_table = table
        else:
            self.table = table


_OptimizerHookable = _Hookable


def upgrade_link(link: Any) -> None:
    """Give a link of Chainer 1 to 5 the attributes that have come since."""
    own = vars(link)
    for name in "_cpu", "_device_id", "_uninitialized_params", "_children":
        if name != "_children" or not isinstance(link, Chain | ChainList):
            own.pop(name, None)
    for name in "_params", "_persistent", *(["_children"] * isinstance(link, Chain)):
        for member in own[name]:  # Chainer 1's list gave the order, which is now the attributes'
            if member in own:
                own[member] = own.pop(member)
        own[name] = set(own[name])
    for name in link._params:
        if type(own[name]) is Variable:  # in place, as it may be shared
            own[name].__class__ = Parameter
    own.setdefault("name", None)
    if isinstance(link, L.Linear):
        own.setdefault("in_size", None)
        if "out_size" not in own:
            link.out_size = link.W.shape[0]
    elif isinstance(link, _Filters):
        if peek(link.W) is not None:
            own.setdefault("ksize", link.W.shape[2:])
            own.setdefault("out_channels", link.W.shape[link._transposed])
        axes = 2 if peek(link.W) is None else link.W.ndim - 2
        own.setdefault("dilate", (1,) * axes)
        own.setdefault("outsize" if link._transposed else "cover_all", None)
    elif isinstance(link, L.BatchNormalization):
        for name in "axis", "_initial_avg_mean", "_initial_avg_var":
            own.setdefault(name, None)
        own.setdefault("_highprec_dtype", own.get("_dtype") or link.avg_mean.dtype)
    elif isinstance(link, L.Classifier):
        own.setdefault("label_key", -1)
        own.setdefault("accfun", F.accuracy)
    elif isinstance(link, NStepRNNBase):
        own.pop("rnn", None)
        own.setdefault("direction", 1)
    elif type(link) is L.GRU and "h" not in own:  # Chainer 1's keeps no state
        link.__class__ = L.StatelessGRU  # type: ignore[assignment]


def _has_hook_lists(owner: Any) -> bool:
    return "_hook_table" not in vars(owner) and not vars(owner).keys().isdisjoint(_HOOK_LISTS)


def _upgrade_hooks(owner: Any) -> None:
    """Move the hooks of an optimizer or a rule of Chainer 1 to 5 into Kusari's table."""
    own, table = vars(owner), HookTable()
    for key, timing in _HOOK_LISTS.items():
        for name, hook in (own.pop(key, None) or {}).items():
            table.add(hook, name, timing)
    owner._hook_table = table


def _add_newer_settings(hyperparam: Any, rule: Any) -> None:
    while hyperparam.parent is not None:
        hyperparam = hyperparam.parent
    for name, value in getattr(rule, "_defaults", Hyperparameter()).get_dict().items():
        vars(hyperparam).setdefault(name, value)


def _upgrade_rule(rule: Any) -> None:
    _upgrade_hooks(rule)
    _add_newer_settings(rule.hyperparam, rule)


def _upgrade_optimizer(optimizer: Any) -> None:
    own, rule = vars(optimizer), getattr(optimizer, "_rule", None)
    if "_states" in own and isinstance(optimizer, GradientMethod):  # Chainer 1 had no rules
        states, counts = own.pop("_states"), {"t": optimizer.t, "epoch": optimizer.epoch}
        optimizer.hyperparam = Hyperparameter()
        for name in rule._defaults.get_dict().keys() & own.keys() if rule else ():
            setattr(optimizer, name, own.pop(name))
        GradientMethod.setup(optimizer, optimizer.target)
        own.update(counts)
        for path, _, each in optimizer._named_rules():
            each.t, each._state = optimizer.t, states.get(path)
    _upgrade_hooks(optimizer)
    if rule is not None:
        _add_newer_settings(optimizer.hyperparam, rule)


def upgrading(cls: Any, is_old: Callable[[Any], bool], upgrade: Callable[[Any], None]) -> None:
    """Have `upgrade` see each unpickled instance for which `is_old` holds."""
    own = vars(cls).get("__setstate__")

    def __setstate__(self: Any, state: Any) -> None:
        attributes, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
        if own is not None:
            own(self, state)
        elif hasattr(super(cls, self), "__setstate__"):
            super(cls, self).__setstate__(state)
        else:
            vars(self).update(attributes or {})
            for name, value in (slots or {}).items():
                setattr(self, name, value)
        if is_old(self):
            upgrade(self)

    cls.__setstate__ = __setstate__


def install() -> None:
    upgrading(Link, lambda link: "_cpu" in vars(link), upgrade_link)
    upgrading(UpdateRule, _has_hook_lists, _upgrade_rule)
    upgrading(Optimizer, _has_hook_lists, _upgrade_optimizer)
