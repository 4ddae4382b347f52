"""Warnings to the user, and those about experimental features."""

from __future__ import annotations

import sys
import warnings

from kusari.utils.location import users_frame

__all__ = ["experimental"]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest caller outside Kusari. Python shows a text once for each such line."""
    warnings.warn(message, category, stacklevel=users_frame()[1])


def experimental(api_name: str) -> None:
    """Warn that `api_name` may change, unless ``kusari.disable_experimental_feature_warning``."""
    # Users set the switch on the top-level package, which this layer may not import.
    if not getattr(sys.modules["kusari"], "disable_experimental_feature_warning", False):
        message = f"{api_name} is experimental. The interface can change in the future."
        warnings.warn(message, FutureWarning, stacklevel=2)
