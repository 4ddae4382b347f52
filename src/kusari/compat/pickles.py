"""What the pickles that Chainer 7 wrote call to rebuild Variables and their update rules."""

from __future__ import annotations

from typing import Any

from kusari.autograd import Parameter, Variable
from kusari.autograd.variable import NEVER_CLEARED
from kusari.utils.array import Array


def _create_variable(
    data: Array, name: str | None, grad: Array, requires_grad: bool, device: Any
) -> Variable:
    return Variable(data, name=name, grad=grad, requires_grad=requires_grad)


def _recover_parameter(data: Array, name: str | None, grad: Array, *rest: Any) -> Parameter:
    *_, initializer, update_rule, device = rest  # Chainer 7 put a flag before these
    param = Parameter(data, name=name)
    param.initializer, param.update_rule = initializer, update_rule
    param._grad = NEVER_CLEARED if data is None else grad
    param.to_device(device)
    return param


class _Hookable:
    """The hooks of a pickled optimizer or update rule."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


_OptimizerHookable = _Hookable
