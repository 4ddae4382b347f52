"""Show the versions, kernels, threads, devices and extras of this installation."""

from __future__ import annotations

import argparse

from kusari.runtime_info import print_runtime_info


def main(argv: list[str]) -> int:
    argparse.ArgumentParser(prog="kusari doctor", description=__doc__).parse_args(argv)
    print_runtime_info()
    return 0
