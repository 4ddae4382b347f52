"""Writes down one run of a model as a graph with fixed shapes."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import kusari.graph.rules  # noqa: F401
from kusari.autograd import FunctionAdapter, FunctionHook, FunctionNode, Variable, as_array
from kusari.autograd.hook_table import thread_hooks
from kusari.backend import is_array
from kusari.functions.forgetting import Forget
from kusari.graph.builder import RULES, Builder, Rule
from kusari.graph.state import Snapshot
from kusari.graph.structure import CaptureError, Foreign, Graph, Value
from kusari.graph.trees import Tree, is_operand
from kusari.links.link import Link
from kusari.links.link_hook import ForwardCall, LinkHook
from kusari.utils.array import Array

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_COMPUTING = {"forward", "forward_cpu", "forward_gpu", "kernel", "map", "operation"}


def _rule_for(kind: type) -> Rule | None:
    for base in kind.__mro__:
        if base.__module__.startswith("kusari.functions."):
            return RULES.get(base.__name__)
        if _COMPUTING & vars(base).keys():
            break
    return None


@contextmanager
def suspended() -> Iterator[Recorder | None]:
    """Record nothing in the block, and yield the recorder that was on, if any."""
    recorder, thread_hooks.recorder = thread_hooks.recorder, None
    try:
        yield recorder
    finally:
        thread_hooks.recorder = recorder


def name_value(x: Variable, name: str) -> Variable:
    """Return `x`. A graph that is being captured calls this result `name`."""
    if thread_hooks.recorder is not None:
        value = thread_hooks.recorder.value(x.array)
        if value.kind == "result":
            value.name = name
    return x


class _Observer(FunctionHook):
    """Sends every `apply` down its observed path, which asks for the recorder."""

    name = "kusari.graph"


class _Newcomers(LinkHook):
    """Finds the links that are called but are not part of the model."""

    name = "kusari.graph"

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def forward_preprocess(self, args: ForwardCall) -> None:
        if id(args.link) not in self.recorder.paths:
            self.recorder.adopt(args.link, f"/{args.link.name or type(args.link).__name__}")


class Recorder(Builder):
    """Knows arrays by identity, so a value stays in the graph through `unchain` and ``.array``."""

    def __init__(self, opaque: Collection[str]) -> None:
        super().__init__()
        self.opaque = opaque
        self.paths: dict[int, str] = {}
        self.snapshots: list[Snapshot] = []
        self.grew = False
        self._known: dict[int, tuple[Any, Value]] = {}
        self._roots: Counter[str] = Counter()

    def adopt(self, root: Link, prefix: str) -> None:
        self._roots[prefix] += 1
        prefix += f"_{self._roots[prefix] - 1}" if self._roots[prefix] > 1 else ""
        for path, link in root.namedlinks():
            if id(link) in self.paths:
                continue
            path = (prefix + path).rstrip("/")
            self.paths[id(link)] = path or "/"
            self.snapshots.append(Snapshot(link))
            for name in sorted(link._params) + sorted(link._persistent):
                held = getattr(link, name)
                array = as_array(held)
                if is_array(array) and self._find(array) is None:
                    value = Value(f"{path}/{name}", array.shape, array.dtype, "buffer", array)
                    if name in link._params:
                        value.kind, value.parameter = "parameter", held
                    self._note(array, value)

    def _note(self, array: Array, value: Value) -> None:
        self._known[id(array)] = weakref.ref(array), value

    def _find(self, array: Array) -> Value | None:
        reference, value = self._known.get(id(array), (None, None))
        return value if reference is not None and reference() is array else None

    def value(self, array: Array) -> Value:
        value = self._find(array)
        if value is None:
            self._note(array, value := self.constant(array))
        return value

    def _locate(self, name: str) -> None:
        """Find the running link on the stack, since hooks miss those that define ``__call__``."""
        frame: Any = sys._getframe(2)
        self.path, self.line, self.origin = "/", "", (name, self.origin[1] + 1)
        while frame.f_code is not Recorder.run.__code__:
            code = frame.f_code
            if not self.line and not code.co_filename.startswith(_PACKAGE):
                self.line = f"{os.path.basename(code.co_filename)}:{frame.f_lineno}"
            if self.path == "/" and code.co_varnames[:1] == ("self",):
                self.path = self.paths.get(id(frame.f_locals.get("self")), "/")
            if self.line and self.path != "/":
                break
            frame = frame.f_back

    def _own(self, y: Any) -> Array:
        """Return `y` as an array object that stands for nothing else."""
        return np.asarray(y) if isinstance(y, np.generic) else y if y is None else y.view()

    def _lower(self, results: Sequence[Array], convert: Callable[[], Any]) -> bool:
        self.shapes = [y.shape for y in results]
        values = convert()
        if values is None:
            return False
        for y, value in zip(results, [values] if type(values) is Value else values, strict=True):
            if value.shape != y.shape:
                raise CaptureError(
                    f"A function in link {self.path} ({self.line}) gave the shape {y.shape}, but "
                    f"its form in the graph gives {value.shape}. Wrap it with as_funcnode."
                )
            self._note(y, self.cast(value, y.dtype))
        return True

    def forward(
        self, node: FunctionNode, arrays: tuple[Array, ...], originals: Sequence[Array]
    ) -> Any:
        """Run a node's forward step, and write it down.

        A user's node gets C-ordered copies as `arrays`; the graph knows only the `originals`.
        """
        if isinstance(node, Forget):  # what it applies is written down in its place
            return node.forward(arrays)
        function: Any = node.function if isinstance(node, FunctionAdapter) else node
        before = copy.copy(function)
        with suspended():
            results = node.forward(arrays)
        if not isinstance(results, tuple) or not all(
            y is None or is_array(y) or isinstance(y, np.generic) for y in results
        ):
            return results  # `apply` explains what is wrong
        results = tuple(map(self._own, results))
        name, self.before = type(function).__name__, before
        self._locate(name)
        count = getattr(node, "_n_arguments", len(arrays))
        inputs = [self.value(x) for x in originals[:count] if x is not None]
        convert = None if name in self.opaque else _rule_for(type(function))
        if convert is None or not self._lower(results, lambda: convert(self, function, *inputs)):
            self._custom(name, before, [x is None for x in arrays[:count]], inputs, results)
        return results

    def _custom(self, name: str, before: Any, gaps: Any, inputs: list[Value], results: Any) -> None:
        def run(*xs: Variable) -> list[Variable]:
            given = iter(xs)
            operands = [Variable(None) if gap else next(given) for gap in gaps]
            fresh = copy.copy(before)
            if hasattr(fresh, "_call_again"):
                ys = fresh._call_again(operands)
            else:
                ys = fresh.apply(operands) if isinstance(fresh, FunctionNode) else fresh(*operands)
            return [y for y in ([ys] if is_operand(ys) else ys) if y.array is not None]

        attrs = {key: held for key, held in vars(before).items() if not key.startswith("_")}
        arrays = [y for y in results if y is not None]
        node = self.append("custom", inputs, [Value("", y.shape, y.dtype) for y in arrays])
        node.attrs, node.foreign = attrs, Foreign(name, before, run)
        for y, value in zip(arrays, node.outputs, strict=True):
            self._note(y, value)

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run a function that is `recorded_whole`, and write it down by its own rule."""
        with suspended():
            out = function(*args, **kwargs)
        results: list[Any] = []
        Tree(out, results)
        for y in results:
            if isinstance(y, Variable) and self._find(y.array) is not None:
                y.array = y.array.view()
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments.values()
        arguments = [self.value(as_array(x)) if is_operand(x) else x for x in given]
        self._locate(function.__name__.strip("_"))
        convert = functools.partial(RULES[function.__name__], self, *arguments)
        return (
            out if self._lower(list(map(as_array, results)), convert) else function(*args, **kwargs)
        )

    def run(
        self, model: Any, call: Callable[[list[Variable]], Any], arrays: Sequence[Array]
    ) -> tuple[Graph, list[Array]]:
        """Return the graph of ``call(variables)`` and its results. `model` is left as it was."""
        owner = getattr(model, "__self__", model)
        if isinstance(owner, Link):
            self.adopt(owner, "")
        arrays = [x.copy() for x in arrays]
        inputs = [Value("", x.shape, x.dtype, "input") for x in arrays]
        for x, value in zip(arrays, inputs, strict=True):
            self._note(x, value)
        try:
            with _Observer(), _Newcomers(self), suspended():
                thread_hooks.recorder = self
                out = call([Variable(x, requires_grad=x.dtype.kind == "f") for x in arrays])
            results: list[Any] = []
            tree = Tree(out, results)
            copies = [as_array(y).copy() for y in results]
        finally:
            self.grew = any([snapshot.restore() for snapshot in self.snapshots])  # noqa: C419
        if not results or any(other is not None for other in tree.others):
            found = [type(other).__name__ for other in tree.others] or "nothing"
            raise CaptureError(
                f"A model must return Variables, alone or in tuples, lists and dicts, not {found}."
            )
        self.path, self.line, self.origin = "/", "", ("Identity", self.origin[1] + 1)
        outputs: dict[Value, None] = {}
        for y in results:
            value = self.value(as_array(y))
            outputs[
                self("identity", value) if value.kind != "result" or value in outputs else value
            ] = None
        return Graph(inputs, list(outputs), self._needed(outputs), pack=tree), copies

    def _needed(self, outputs: Collection[Value]) -> list[Any]:
        wanted, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]
