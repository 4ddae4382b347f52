"""Fails if an inner loop of Arm's micro-kernel keeps a vector on the stack.

Usage: spills.py FOLDER_OF_OBJECT_FILES
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

KERNELS = {"products/tile.cpp.o": "multiply_tile"}


def inner_loops(function: str) -> Iterator[str]:
    """Yield the text of each loop that holds no other."""
    lines = {int(m[1], 16): m[2] for m in re.finditer(r"^ +(\w+):\t(.*)", function, re.M)}
    jumps = (
        (re.match(r"(?:b|b\.\w+|[ct]bn?z)\t.*?(\w+) <", text), at) for at, text in lines.items()
    )
    loops = [(int(jump[1], 16), at) for jump, at in jumps if jump and int(jump[1], 16) <= at]
    for first, last in loops:
        if sum(first <= start and end <= last for start, end in loops) == 1:
            yield "\n".join(text for at, text in lines.items() if first <= at <= last)


def main(folder: str) -> int:
    failed = False
    for file, name in KERNELS.items():
        command = ["aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", Path(folder, file)]
        functions = subprocess.check_output(command, text=True).split("\n\n")
        loops = [
            loop
            for function in functions
            if name in function.partition("\n")[0]
            for loop in inner_loops(function)
            if "fmla" in loop
        ]
        spills = sum(len(re.findall(r"\t[qd]\d+,.*\[sp", loop)) for loop in loops)
        print(f"{name}: {len(loops)} inner loops, {spills} spills")
        failed |= spills > 0 or not loops
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
