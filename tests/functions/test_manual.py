import re
from pathlib import Path

import numpy as np

import kusari


def test_the_examples_on_the_functions_page_run():
    page = (Path(__file__).parents[2] / "docs" / "functions.md").read_text("utf-8")
    names = {"np": np, "kusari": kusari, "F": kusari.functions, "L": kusari.links}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert [names[name].shape for name in ("y", "z", "penalty")] == [(2, 1, 64), (5, 8, 3), (8,)]
