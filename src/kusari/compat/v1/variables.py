"""Volatile Variables, a graph that keeps its Variables, and type checks made of expressions."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from kusari import autograd, configuration
from kusari.autograd import FunctionNode, Variable
from kusari.compat import flags, overlay
from kusari.compat.dropped import DroppedFunction
from kusari.compat.flags import AUTO, OFF, ON, Flag
from kusari.configuration import config, global_config, using_config
from kusari.utils import type_check

_UNSET: Any = object()
_plain_init, _plain_apply = Variable.__init__, FunctionNode.apply


class Function(autograd.Function, abc.ABC):
    """Every creator in a graph counts as an instance."""

    type_check_enable = True


class _Variable:
    _volatile = None  # the flag's value, so that a pickle needs nothing of Chainer 1's

    def __init__(
        self: Any,
        data: Any = None,
        volatile: Any = _UNSET,
        name: str | None = None,
        grad: Any = None,
        **options: Any,
    ) -> None:
        _plain_init(self, data, name=name, grad=grad, **options)
        if volatile is not _UNSET:
            self.volatile = volatile
        elif not overlay.called_by_kusari():
            self._volatile = False

    @property
    def volatile(self) -> Flag:
        return AUTO if self._volatile is None else ON if self._volatile else OFF

    @volatile.setter
    def volatile(self, flag: Any) -> None:
        self._volatile = Flag(flag).value

    def __len__(self: Any) -> int:
        return len(self._initialized_array()) if overlay.called_by_kusari() else int(self.size)

    def __hash__(self) -> int:
        return object.__hash__(self)


def _apply(node: Any, inputs: Iterable[Any]) -> tuple[Variable, ...]:
    inputs = tuple(inputs)
    variables: list[Any] = [x for x in inputs if isinstance(x, Variable)]
    flag = flags.aggregate_flags([x.volatile for x in variables])
    is_checked = getattr(node._as_creator(), "type_check_enable", Function.type_check_enable)
    if config.type_check and not is_checked:
        with using_config("type_check", False):
            return _apply(node, inputs)
    if config.enable_backprop and (flag is ON or (flag is AUTO and not config.auto_backprop)):
        with configuration.no_backprop_mode():
            outputs = _plain_apply(node, inputs)
    else:
        outputs = _plain_apply(node, inputs)
    if node.inputs is not None:  # programs read `data` and `grad` anywhere in the graph
        node._input_variables = variables
        for x in variables:
            x.retain_data()
    for y in outputs:
        y._volatile = flag.value  # type: ignore[attr-defined]
    return outputs


def no_backprop_mode() -> AbstractContextManager[None]:
    """Record no graph from Variables whose flag is "auto"."""
    return using_config("auto_backprop", False)


def force_backprop_mode() -> AbstractContextManager[None]:
    """Undo `no_backprop_mode` inside a block."""
    return using_config("auto_backprop", True)


def _run_type_check(check: Any, arrays: Any) -> None:
    check(type_check.get_types(arrays, "in_types", True))


def install() -> None:
    global_config.auto_backprop = True
    overlay.extend(Variable, _Variable)
    FunctionNode.apply = _apply  # type: ignore[method-assign,assignment]
    vars(type_check)["run"] = _run_type_check
    for cls in FunctionNode, DroppedFunction:
        Function.register(cls)
    overlay.replace(autograd.Function, Function)
    overlay.replace(configuration.no_backprop_mode, no_backprop_mode)
    overlay.replace(configuration.force_backprop_mode, force_backprop_mode)
    overlay.add("chainer", Flag=Flag, ON=ON, OFF=OFF, AUTO=AUTO)

    @overlay.around(FunctionNode, "unchain")
    def _(unchain: Any, node: Any) -> None:
        unchain(node)
        node._input_variables = ()
