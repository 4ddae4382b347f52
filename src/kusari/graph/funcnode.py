"""Makes any Python function one named node."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import FunctionNode, Variable, grad, peek
from kusari.autograd.function_node import Arrays
from kusari.configuration import config
from kusari.functions.array.shapes import Identity
from kusari.graph.recording import suspended
from kusari.graph.trees import Tree

Renames = Iterable[tuple[int | str, str]] | None


def _is_variable(value: Any) -> bool:
    return isinstance(value, Variable)


def _closed_over(results: Sequence[Any], proxies: Sequence[Variable]) -> list[Variable]:
    """Find what else the results depend on that wants a gradient, such as a link's weights."""
    seen, found = {id(x.node) for x in proxies}, []
    pending = [y.node for y in results if isinstance(y, Variable)]
    while pending:
        node = pending.pop()
        if id(node) not in seen and node.requires_grad:
            seen.add(id(node))
            if node.creator_node is not None:
                pending += node.creator_node.inputs
            elif (variable := node.get_variable_or_none()) is not None:
                found.append(variable)
    return found


class _Wrapped(FunctionNode):
    """Stands in the graph for a call that has already happened."""

    _n_arguments: int
    _sources: list[Variable]
    _results: list[Any]
    _call_again: Callable[..., Any]

    def forward(self, inputs: Arrays) -> Arrays:
        return tuple(map(peek, self._results))

    def backward(self, indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Sequence[Any]:
        pairs = [
            (y, gy) for y, gy in zip(self._results, grad_outputs, strict=True) if gy is not None
        ]
        if not all(isinstance(y, Variable) for y, _ in pairs):
            raise RuntimeError(
                f"{self.label} has no gradient, since its function returned an array. Compute the "
                "result with kusari.functions, or unchain it."
            )
        # The inner pass must stop at the arguments, and a second derivative must not.
        proxies = self._sources[: self._n_arguments]
        creators = [x.creator_node for x in proxies]
        for x in proxies:
            x.unchain()
        try:
            return grad(
                [y for y, _ in pairs],
                [self._sources[i] for i in indexes],
                [gy for _, gy in pairs],
                enable_double_backprop=config.enable_backprop,
            )
        finally:
            for x, creator in zip(proxies, creators, strict=True):
                x.node.creator_node = creator


def _attributes(
    name: str, func: Any, args: Any, kwargs: dict[str, Any], renames: dict[Any, str]
) -> dict[str, Any]:
    try:
        parameters = list(inspect.signature(func).parameters.values())
    except ValueError:  # some built-in functions have no signature
        parameters = []
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    keywords = {k: v for k, v in defaults.items() if k not in positional[: len(args)]} | kwargs
    attributes = {}
    key: Any
    alias: Any
    for key, value in *enumerate(args), *keywords.items():
        variables: list[Any] = []
        others = Tree(value, variables, _is_variable).others
        if variables and others:
            raise ValueError(
                f"{name}: the argument {key!r} mixes Variables with other values, such as "
                f"{others[0]!r}. Pass them as separate arguments."
            )
        if variables:
            continue
        if isinstance(key, int):
            alias = positional[key] if key < len(positional) else key
        else:
            alias = positional.index(key) if key in positional else key
        new = (
            renames.get(key) or renames.get(alias) or (f"arg{key}" if isinstance(key, int) else key)
        )
        if hasattr(_Wrapped, new):
            raise ValueError(
                f"{name}: every node has an attribute {new!r} already. "
                f"Give the argument another name: rename_attributes=[({key!r}, ...)]."
            )
        attributes[new] = value
    return attributes


def fake_as_funcnode(
    alt_func: Any = None,
    name: str = "",
    rename_attributes: Renames = None,
    experimental_warning: bool = True,
    *,
    func: Any = None,
) -> Callable[..., Any]:
    """Return a function that does what `func` does, as one node whose class is called `name`.

    Its Variable arguments, also those in nested lists, are the node's inputs. The others, defaults
    included, become its attributes: ``argN`` by position, or the keyword. It may return an array
    or a Variable, or a list, tuple or dict of them. Gradients flow through Variables that it
    returns; for an array, `backward` raises.

    Args:
        alt_func: The function; it may also be given as `func`.
        name: What hooks, drawings and ``external_converters`` know the node by.
        rename_attributes: Pairs of an argument's position or keyword, and its attribute's name.
        experimental_warning: Has no effect.
    """
    func = alt_func if func is None else func
    if not callable(func) or not name:
        raise TypeError(f"fake_as_funcnode takes a function and a name, not {func!r} and {name!r}.")
    kind = type(name, (_Wrapped,), {})
    renames = dict(rename_attributes or ())

    def apply(arguments: Tree, attributes: Any, inputs: list[Variable]) -> tuple[Tree, Any]:
        with suspended():
            proxies = [Identity().apply((x,))[0] for x in inputs]
            args, kwargs = arguments(proxies)
            out = func(*args, **kwargs)
        node = kind()
        node._results = []
        tree = Tree(out, node._results, lambda y: _is_variable(y) or hasattr(y, "dtype"))
        if tree.others or not node._results:
            found = type(tree.others[0] if tree.others else out).__name__
            raise ValueError(
                f"{name} must return an array or a Variable, or a list, tuple or dict of them, "
                f"but gave {found}."
            )
        node._results = [np.asarray(y) if isinstance(y, np.generic) else y for y in node._results]
        closed_over = _closed_over(node._results, proxies) if config.enable_backprop else []
        vars(node).update(attributes)
        node._n_arguments, node._sources = len(inputs), proxies + closed_over
        node._call_again = lambda xs: apply(arguments, attributes, xs)[1]
        return tree, node.apply([*inputs, *closed_over])

    @functools.wraps(func, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        inputs: list[Any] = []
        arguments = Tree((args, kwargs), inputs, _is_variable)
        if not inputs:
            raise ValueError(f"{name} got no Variable, so it would have no input. Pass it one.")
        tree, outputs = apply(arguments, _attributes(name, func, args, kwargs, renames), inputs)
        return tree(outputs)

    return wrapper


def as_funcnode(
    name: str, rename_attributes: Renames = None
) -> Callable[[Any], Callable[..., Any]]:
    """Return a decorator that applies `fake_as_funcnode`.

    >>> @as_funcnode("Cap", rename_attributes=[(1, "limit")])
    ... def cap(x, limit):
    ...     return np.minimum(x.array, limit)
    >>> y = cap(Variable(np.array([1.0, 5.0])), 3)
    >>> y.creator.label, y.creator.limit, y.array.tolist()
    ('Cap', 3, [1.0, 3.0])
    """
    return lambda func: fake_as_funcnode(func, name, rename_attributes)
