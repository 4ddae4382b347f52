"""Chainer's decorators for static graphs, which are `kusari.compile` under another name."""

from __future__ import annotations

import functools
from typing import Any

from kusari.autograd.hook_table import thread_hooks
from kusari.compiler import compile

__all__ = ["static_code", "static_graph"]


def static_graph(
    *args: Any,
    force_test_define_by_run: bool = False,
    minimize_cache_size: bool = False,
    verbosity_level: int = 0,
    enable_double_backprop: bool = False,
) -> Any:
    """Compile a model's ``forward``, as `kusari.compile` does; with or without parentheses.

    Args:
        *args: The method.
        force_test_define_by_run: Run it eagerly while ``config.train`` is off.
        minimize_cache_size: Has no effect: the cache is always bounded.
        verbosity_level: Has no effect; call ``model.forward.explain()``.
        enable_double_backprop: Has no effect: second derivatives are always there.
    """

    def decorate(method: Any) -> Any:
        compiled = compile(method)
        compiled.only_in_training = force_test_define_by_run
        return compiled

    return decorate(args[0]) if args else decorate


def static_code(*dec_args: Any, func_name: str | None = None) -> Any:
    """Have a function run at every call of a compiled model; with or without parentheses.

    It is for effects, such as printing. If it returns a value, writes into an array or changes the
    model, the whole call runs eagerly.

    Args:
        *dec_args: The function.
        func_name: Has no effect.
    """
    if not dec_args:
        return static_code
    function = dec_args[0]

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        tracer = thread_hooks.tracer
        return tracer.static_code(function, args, kwargs) if tracer else function(*args, **kwargs)

    vars(wrapper)["_is_static_code"] = True
    return wrapper
