"""Makes one test class for each set of parameters."""

from __future__ import annotations

import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

Parameters = dict[str, Any]


@dataclass
class Variants:
    """Stands in a decorated class's place, so that only its variants are collected."""

    classes: list[type]


def classes_of(target: type | Variants) -> list[type]:
    return target.classes if isinstance(target, Variants) else [target]


def replace_by_variants(
    target: type | Variants, variants: Callable[[type], Iterable[tuple[str, dict[str, Any]]]]
) -> Variants:
    """Put in the module of each class a subclass for each suffix and its attributes."""
    made = []
    for base in classes_of(target):
        namespace = vars(sys.modules[base.__module__])
        if isinstance(target, Variants):
            del namespace[base.__name__]
        for suffix, attributes in variants(base):
            name = f"{base.__name__}_{suffix}"
            namespace[name] = type(name, (base,), {**attributes, "__module__": base.__module__})
            made.append(namespace[name])
    return Variants(made)


def _short(value: Any) -> str:
    # No addresses: parallel test runners need every process to find the same names.
    text = re.sub(r" at 0x\w+|\s*\n\s*", "", getattr(value, "__name__", None) or repr(value))
    return text if len(text) <= 60 else f"{text[:57]}..."


def parameterize(*params: Parameters) -> Callable[[Any], Variants]:
    """Run a test class once for each dict, whose items become its attributes. It stacks."""

    def variants(base: type) -> Iterable[tuple[str, Parameters]]:
        for number, given in enumerate(params):
            (param,) = product({names: [values] for names, values in given.items()})
            label = ", ".join(f"{name}={_short(param[name])}" for name in sorted(param))
            yield (
                f"param_{number}_{{{label}}}",
                {
                    name: staticmethod(value) if inspect.isfunction(value) else value
                    for name, value in param.items()
                },
            )

    return lambda target: replace_by_variants(target, variants)


def product_dict(*parameters: Iterable[Parameters]) -> list[Parameters]:
    """Merge one dict from each list, in every way."""
    return [
        {name: value for part in parts for name, value in part.items()}
        for parts in itertools.product(*parameters)
    ]


def product(parameter: dict[str, Iterable[Any]] | list[list[Parameters]]) -> list[Parameters]:
    """List every combination of the values given for each name, or for several as in "a,b".

    >>> product({"b": [1, 2], "a": [0]})
    [{'a': 0, 'b': 1}, {'a': 0, 'b': 2}]
    """
    if isinstance(parameter, dict):
        return product_dict(*(from_pytest_parameterize(k, parameter[k]) for k in sorted(parameter)))
    if not all(isinstance(part, list) for part in parameter):
        raise TypeError("product takes a dict of lists, or a list of lists of dicts.")
    return product_dict(*parameter)


def from_pytest_parameterize(names: str, values: Iterable[Any]) -> list[Parameters]:
    """Turn pytest's form, ``"a,b", [(1, 2)]``, into dicts."""
    keys = [name.strip() for name in names.split(",")]
    return [dict(zip(keys, row if len(keys) > 1 else [row], strict=True)) for row in values]


def parameterize_pytest(names: str, values: Sequence[Any]) -> Callable[[Any], Variants]:
    """Like `parameterize`, with the arguments of ``pytest.mark.parametrize``."""
    return parameterize(*from_pytest_parameterize(names, values))
