"""What the commands that read model files share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from dataclasses import asdict

from kusari.nnp.limits import Limits


def add_limits(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits on NNP files")
    for name, default in asdict(Limits()).items():
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, type=int, default=default, metavar="N", help=f"default {default}")


def limits_of(args: argparse.Namespace) -> Limits:
    return Limits(**{name: getattr(args, name) for name in asdict(Limits())})


def printable(text: str) -> str:
    """Spell out the characters that a terminal or a drawing would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def reporting_errors(command: str, work: Callable[[], None]) -> int:
    """Return the exit status of `work`. A bad file gives one line, not a traceback."""
    try:
        work()
    except (ValueError, OSError, ImportError) as error:
        print(f"kusari {command}: {printable(' '.join(str(error).split()))}", file=sys.stderr)
        return 1
    return 0
