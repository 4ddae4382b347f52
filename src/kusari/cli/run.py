"""usage: kusari run SCRIPT [ARGS]
       kusari run -m MODULE [ARGS]

Run Python so that `import chainer` means Kusari, in subprocesses too.
Python's own options, such as -u, -i or -c, may come first.
"""

from __future__ import annotations

import os
import re
import sys

from kusari import compat
from kusari.kernels import native


def _ignores_environment(argv: list[str]) -> bool:
    for word in argv:
        if not word.startswith("-") or word[:2] in ("-c", "-m"):
            return False
        if re.match(r"-[bBdiOPqsSuvx]*[EI]", word):
            return True
    return False


def main(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    if _ignores_environment(argv):
        print("kusari run works through PYTHONPATH, so leave out -E and -I.", file=sys.stderr)
        return 2
    environment = {**os.environ, "PYTHONPATH": compat.python_path()}
    if native.module is None:  # this process has given the warning
        environment["KUSARI_ISA"] = "none"
    command = [sys.executable, *argv]
    if os.name == "nt":  # where exec would return to the shell at once
        import subprocess

        return subprocess.call(command, env=environment)
    os.execve(sys.executable, command, environment)
