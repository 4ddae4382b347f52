"""What stands for an array during a trace, so that no use of its contents goes unseen."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.autograd import Variable

if TYPE_CHECKING:
    from kusari.compiler.tracing import Tracer
    from kusari.graph import Value

_HARMLESS = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "device"}
# The shapes of their results do not depend on the contents.
_METHODS = {
    *("astype", "copy", "flatten", "ravel", "reshape", "squeeze", "swapaxes", "transpose"),
    *("all", "any", "argmax", "argmin", "argsort", "clip", "cumsum", "dot", "round", "take"),
    *("max", "mean", "min", "std", "sum", "var"),
}
_FUNCTIONS = {
    *(getattr(np, name) for name in _METHODS - {"astype", "flatten"}),
    *(np.atleast_2d, np.broadcast_to, np.concatenate, np.expand_dims, np.flip, np.moveaxis),
    *(np.nan_to_num, np.pad, np.stack, np.take_along_axis, np.tile, np.tril, np.triu),
}
_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_READS = "bool int float complex index contains setitem divmod repr str format copy reduce_ex"
_OF_THE_SHAPE = {np.empty_like, np.zeros_like, np.ones_like, np.shape, np.ndim, np.size}


class Watched:
    """Passes for the array `plain`. NumPy's work on it is recorded, and any other read of it ends
    the trace. It is no subclass of ndarray, which ``numpy.asarray`` would see through."""

    __slots__ = ("__weakref__", "plain", "tracer", "value")
    __hash__ = None  # type: ignore[assignment]
    __class__ = property(lambda self: np.ndarray)

    def __init__(self, plain: Any, value: Value, tracer: Tracer) -> None:
        self.plain, self.value, self.tracer = plain, value, tracer

    def _read(self, how: str) -> Any:
        self.tracer.give_up(f"Python reads the contents of an array ({how})")
        return self.plain

    def __getattr__(self, name: str) -> Any:
        if name in _HARMLESS or not hasattr(self.plain, name):
            return getattr(self.plain, name)
        if name == "T":
            return self.transpose()
        if name in _METHODS:
            method = getattr(np.ndarray, name)
            return lambda *args, **kwargs: self.tracer.numpy(method, (self, *args), kwargs)
        return getattr(self._read(name), name)

    def __len__(self) -> int:
        return len(self.plain)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if any(type(part) is Watched and part.dtype == bool for part in parts):
            self._read("to select by a mask")
        return self.tracer.numpy(operator.getitem, (self, index), {})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._read("as numpy.asarray does"), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "at":
            self._read(f"{ufunc.__name__}.at")
        return self.tracer.numpy(
            ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _OF_THE_SHAPE:
            return function(*unwatched(args), **unwatched(kwargs))
        if function not in _FUNCTIONS and not (function is np.where and len(args) == 3):
            self._read(f"numpy.{function.__name__}")
        return self.tracer.numpy(function, args, kwargs)


def _recorded(function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Watched, *others: Any) -> Any:
        if others and isinstance(others[0], Variable):
            return NotImplemented
        return self.tracer.numpy(function, (*others, self) if reflected else (self, *others), {})

    return method


def _reading(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._read(name.strip("_")), name)(*unwatched(args))


for _name in _BINARY.split():
    _function = getattr(operator, f"__{_name}__")
    setattr(Watched, f"__{_name}__", _recorded(_function))
    setattr(Watched, f"__r{_name}__", _recorded(_function, reflected=True))
    setattr(Watched, f"__i{_name}__", _reading(f"__i{_name}__"))
for _name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"]:
    setattr(Watched, f"__{_name}__", _recorded(getattr(operator, _name)))
for _name in _READS.split():
    setattr(Watched, f"__{_name}__", _reading(f"__{_name}__"))


def mapped(tree: Any, visit: Callable[[Any], Any]) -> Any:
    """Apply `visit` to the leaves of tuples, lists and dicts. What it leaves alone stays itself."""
    if isinstance(tree, tuple | list):
        parts = [mapped(part, visit) for part in tree]
        if all(map(operator.is_, parts, tree)):
            return tree
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    if isinstance(tree, dict):
        values = [mapped(part, visit) for part in tree.values()]
        if all(map(operator.is_, values, tree.values())):
            return tree
        twin = tree.copy()
        twin.update(zip(tree, values, strict=True))
        return twin
    return visit(tree)


def unwatched(tree: Any) -> Any:
    return mapped(tree, lambda item: item.plain if type(item) is Watched else item)


def replace_within(tree: Any, visit: Callable[[Any], Any], depth: int = 16) -> Any:
    """Like `mapped`, but lists and dicts are changed in place, as others may hold them too."""
    if depth < 0:
        return tree
    if isinstance(tree, list | dict):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            if (new := replace_within(tree[key], visit, depth - 1)) is not tree[key]:
                tree[key] = new
        return tree
    if isinstance(tree, tuple):
        parts = [replace_within(part, visit, depth - 1) for part in tree]
        if all(map(operator.is_, parts, tree)):
            return tree
        return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)
    return visit(tree)


class Template:
    """A tree with gaps where it held leaves. Called with as many items, it is filled anew."""

    def __init__(self, tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool]) -> None:
        def take(item: Any) -> Any:
            if not is_leaf(item):
                return item
            leaves.append(item)
            return Template

        self.tree = mapped(tree, take)

    def __call__(self, items: Iterator[Any]) -> Any:
        return _filled(self.tree, items)


def _filled(tree: Any, items: Iterator[Any]) -> Any:
    if tree is Template:
        return next(items)
    if isinstance(tree, tuple | list):
        parts = [_filled(part, items) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    if isinstance(tree, dict):
        twin = tree.copy()
        twin.update({key: _filled(part, items) for key, part in tree.items()})
        return twin
    return tree
