"""Errors that give Kusari's spelling to those who write PyTorch's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# PyTorch's keyword, the one of ours that it stands for, and what to write.
_KEYWORDS = [
    ("dim", "axis", "axis="),
    ("keepdim", "keepdims", "keepdims="),
    ("lr", "alpha", "alpha="),
    ("betas", "beta1", "beta1= and beta2="),
    ("weight_decay", "lr", "optimizer.add_hook(kusari.optimizer_hooks.WeightDecay(rate))"),
    ("weight_decay", "alpha", "AdamW, or a kusari.optimizer_hooks.WeightDecay hook"),
    ("momentum", "lr", "MomentumSGD for SGD with momentum"),
    ("bias", "nobias", "nobias=, which means the opposite"),
    ("kernel_size", "ksize", "ksize="),
    ("padding", "pad", "pad="),
    ("ceil_mode", "cover_all", "cover_all=, which is true by default"),
    ("ignore_index", "ignore_label", "ignore_label="),
    ("reduction", "reduce", "reduce="),
]


def hinting(function: Function) -> Function:
    """Return `function`, wrapped if need be to answer PyTorch's keywords with its own."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    hints = {theirs: hint for theirs, ours, hint in _KEYWORDS if ours in own and theirs not in own}
    if not hints:
        return function

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for keyword in kwargs:
            if keyword in hints:
                name = function.__qualname__.removesuffix(".__init__").removeprefix("_")
                raise TypeError(
                    f"{name}() got an unexpected keyword argument {keyword!r}. "
                    f"In Kusari, use {hints[keyword]}."
                )
        return function(*args, **kwargs)

    return cast(Function, wrapper)


class Missing:
    """Stands in a class for an attribute that it lacks, so that the error can give advice.

    Unlike ``__getattr__``, it does not slow down the other attributes.
    """

    def __init__(self, name: str, advice: str) -> None:
        self._name, self._advice = name, advice

    def __get__(self, obj: Any, owner: type) -> NoReturn:
        raise AttributeError(
            f"{owner.__name__!r} object has no attribute {self._name!r}. In Kusari, {self._advice}."
        )


def advise(cls: type, **advice: str) -> None:
    """Give the AttributeError for each of these names its advice."""
    for name, text in advice.items():
        setattr(cls, name, Missing(name, text))
