"""Late imports of optional dependencies."""

from __future__ import annotations

import importlib
from typing import Any

__all__ = ["MissingExtraError", "require"]


class MissingExtraError(ImportError, RuntimeError):
    """An optional dependency is absent. Chainer raised either base class for that."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say that `purpose` needs it and which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which could not be imported ({error}). Install Kusari's "
            f"'{extra}' extra: pip install '.[{extra}]' in a clone.",
            name=module,
        ) from error
