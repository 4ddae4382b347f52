"""Fails if an inner loop of Arm's micro-kernel keeps a vector on the stack.

Usage: spills.py FOLDER_OF_OBJECT_FILES
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

KERNELS = {"products/tile.cpp.o": "multiply_tile", "plans/panels.cpp.o": "multiply_strips"}


def inner_loops(function: str) -> Iterator[str]:
    """Yield the text of each loop that has no other branch than its last."""
    block: dict[int, str] = {}
    for address, text in re.findall(r"^ +(\w+):\t(.*)", function, re.M):
        block[int(address, 16)] = text
        if jump := re.match(r"(?:bl?|b\.\w+|[ct]bn?z)\t.*?(\w+) <", text):
            if (target := int(jump[1], 16)) in block:
                yield "\n".join(text for at, text in block.items() if at >= target)
            block = {}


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
