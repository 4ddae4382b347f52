"""The warning for statistics that are taken over a single value."""

from __future__ import annotations

from kusari.utils.notices import warn


def warn_of_lone_values(who: str, unit: str, way_out: str) -> None:
    warn(
        f"{who} got only one value per {unit}. That value is its own mean, so the result does not "
        f"depend on the input, and no gradient reaches it. {way_out}"
    )
