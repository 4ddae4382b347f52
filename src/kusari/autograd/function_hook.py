"""Callbacks around the forward and backward steps of functions."""

from __future__ import annotations

from typing import Any, Self

from kusari.autograd.hook_table import register, thread_hooks, unregister
from kusari.utils.array import Array


class FunctionHook:
    """Override any of the callbacks, and use it in a ``with`` block or through `add_hook`.

    In the backward callbacks, an input that the function did not retain is None.
    """

    name = "FunctionHook"

    def __enter__(self) -> Self:
        register(thread_hooks.functions, self.name, self, None)
        return self

    def __exit__(self, *exception: object) -> None:
        unregister(thread_hooks.functions, self.name, None)

    def added(self, function: Any) -> None:
        """Called on registration; `function` is None for a ``with`` block."""

    def deleted(self, function: Any) -> None:
        """Called on removal; `function` is None for a ``with`` block."""

    def forward_preprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        """Called before the forward step."""

    def forward_postprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        """Called after the forward step."""

    def backward_preprocess(
        self, function: Any, in_data: tuple[Array, ...], out_grad: tuple[Array, ...]
    ) -> None:
        """Called before the backward step."""

    def backward_postprocess(
        self, function: Any, in_data: tuple[Array, ...], out_grad: tuple[Array, ...]
    ) -> None:
        """Called after the backward step."""
