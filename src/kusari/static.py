"""Chainer's decorators for static graphs. Kusari simply runs the function."""

from __future__ import annotations

from typing import Any

__all__ = ["static_code", "static_graph"]


def static_graph(
    *args: Any,
    force_test_define_by_run: bool = False,
    minimize_cache_size: bool = False,
    verbosity_level: int = 0,
    enable_double_backprop: bool = False,
) -> Any:
    """Leave a model's ``forward`` as it is; for use with or without parentheses."""
    return args[0] if args else static_graph


def static_code(*dec_args: Any, func_name: str | None = None) -> Any:
    """Leave a function as it is; for use with or without parentheses."""
    return dec_args[0] if dec_args else static_code
