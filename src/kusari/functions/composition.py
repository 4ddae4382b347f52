"""Small pieces that operations are put together from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

Grads: TypeAlias = Sequence[Any]


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Return the index that applies `index` to the non-negative `axis` alone."""
    return (*(slice(None),) * axis, index, ...)
