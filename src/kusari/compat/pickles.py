"""What the pickles that Chainer 7 wrote call to rebuild Variables and optimizers."""

from __future__ import annotations

from typing import Any

from kusari.autograd import Parameter, Variable
from kusari.autograd.variable import NEVER_CLEARED
from kusari.optimizers.hooks import HookTable
from kusari.utils.array import Array


def _create_variable(
    data: Array, name: str | None, grad: Array, requires_grad: bool, device: Any
) -> Variable:
    return Variable(data, name=name, grad=grad, requires_grad=requires_grad)


def _recover_parameter(data: Array, name: str | None, grad: Array, *rest: Any) -> Parameter:
    *_, initializer, update_rule, device = rest  # after a flag that repeats `data is None`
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
