"""Check that each name in a table of Chainer's API resolves, and takes Chainer's arguments.

    kusari run conformance/api_table.py TABLE.tsv

The table's columns are name, kind, projects (how many use it), signature and members.
"""

import contextlib
import csv
import importlib
import inspect
import re
import sys
import unittest

# Members and arguments that serve only ChainerX, iDeep, cuDNN, layouts and static graphs.
LEFT_OUT = re.compile(
    "chainerx|chx_array|fallback|ideep|layout|impl_selector|^(_|static_|backward_gpu|broadcast_to)"
)


def resolve(name):
    top, *rest = name.split(".")
    value = importlib.import_module(top)
    for part in rest:
        value = getattr(value, part)
    return value


def is_stand_in(value):
    return type(value).__name__ == "_Absent"


def argument_names(signature):
    """List the names in a signature's text, without those of ``*args`` and ``**kwargs``."""
    flat = signature[1:-1]
    while (shorter := re.sub(r"\([^()]*\)|\[[^][]*\]|<[^<>]*>|'[^']*'", "", flat)) != flat:
        flat = shorter
    return re.findall(r"(?:^|, )(\w+)", flat)


def faults(row):
    try:
        value = resolve(row["name"])
    except (AttributeError, ImportError) as error:
        return [f"does not resolve ({error})"]
    if is_stand_in(value):
        return []
    wanted = argument_names(row["signature"] or "()")
    # A member named like an argument is set on instances, where it cannot be seen from here.
    members = {*(row["members"] or "").split()} - {*wanted, *dir(unittest.TestCase)}
    missing = {member for member in members if not hasattr(value, member)}
    with contextlib.suppress(TypeError, ValueError):  # it has no signature
        ours = inspect.signature(value).parameters
        if not any(p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in ours.values()):
            missing |= {*wanted} - {*ours}
    return [f"lacks {name}" for name in sorted(missing) if not LEFT_OUT.search(name)]


def main(path):
    with open(path, encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    wrong = {row["name"]: found for row in rows if (found := faults(row))}
    for name, found in wrong.items():
        print(f"{name}: {'; '.join(found)}")
    absent = [r["name"] for r in rows if r["name"] not in wrong and is_stand_in(resolve(r["name"]))]
    print(f"Stand-ins that explain their absence: {', '.join(absent)}")
    print(f"{len(rows) - len(wrong)} of {len(rows)} names are in order")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
