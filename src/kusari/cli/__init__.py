"""The ``kusari`` command. Each subcommand is a module with ``main(argv) -> int``."""

from __future__ import annotations

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

import kusari

__all__ = ["main"]

COMMANDS = {
    "run": "run a Chainer program unchanged",
    "demo": "train a small network on handwritten digits",
    "convert": "convert a model file to another format",
    "inspect": "show or draw what a model file holds",
    "doctor": "show the versions, kernels, devices and extras",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's code page on Windows lacks most letters
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="kusari", description=kusari.__doc__)
    parser.add_argument("--version", action="version", version=f"kusari {kusari.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1] or ["--help"]).command
    status: int = importlib.import_module(f"{__name__}.{command}").main(argv[1:])
    return status
