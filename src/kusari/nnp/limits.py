"""The error for files that cannot be used, and the limits that keep a small file from growing."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from dataclasses import dataclass


class NnpError(ValueError):
    """An NNP file's contents are inconsistent, unsupported or beyond a limit."""


@dataclass(frozen=True)
class Limits:
    """The defaults of `NnpLoader`'s arguments of the same names."""

    max_bytes: int = 2**31
    max_text_bytes: int = 2**26
    max_nesting: int = 32
    max_functions: int = 200_000

    def check(self, limit: str, found: int, what: str) -> None:
        if found > getattr(self, limit):
            raise NnpError(
                f"{what} is {found:,}, over the limit of {getattr(self, limit):,}. If you trust "
                f"the file, raise {limit} (on the command line, --{limit.replace('_', '-')})."
            )


def listed(names: Collection[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, list(names)[:most])) + more or "none"


def unknown(kind: str, name: str, known: Collection[str]) -> NnpError:
    """Return the error for a name that is not among `known`."""
    near = difflib.get_close_matches(name, known) if len(known) > 10 else ()
    hint = f"The nearest are {listed(near)}" if near else f"It has {listed(known)}"
    return NnpError(f"The file has no {kind} {name!r}. {hint}.")
