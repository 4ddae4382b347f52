"""Callbacks around the forward and backward steps of functions."""

from __future__ import annotations

from typing import Any, Self

from kusari.autograd.hook_table import Function, register, thread_hooks, unregister
from kusari.utils.array import Array
from kusari.utils.blocks import SureExit


def peeks(callback: Function) -> Function:
    """Mark a built-in hook's callback, which takes arrays in whatever memory order they have."""
    vars(callback)["peeks"] = True
    return callback


class FunctionHook:
    """Override any of the callbacks, and use it in a ``with`` block or through `add_hook`.

    In the backward callbacks, an input that the function did not retain is None. All arrays are
    C-contiguous.
    """

    name = "FunctionHook"

    def __enter__(self) -> Self:
        register(thread_hooks.functions, self.name, self, None)
        return self

    __exit__ = SureExit(
        lambda hook: unregister(thread_hooks.functions, hook.name, None),
        lambda hook: thread_hooks.functions.get(hook.name) is hook,
    )

    def added(self, function: Any) -> None:
        """Called on registration; `function` is None for a ``with`` block."""

    def deleted(self, function: Any) -> None:
        """Called on removal; `function` is None for a ``with`` block."""

    @peeks
    def forward_preprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        """Called before the forward step."""

    @peeks
    def forward_postprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        """Called after the forward step."""

    @peeks
    def backward_preprocess(
        self, function: Any, in_data: tuple[Array, ...], out_grad: tuple[Array, ...]
    ) -> None:
        """Called before the backward step."""

    @peeks
    def backward_postprocess(
        self, function: Any, in_data: tuple[Array, ...], out_grad: tuple[Array, ...]
    ) -> None:
        """Called after the backward step."""
