"""Lets the members of a family share the text for their arguments and results."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

Documented = TypeVar("Documented")

_PART = re.compile(r"\n\n(?=(?:Args|Call|Returns|Raises|Attributes):\n|>>> )")
_ENTRY = re.compile(r"^    ([\w*, ]+): (.*(?:\n        .*)*)", re.MULTILINE)
_ORDER = ("Call", "Returns", "Attributes", "Raises")


class Docstring(NamedTuple):
    """A docstring in Google's style. ``Call:`` says what a link takes and gives when called."""

    prose: str
    arguments: dict[str, str]
    sections: dict[str, str]
    examples: list[str]


@functools.cache
def parsed(text: str) -> Docstring:
    prose, *parts = _PART.split("\n\n" + inspect.cleandoc(text))
    examples = [part for part in parts if part.startswith(">>>")]
    sections = {part.partition(":")[0]: part for part in parts if part not in examples}
    entries = _ENTRY.findall(sections.pop("Args", ""))
    arguments = {name.strip("* "): text for names, text in entries for name in names.split(",")}
    return Docstring(prose.strip(), arguments, sections, examples)


def arguments_of(target: Any) -> Iterator[str]:
    """Yield the names of the arguments of a function or a class, with their stars."""
    is_class = isinstance(target, type)
    code = getattr(inspect.unwrap(target.__init__ if is_class else target), "__code__", None)
    if code is None:
        return
    names = list(code.co_varnames)
    count = code.co_argcount + code.co_kwonlyargcount
    yield from names[is_class : code.co_argcount]
    if has_rest := bool(code.co_flags & inspect.CO_VARARGS):
        yield f"*{names[count]}"
    yield from names[code.co_argcount : count]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        yield f"**{names[count + has_rest]}"


def shares(*sources: Any) -> Callable[[Documented], Documented]:
    """Complete a docstring from `sources`, which are texts or objects with docstrings.

    An argument, ``Call:`` or ``Returns:`` that it does not describe comes from the first that does.
    """

    def complete(target: Documented) -> Documented:
        if target.__doc__ is None:  # under python -OO
            return target
        own = parsed(target.__doc__)
        described, sections = dict(own.arguments), dict(own.sections)
        for source in sources:
            other = parsed(source if isinstance(source, str) else source.__doc__)
            described = other.arguments | described
            for title in other.sections.keys() & {"Call", "Returns"}:
                sections.setdefault(title, other.sections[title])
        names = (name for name in arguments_of(target) if name.strip("*") in described)
        entries = "".join(f"\n    {name}: {described[name.strip('*')]}" for name in names)
        parts = [own.prose, entries and f"Args:{entries}", *map(sections.get, _ORDER)]
        target.__doc__ = "\n\n".join(filter(None, [*parts, *own.examples]))
        return target

    return complete
