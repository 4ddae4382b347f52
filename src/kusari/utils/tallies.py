"""Totals by name, and the text tables that show them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

TIME_UNITS = {"sec": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
BYTE_UNITS = {
    name: 1024.0**i for i, name in reversed(list(enumerate(["B", "KB", "MB", "GB", "TB"])))
}


def text_table(rows: Sequence[Sequence[str]], n_left: int = 0) -> str:
    """Align the first `n_left` columns to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (
        [
            cell.ljust(widths[i]) if i < n_left else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ]
        for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def totals(history: Iterable[tuple[Any, ...]], *fields: str) -> dict[str, dict[str, Any]]:
    """Add up records ``(name, *values)`` by name, and count them as "occurrence"."""
    result: dict[str, dict[str, Any]] = {}
    for name, *values in history:
        total = result.setdefault(name, dict.fromkeys([*fields, "occurrence"], 0))
        for field, value in zip(fields, values, strict=False):
            total[field] += value
        total["occurrence"] += 1
    return result


def print_totals(
    summary: dict[str, dict[str, Any]],
    headings: Sequence[str],
    units: dict[str, float],
    unit: str,
    file: TextIO | None,
) -> None:
    """Print `totals` in `unit`: a key of `units`, "auto", or "auto_foreach" (each its own)."""
    if unit not in (choices := [*units, "auto", "auto_foreach"]):
        raise ValueError(f"unit must be one of {choices}, not {unit!r}.")
    records = {name: list(total.values()) for name, total in summary.items()}
    largest = max((value for values in records.values() for value in values[:-1]), default=0)

    def text(value: float) -> str:
        guide = largest if unit == "auto" else value
        fitting = next((name for name, size in units.items() if guide >= size), [*units][-1])
        name = unit if unit in units else fitting
        return f"{value / units[name]:.2f}{name}"

    rows = [[name, *map(text, values[:-1]), str(values[-1])] for name, values in records.items()]
    print(text_table([[*headings, "Occurrence"], *rows]), file=file or sys.stdout, flush=True)


class Timings:
    """The records of a timer hook.

    Attributes:
        call_history: A pair of name and seconds for each call.
    """

    _heading: str

    def __init__(self) -> None:
        self.call_history: list[tuple[str, float]] = []
        self._total_time = 0.0

    def total_time(self) -> float:
        """Return the seconds spent, counting nested calls once."""
        return self._total_time

    def summary(self) -> dict[str, dict[str, Any]]:
        """Return "elapsed_time" and "occurrence" for each name."""
        return totals(self.call_history, "elapsed_time")

    def print_report(self, unit: str = "auto", file: TextIO | None = None) -> None:
        """Print `summary` in "sec", "ms", "us", "ns", "auto" or "auto_foreach"."""
        print_totals(self.summary(), [self._heading, "ElapsedTime"], TIME_UNITS, unit, file)
