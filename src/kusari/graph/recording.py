"""Writes down one run of a model as a graph with fixed shapes."""

from __future__ import annotations

import copy
import inspect
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kusari.autograd import FunctionAdapter, FunctionHook, FunctionNode, Variable, peek, seam
from kusari.autograd.hook_table import thread_hooks
from kusari.backend import is_array
from kusari.functions.array.shapes import Identity
from kusari.functions.forgetting import Forget
from kusari.graph import passes
from kusari.graph.builder import Builder
from kusari.graph.declarations import foreign, is_declared
from kusari.graph.replay import compute
from kusari.graph.schema import OPERATIONS
from kusari.graph.structure import CaptureError, Graph, Node, Value
from kusari.graph.trees import Tree, is_operand
from kusari.graph.whereabouts import Whereabouts
from kusari.links.link import Link
from kusari.links.watching import watch
from kusari.utils.array import Array


@contextmanager
def suspended() -> Iterator[None]:
    """Record nothing in the block."""
    recorder, thread_hooks.recorder = thread_hooks.recorder, None
    try:
        yield
    finally:
        thread_hooks.recorder = recorder


def name_value(x: Variable, name: str) -> Variable:
    """Return `x`. A graph that is being captured calls this result `name`."""
    if thread_hooks.recorder is not None:
        value = thread_hooks.recorder.value(peek(x))
        if value.kind == "result":
            value.name = name
    return x


class _Observer(FunctionHook):
    """Sends every `apply` down its observed path, which asks for the recorder."""

    name = "kusari.graph"


class Recorder(Builder):
    """Knows arrays by identity, so a value stays in the graph through `unchain` and ``.array``.

    Attributes:
        opaque: Names of node classes to keep as ``custom`` nodes.
        with_gradients: Also keep the subclasses that have only a derivative of their own.
        shapes: Of the results of the step that is being written down.
        before: A copy of that step's node, made before it ran.
    """

    def __init__(self, opaque: Collection[str] = (), with_gradients: bool = False) -> None:
        super().__init__()
        self.opaque, self.with_gradients, self.whereabouts = opaque, with_gradients, Whereabouts()
        self.shapes: list[tuple[int, ...]] = []
        self.before: Any = None
        self._known: dict[int, tuple[Any, Value]] = {}

    def _note(self, array: Array, value: Value) -> Value:
        self._known[id(array)] = weakref.ref(array), value
        return value

    def _find(self, array: Array) -> Value | None:
        reference, value = self._known.get(id(array), (None, None))
        return value if reference is not None and reference() is array else None

    def _follow(self, old: Array, new: Array) -> None:
        if (value := self._find(old)) is not None:
            self._note(new, value)

    def value(self, array: Array) -> Value:
        return self._find(array) or self._note(array, self.constant(array))

    def _bind_weights(self, link: Link) -> None:
        for name, path in self.whereabouts.weights(link):
            held = getattr(link, name)
            if (value := self.value(peek(held))).kind == "constant":
                value.name, value.kind, value.owner = path, "buffer", (link, name)
                if name in link._params:
                    value.kind, value.parameter = "parameter", held

    def like(self, op: str, node: Any, inputs: Sequence[Value]) -> Any:
        """Add `op`, with the attributes that `node` has under the same names."""
        names = OPERATIONS[op].attributes if op in OPERATIONS else ()
        return self(op, *inputs, **{name: getattr(node, name) for name in names})

    def _begin(self, name: str, results: Sequence[Array]) -> None:
        self.path, self.line = self.whereabouts.here(Recorder.run.__code__)
        self.origin = name, self.origin[1] + 1
        self.shapes = [y.shape for y in results]

    def _finish(self, results: Sequence[Array], values: Any) -> None:
        for y, value in zip(results, [values] if type(values) is Value else values, strict=True):
            if value.shape != y.shape:
                raise CaptureError(
                    f"A function in link {self.path} ({self.line}) gave the shape {y.shape}, but "
                    f"its form in the graph gives {value.shape}. Wrap it with as_funcnode."
                )
            self._note(y, self.cast(value, y.dtype))

    def forward(
        self, node: FunctionNode, arrays: tuple[Array, ...], originals: Sequence[Array]
    ) -> Any:
        """Run a node's forward step, and write it down.

        A user's node gets C-ordered copies as `arrays`; the graph knows only the `originals`.
        """
        if isinstance(node, Forget):  # what it applies is written down in its place
            return node.forward(arrays)
        function: Any = node.function if isinstance(node, FunctionAdapter) else node
        name, self.before = type(function).__name__, copy.copy(function)
        with suspended():
            results = node.forward(arrays)
        if not isinstance(results, tuple) or not all(
            y is None or is_array(y) or isinstance(y, np.generic) for y in results
        ):
            return results  # `apply` explains what is wrong
        results = tuple(map(_afresh, results))
        made = [y for y in results if y is not None]
        self._begin(name, made)
        given = originals[: getattr(node, "_n_arguments", len(arrays))]
        inputs = [self.value(x) for x in given if x is not None]
        is_known = name not in self.opaque and is_declared(type(function), self.with_gradients)
        values = function.to_graph(self, *inputs) if is_known else None
        if values is None:
            values = [Value("", y.shape, y.dtype) for y in made]
            attrs = {key: held for key, held in vars(self.before).items() if key[0] != "_"}
            custom = self.append("custom", inputs, values, attrs)
            custom.foreign = foreign(self.before, [x is None for x in given])
        self._finish(made, values)
        return results

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run a function that is `recorded_whole`, and write it down in its `graph_form`."""
        with suspended():
            out = function(*args, **kwargs)
        results: list[Any] = []
        Tree(out, results)
        for y in results:
            if isinstance(y, Variable) and self._find(peek(y)) is not None:
                y.array = _afresh(y.array)
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = [self.value(peek(x)) if is_operand(x) else x for x in bound.arguments.values()]
        self._begin(function.__name__.strip("_"), results)
        if (values := function.to_graph(self, *arguments)) is None:
            return function(*args, **kwargs)
        self._finish(list(map(peek, results)), values)
        return out

    def keeps(self, node: Node) -> bool:
        """Tell whether a node of a graph that the model replays is written down as it is."""
        if node.foreign:
            return bool(node.foreign.is_whole and node.foreign.is_whole(self.with_gradients))
        if any(isinstance(attribute, Graph) for attribute in node.attrs.values()):
            return not self.with_gradients  # one call takes one way through it
        return not self.opaque or node.outputs[0].dtype.kind != "f"

    def replayed(self, node: Node, xs: Sequence[Variable], attrs: dict[str, Any]) -> list[Any]:
        """Apply such a node, and write it down."""
        with suspended():
            ys = [_stand_in(y) if self._find(peek(y)) else y for y in compute(node, xs, attrs)]
        results = list(map(peek, ys))
        self._begin(node.origin[0] or node.kind, results)
        inputs = [self.value(peek(x)) for x in xs]
        outputs = [self._note(y, Value("", y.shape, y.dtype)) for y in results]
        attrs = {"shape": results[0].shape} if node.op == "reshape" else attrs  # without a -1
        self.append(node.op, inputs, outputs, attrs).foreign = node.foreign
        return ys

    def run(self, model: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Graph, Any]:
        """Call `model` once, and return its graph, as yet without names, and its result."""
        self.whereabouts.listeners.append(self._bind_weights)
        if isinstance(owner := getattr(model, "__self__", model), Link):
            self.whereabouts.adopt(owner, "")
        leaves: list[Any] = []
        arguments = Tree((args, kwargs), leaves)
        with suspended():
            leaves = list(map(_stand_in, leaves))
            inputs = [
                self._note(peek(x), Value(key or "", x.shape, x.dtype, "input"))
                for x, key in zip(leaves, arguments.keys, strict=True)
            ]
            args, kwargs = arguments(leaves)
            try:
                seam.followers.append(self._follow)
                with _Observer():
                    thread_hooks.recorder = self
                    out = watch(self.whereabouts, model, *args, **kwargs)
            finally:
                seam.followers.remove(self._follow)
        self.whereabouts.listeners.clear()
        for link in self.whereabouts.links:  # for the weights that a first call creates
            self._bind_weights(link)
        results: list[Any] = []
        tree = Tree(out, results)
        self.path, self.line, self.origin = "/", "", ("Identity", self.origin[1] + 1)
        graph = self.graph(inputs, [self.value(peek(y)) for y in results])
        for y, key in zip(graph.outputs, tree.keys, strict=True):
            y.name = key or y.name
        return replace(graph, pack=tree), out


def _afresh(y: Any) -> Any:
    """Return `y` as an array object that stands for nothing else."""
    return np.asarray(y) if isinstance(y, np.generic) else y if y is None else y.view()


def _stand_in(x: Any) -> Any:
    """Keep an input apart from other uses of its array, and let gradients through."""
    if not isinstance(x, Variable):
        return _afresh(x)
    array = x.array
    twin = Identity().apply((x,))[0] if x.requires_grad else Variable(None, requires_grad=False)
    twin.array = _afresh(array)
    return twin


def trace(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Graph, Any]:
    """Call `model` once, for real, and return the graph of that call and its result.

    Each array or Variable in the arguments, at any depth, is an input. Shapes are exact, nothing
    is pruned, and nothing is checked: what the model computes outside functions is a constant.

    >>> graph, y = trace(L.Linear(3, 2), np.zeros((4, 3), "f"))
    >>> print(graph)
    inputs: Input_0 (4, 3)
    Output_0 (4, 2) = linear(Input_0, /W, /b)
    outputs: Output_0 (4, 2)
    """
    graph, out = Recorder(with_gradients=True).run(model, args, kwargs)
    return passes.named(passes.without_idle_nodes(graph)), out
