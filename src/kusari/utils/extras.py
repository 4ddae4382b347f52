"""Late imports of optional dependencies."""

from __future__ import annotations

import importlib
import sys
from typing import Any

__all__ = ["MissingExtraError", "require"]

# What the extras leave out on this Python, as pyproject.toml says.
WITHOUT_WHEELS = ("h5py", "onnxruntime") if sys.version_info >= (3, 15) else ()


class MissingExtraError(ImportError, RuntimeError):
    """An optional dependency is absent. Chainer raised either base class for that."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say that `purpose` needs it and which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"Install Kusari's '{extra}' extra: pip install '.[{extra}]' in a clone."
        if module in WITHOUT_WHEELS:
            advice = (
                f"Kusari's '{extra}' extra brings it up to Python 3.14 only, for lack of wheels. "
                f"Try pip install {module}, or use Python 3.14."
            )
        raise MissingExtraError(
            f"{purpose} needs {module}, which could not be imported ({error}). {advice}",
            name=module,
        ) from error
