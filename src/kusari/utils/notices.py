"""Warnings to the user, and those about experimental features."""

from __future__ import annotations

import sys
import warnings

__all__ = ["experimental"]


def warn(message: str) -> None:
    """Warn at the nearest caller outside Kusari. Python shows a text once for each such line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("kusari."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def experimental(api_name: str) -> None:
    """Warn that `api_name` may change, unless ``kusari.disable_experimental_feature_warning``."""
    # Users set the switch on the top-level package, which this layer may not import.
    if not getattr(sys.modules["kusari"], "disable_experimental_feature_warning", False):
        message = f"{api_name} is experimental. The interface can change in the future."
        warnings.warn(message, FutureWarning, stacklevel=2)
