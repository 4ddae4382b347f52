"""Every public name says what it does. Functions, links, optimizers and extensions say more."""

import importlib
import inspect
from pathlib import Path

import pytest

import kusari
from kusari.utils.docstrings import arguments_of, parsed, shares

COMPLETE = """
    functions links optimizers optimizer_hooks training.extensions training.triggers initializers
    models ctc saliency distributed distributed.functions distributed.links distributed.extensions
""".split()  # noqa: SIM905


def members(module_name):
    module = importlib.import_module(module_name)
    found = {name: getattr(module, name) for name in module.__all__}
    return {n: x for n, x in found.items() if inspect.isclass(x) or inspect.isfunction(x)}


def gaps(member):
    doc = parsed(member.__doc__ or "")
    # ``**retired`` only answers the arguments that Chainer dropped.
    names = [name.strip("*") for name in arguments_of(member) if not name.startswith("**")]
    yield from (name for name in names if name not in doc.arguments)
    yield from (
        f"stale {name}"
        for name in doc.arguments.keys() - {name.strip("*") for name in arguments_of(member)}
    )
    if inspect.isfunction(member):
        if "Returns" not in doc.sections:
            yield "Returns"
    elif issubclass(member, kusari.Link) and "Call" not in doc.sections:
        yield "Call"


@pytest.mark.parametrize("package", COMPLETE)
def test_arguments_and_results_are_described(package):
    found = {name: list(gaps(x)) for name, x in members(f"kusari.{package}").items()}
    assert {name: missing for name, missing in found.items() if missing} == {}


def test_every_public_name_has_a_docstring():
    listing = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8")
    modules = (entry.split()[0] for entry in listing.split("\n\n"))
    bare = [f"{m}.{name}" for m in modules for name, x in members(m).items() if not x.__doc__]
    assert bare == []


def test_a_member_of_a_family_takes_what_it_lacks():
    @shares("Args:\n    x, z: Theirs.\n    y: Theirs.\n\nReturns:\n    Theirs.")
    def member(x, *y):
        """Own.

        Args:
            *y: Own, on
                two lines.

        >>> 1
        1
        """

    assert member.__doc__ == (
        "Own.\n\nArgs:\n    x: Theirs.\n    *y: Own, on\n        two lines.\n\n"
        "Returns:\n    Theirs.\n\n>>> 1\n1"
    )
