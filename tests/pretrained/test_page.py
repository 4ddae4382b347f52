import re
from pathlib import Path


def test_the_loop_for_pytorchs_users_learns():
    page = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text("utf-8")
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    assert float(names["accuracy"]) > 0.9
