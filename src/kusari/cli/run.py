"""usage: kusari run [--chainer 1] SCRIPT [ARGS]
       kusari run [--chainer 1] -m MODULE [ARGS]

Run Python so that `import chainer` means Kusari, in subprocesses too.
Python's own options, such as -u, -i or -c, may come first.

  --chainer 1   give the API of Chainer 1.24; the default, 7, serves Chainer 2 to 7
"""

from __future__ import annotations

import os
import re
import signal
import sys

from kusari import compat
from kusari.kernels import native
from kusari.utils.terminal import KEYBOARD_SIGNALS


def _ignores_environment(argv: list[str]) -> bool:
    for word in argv:
        if not word.startswith("-") or word[:2] in ("-c", "-m"):
            return False
        if re.match(r"-[bBdiOPqsSuvx]*[EI]", word):
            return True
    return False


def _chainer_option(argv: list[str]) -> tuple[str, list[str]]:
    """Take ``--chainer N`` from among the options that precede the program."""
    for at, word in enumerate(argv):
        if word == "--chainer":
            return "".join(argv[at + 1 : at + 2]), argv[:at] + argv[at + 2 :]
        if word.startswith("--chainer="):
            return word.partition("=")[2], argv[:at] + argv[at + 1 :]
        is_value = at > 0 and argv[at - 1] in ("-W", "-X")
        if not is_value and (not word.startswith("-") or word[:2] in ("-", "-c", "-m")):
            break
    return "7", argv


def _stand_in_for(command: list[str], environment: dict[str, str]) -> int:
    """Run a child on Windows as if this process had become it."""
    import subprocess

    from kusari.utils.windows import end_with_this_process

    for number in KEYBOARD_SIGNALS:  # the console sends these to the child too, which decides
        signal.signal(number, lambda *_: None)
    with subprocess.Popen(command, env=environment) as child:
        end_with_this_process(child.pid)
        status = child.wait()
    return status - 2**32 if status >= 2**31 else status  # sys.exit takes a 32-bit long


def main(argv: list[str]) -> int:
    version, argv = _chainer_option(argv)
    if not re.fullmatch(r"[1-7](\.\d+)*", version):
        print(f"--chainer takes a version from 1 to 7, not {version!r}.", file=sys.stderr)
        return 2
    if not argv or argv[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    if _ignores_environment(argv):
        print("kusari run works through PYTHONPATH, so leave out -E and -I.", file=sys.stderr)
        return 2
    environment = {**os.environ, "PYTHONPATH": compat.python_path(1 if version[0] == "1" else 7)}
    if native.module is None:  # this process has given the warning
        environment["KUSARI_ISA"] = "none"
    command = [sys.executable, *argv]
    if sys.platform == "win32":  # where exec would return to the shell at once
        return _stand_in_for(command, environment)
    os.execve(sys.executable, command, environment)
