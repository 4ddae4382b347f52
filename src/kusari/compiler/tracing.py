"""Runs a call for real, and writes down all that it does to arrays.

Every array that the call can reach, and every result, is `Watched`, and every Variable guarded. At
the first thing that cannot be replayed, all is put back, and the call goes on as in eager mode.
"""

from __future__ import annotations

import copy
import dis
import functools
import inspect
import itertools
import operator
import random
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kusari.autograd import FunctionNode, Variable, as_variable, peek, seam
from kusari.autograd.hook_table import thread_hooks
from kusari.autograd.variable_node import VariableNode
from kusari.compiler.description import Unreplayable, is_operand, is_value
from kusari.compiler.watched import Template, Watched, mapped, unwatched
from kusari.compiler.weights import note_a_change
from kusari.configuration import config, using_config
from kusari.functions.array.indexing import GetItem
from kusari.functions.array.shapes import Identity
from kusari.functions.evaluation.scores import ClassificationSummary
from kusari.functions.forgetting import Forget
from kusari.graph import Node, Value
from kusari.graph.declarations import is_declared
from kusari.graph.replay import compute
from kusari.utils.location import running_links, users_frame

_REPLAYABLE = tuple(
    f"kusari.{name}." for name in ("functions", "links", "ctc", "nnp", "onnx", "graph.operations")
)
_OF_THE_SHAPE = {"shape", "dtype", "ndim", "size"}


@dataclass(eq=False)
class Call:
    """One application of a node, a function or a NumPy operation.

    Attributes:
        run: Does it again, to Variables, and returns Variables.
        form: Adds it to a graph, given a builder and the inputs; or returns None.
        settings: What the traced code had changed in the configuration.
        held: How many of the last inputs are attributes of a node, which may write into them.
        is_pure: It draws no noise and does nothing besides.
        orders: How each output lay in memory: its axes, from the slowest.
    """

    name: str
    run: Callable[..., Sequence[Any]]
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    form: Callable[..., Any] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    held: int = 0
    is_pure: bool = True
    orders: list[tuple[int, ...]] = field(default_factory=list)
    path: str = ""
    details: Any = None  # whatever else tells it from another call of that name

    def __call__(self, xs: Sequence[Variable]) -> Sequence[Any]:
        return under(self.settings, self.run, *xs)


def under(settings: dict[str, Any], work: Callable[..., Any], *args: Any) -> Any:
    """Return ``work(*args)`` with these settings of the configuration."""
    if not settings:
        return work(*args)
    first, *others = settings.items()
    with using_config(*first):
        return under(dict(others), work, *args)


def memory_order(array: Any) -> tuple[int, ...]:
    if array.flags.c_contiguous or 0 in array.strides:
        return tuple(range(array.ndim))
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def state_of(generator: Any) -> Any:
    """Return something comparable that changes when `generator` draws."""
    if isinstance(generator, random.SystemRandom):
        return object()
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        state = generator.get_state(legacy=False)
    else:
        state = generator.bit_generator.state
    return mapped(state, lambda part: part.tobytes() if type(part) is np.ndarray else part)


def is_traced(item: Any) -> bool:
    return type(item) is Watched or is_operand(item)


def _asks_for_the_shape(frame: Any) -> bool:
    """Tell whether the code that is reading ``x.array`` goes on with ``.shape`` or the like."""
    return frame.f_lasti in _shape_reads(frame.f_code)


@functools.lru_cache(maxsize=256)
def _shape_reads(code: Any) -> frozenset[int]:
    steps = list(dis.get_instructions(code))
    return frozenset(
        offset
        for step, following in itertools.pairwise(steps)
        if step.opname == following.opname == "LOAD_ATTR" and following.argval in _OF_THE_SHAPE
        for offset in range(step.offset, following.offset)
    )


class Tracer(seam.Guard):
    """Attributes:
    calls: In the order in which they were made.
    nodes: The `VariableNode` of each Value that a Variable stood for.
    refusal: Why it gave up, if it did.
    outside: Weak references to the constants, by which those that live on can be told.
    undo: What takes back the moves of running statistics.
    """

    def __init__(self, paths: dict[int, str]) -> None:
        self.calls: list[Call] = []
        self.nodes: dict[Value, VariableNode] = {}
        self.refusal, self.is_active, self.is_busy = "", False, False
        self.outside: list[weakref.ref[Any]] = []
        self.undo: list[Callable[[], None]] = []
        self.leaves_used: set[VariableNode] = set()
        self.on_end: list[Callable[[], None]] = []
        self._paths, self._thread = paths, threading.get_ident()
        self._values: dict[VariableNode, Value] = {}
        self._guards: dict[VariableNode, Any] = {}
        self._cells: list[tuple[weakref.ref[Variable], list[Any] | None]] = []
        self._settings, self._stream = dict(vars(config)), state_of(np.random)

    # Beginning and ending

    def watch(self, x: Any, value: Value, is_result: bool = False) -> Any:
        """Return what stands for the array or Variable `x` from now on."""
        if not isinstance(x, Variable):
            return Watched(x, value, self)
        node = self.nodes[value] = x._node
        self._values[node], self._guards[node] = value, node._guard
        # Shallow copies share the cell, but each has a place of its own in the graph.
        self._cells.append((weakref.ref(x), None if is_result else x._data))
        x._data, node._guard = [Watched(x._data[0], value, self)], self
        return x

    def variables(self) -> list[Variable]:
        return [x for reference, _ in self._cells if (x := reference()) is not None]

    def begin(self) -> None:
        self.is_active, thread_hooks.tracer = True, self

    def close(self) -> None:
        """End it for good. Until then it still unwraps what is left of the stand-ins for nodes."""
        self.end()
        thread_hooks.tracer = None

    def end(self) -> None:
        """Put back all that was exchanged."""
        self.is_active = False
        for reference, cell in self._cells:
            if (x := reference()) is not None:
                now = x._data[0]
                if type(now) is not Watched:
                    self.refusal = self.refusal or "it gives a Variable another array"
                    (cell or [None])[0] = now
                x._data[0] = unwatched(now)
                x._data = cell or x._data
        for node, guard in self._guards.items():
            if node._guard is self:
                node._guard = guard
        self._cells, self._guards = [], {}
        note_a_change()  # a seal has heard nothing meanwhile
        while self.on_end:
            self.on_end.pop()()

    def give_up(self, reason: str) -> None:
        if not self.is_active:
            return
        if threading.get_ident() != self._thread:
            self.refusal = self.refusal or "another thread used the model meanwhile"
            return
        frame, _ = users_frame()
        line = f", at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
        self.refusal = self.refusal or reason + line
        self.end()

    def on_read(self, node: VariableNode, array: Any) -> Any:
        reader = sys._getframe(2)
        if threading.get_ident() == self._thread and _asks_for_the_shape(reader):
            return array
        self.give_up("it reads the array of a Variable")
        if node._guard is self:  # in another thread
            return unwatched(array)
        return seam.shown(node, unwatched(array))

    def _is_recording(self) -> bool:
        if self.is_busy or threading.get_ident() != self._thread:
            self.give_up("a function holds an array in a way that cannot be followed")
        elif thread_hooks.functions or thread_hooks.links or thread_hooks.recorder or config.debug:
            self.give_up("it switches a hook or debug mode on")
        elif self.refusal:
            self.end()
        return self.is_active and not self.refusal

    # Recording

    def value_of(self, x: Any) -> Value:
        """Return what an operand stands for, and whether gradients reach that through it."""
        array = peek(x)
        if type(array) is Watched:
            if array.tracer is not self:
                raise Unreplayable("it uses an array that an earlier call kept")
            if array.value.name:
                raise Unreplayable(f"it uses {array.value.name}")
            if isinstance(x, Variable) and self._values.get(x._node) is array.value:
                return array.value
            return self._without_gradient(array.value)
        if type(array) is not np.ndarray:
            raise Unreplayable(f"an operand is a {type(array).__name__}, not a NumPy array")
        if isinstance(x, Variable) and (type(x) is not Variable or x.creator_node is not None):
            raise Unreplayable(f"it uses {x.summary()}, which was found in no link or variable")
        self.outside.append(weakref.ref(array.base if type(array.base) is np.ndarray else array))
        return Value("", array.shape, array.dtype, "constant", array.copy())

    def _without_gradient(self, x: Value) -> Value:
        if x not in self.nodes:
            return x
        y = Value("", x.shape, x.dtype)
        self.calls.append(stop(x, y))
        return y

    def _bare(self, x: Any) -> Any:
        """Return an operand as eager mode would see it."""
        if not isinstance(x, Variable) or type(x._data[0]) is not Watched:
            return unwatched(x)
        if x._node._guard is self:
            x._node._guard = self._guards[x._node]
        return x._node.holding(x._data[0].plain)

    def _record(self, call: Call, operands: list[Any], perform: Callable[..., Any]) -> list[Any]:
        """Return ``perform(*operands)``, a list of Variables or arrays, which are then watched."""
        try:
            call.inputs = list(map(self.value_of, operands))
        except Unreplayable as reason:
            self.give_up(str(reason))
        if self.is_active and state_of(np.random) != self._stream:
            self.give_up("it draws from numpy.random outside Kusari's functions")
        guarded = [x._node for x in operands if isinstance(x, Variable) and x._node._guard is self]
        bare = list(map(self._bare, operands))
        if not self.is_active:
            return list(self._unwatched(lambda: perform(*bare)))
        if config.enable_backprop:
            self.leaves_used.update(x._node for x in operands if isinstance(x, Variable))
        self.is_busy, thread_hooks.tracer = True, None
        try:
            results = list(perform(*bare))
        except BaseException as error:
            self.give_up(f"{call.name} raised {type(error).__name__}")
            raise
        finally:
            self.is_busy, thread_hooks.tracer = False, self
        if not self.is_active:
            return results
        for node in guarded:
            if node._guard is not self:
                self._guards[node], node._guard = node._guard, self
        if not all(type(peek(y)) is np.ndarray for y in results):
            self.give_up(f"Python reads the contents of an array ({call.name})")
            return results
        before, self._stream = self._stream, state_of(np.random)
        call.is_pure &= before == self._stream
        old = self._settings
        call.settings = {k: v for k, v in vars(config).items() if k not in old or old[k] is not v}
        call.path = self._paths.get(id(next(running_links(), None)), "")
        call.outputs = [Value("", y.shape, y.dtype) for y in results]
        call.orders = [memory_order(peek(y)) for y in results]
        self.calls.append(call)
        for i, y in enumerate(results):
            if isinstance(y, Variable) and (y._node in self._values or any(y is x for x in bare)):
                results[i] = self._passed_on(y)
            self.watch(results[i], call.outputs[i], True) if isinstance(y, Variable) else None
        pairs = zip(results, call.outputs, strict=True)
        return [y if isinstance(y, Variable) else self.watch(y, value) for y, value in pairs]

    def _passed_on(self, y: Variable) -> Variable:
        """Return a Variable of its own for one that a function has handed back as it was."""
        bare = y._node.holding(unwatched(peek(y)))
        return self._unwatched(lambda: Identity().apply((bare,))[0])

    def apply(self, node: FunctionNode, inputs: Any) -> tuple[Variable, ...]:
        """Take the place of `FunctionNode.apply`."""
        inputs, kind = list(inputs), type(node._as_creator())
        if not kind.__module__.startswith(_REPLAYABLE) or node._local_function_hooks:
            self.give_up(f"it applies {kind.__name__}, which is no built-in function")
        elif kind in (Forget, ClassificationSummary) or (kind is GetItem and _has_mask(node)):
            self.give_up(f"{kind.__name__} cannot be replayed")
        held: list[Any] = []
        attributes = Template(dict(vars(node)) if self.is_active else {}, held, is_traced)
        vars(node).update(unwatched(vars(node)))
        for name in "running_mean", "running_var":
            if type(statistic := vars(node).get(name)) is np.ndarray:
                self.undo.append(functools.partial(np.copyto, statistic, statistic.copy()))
        if not self._is_recording():
            bare = list(map(self._bare, inputs))
            return self._unwatched(lambda: FunctionNode.apply(node, bare))
        count, arrays_only = len(inputs), [not isinstance(x, Variable) for x in held]

        def run(*xs: Variable) -> Sequence[Variable]:
            fresh = object.__new__(kind)
            others = (
                peek(x) if bare else x for x, bare in zip(xs[count:], arrays_only, strict=True)
            )
            vars(fresh).update(attributes(others) if arrays_only else attributes.tree)
            return fresh.apply(xs[:count])

        call = Call(kind.__name__, run, [], held=len(held), details=attributes.tree)
        before = copy.copy(node)
        results = self._record(
            call, [*inputs, *held], lambda *xs: FunctionNode.apply(node, xs[:count])
        )
        if self.is_active:
            if is_declared(kind, True):
                call.form = _node_form(copy.copy(node), before, list(map(peek, unwatched(held))))
            self._mark_by_products(node, vars(before))
        return tuple(results)

    def _mark_by_products(self, node: FunctionNode, before: dict[str, Any]) -> None:
        """Have it noticed if an array that a node has left in a public attribute is used."""
        attributes = vars(node)
        if hasattr(type(node), "mask") and getattr(node, "return_mask", False):
            self.give_up("it uses the mask of a dropout")
        for name, item in list(attributes.items()) if self.is_active else ():
            if type(item) is np.ndarray and name[0] != "_" and before.get(name) is not item:
                value = Value(f"{type(node).__name__}.{name}", item.shape, item.dtype)
                attributes[name] = self.watch(item, value)
                self.on_end.append(functools.partial(attributes.__setitem__, name, item))

    def _function(self, call: Call, function: Any, args: Any, kwargs: Any) -> Any:
        """Record a function of a tree of operands, which returns one of results."""
        operands: list[Any] = []
        arguments = Template((args, kwargs), operands, is_traced)
        arrays_only = [not isinstance(x, Variable) for x in operands]
        made: list[Template] = []

        def perform(*xs: Any) -> list[Any]:
            args, kwargs = arguments(iter(xs))
            results: list[Any] = []
            out = function(*args, **kwargs)
            made[:] = [Template(out, results, lambda y: y is not None)]
            return results

        def run(*xs: Variable) -> list[Variable]:
            given = (peek(x) if bare else x for x, bare in zip(xs, arrays_only, strict=True))
            return list(map(as_variable, perform(*given)))

        call.run, call.details = run, arguments.tree
        if not self._is_recording():
            bare = list(map(self._bare, operands))
            results = self._unwatched(lambda: perform(*bare))
        else:
            results = self._record(call, operands, perform)
        return made[0](iter(results))

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run a function that is `recorded_whole`."""
        call = Call(function.__name__.strip("_"), function, [])
        if hasattr(function, "to_graph"):
            arguments = Template((args, kwargs), [], is_traced)
            call.form = functools.partial(_function_form, function, arguments, bool(config.train))
        return self._function(call, function, args, kwargs)

    def operation(self, node: Node, xs: Sequence[Variable], attrs: dict[str, Any]) -> Any:
        """Run a node of a graph that has been loaded."""
        if not any(type(peek(x)) is Watched for x in xs) and not node.effect:
            # What comes of constants and lengths alone must be a constant, without a history.
            learns = config.enable_backprop and any(x.requires_grad for x in xs)
            with using_config("enable_backprop", learns):
                return self._unwatched(lambda: compute(node, xs, attrs))
        call = Call(node.kind, compute, [])
        if not node.foreign:
            call.form = lambda g, *inputs: g(node.op, *inputs, **attrs)
        if node.effect == "statistics":
            call.held = 2
        return self._function(call, lambda *xs: tuple(compute(node, xs, attrs)), xs, {})

    def _unwatched(self, work: Callable[[], Any]) -> Any:
        outer, thread_hooks.tracer = thread_hooks.tracer, None
        try:
            return work()
        finally:
            thread_hooks.tracer = outer

    def numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run one of NumPy's functions on watched arrays."""
        if kwargs.get("out") is not None or (
            isinstance(function, np.ufunc) and len(args) > function.nin
        ):
            self.give_up("it writes into an array")
        if not self.is_active or threading.get_ident() != self._thread:
            self.give_up("")
            return function(*unwatched(args), **unwatched(kwargs))
        if function is np.ndarray.astype and kwargs == {"copy": False} and args[0].dtype == args[1]:
            return args[0]
        call = Call(f"numpy's {function.__name__}", function, [])
        if function is operator.getitem and is_value(args[1]):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            call.form = lambda g, x: g.index(x, index, g.shapes[0])
        elif function is np.ndarray.reshape and not kwargs:
            call.form = lambda g, x: g.reshape(x, g.shapes[0])
        return self._function(call, function, args, kwargs)

    def static_code(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run a function that must run at every call, for its effects."""

        def checked(*args: Any, **kwargs: Any) -> None:
            arrays: list[Any] = []
            Template((args, kwargs), arrays, is_operand)
            before = [peek(x).tobytes() for x in arrays] if self.is_active else None
            returned[:] = [function(*args, **kwargs)]
            if returned[0] is not None:
                self.give_up(f"{function.__name__} returns a value")
            elif before and before != [peek(x).tobytes() for x in arrays]:
                self.give_up(f"{function.__name__} writes into an array")

        returned: list[Any] = []
        self._function(Call(function.__name__, function, [], is_pure=False), checked, args, kwargs)
        return returned.pop()

    def has_drawn(self) -> bool:
        return bool(state_of(np.random) != self._stream)


def stop(x: Value, y: Value) -> Call:
    """Return a call that gives `x` without its gradient."""

    def run(x: Variable) -> list[Variable]:
        return [Variable(peek(x), requires_grad=False)]

    return Call("stop", run, [x], [y], orders=[tuple(range(x.ndim))])


def _has_mask(node: Any) -> bool:
    return any(type(part) is Watched and part.dtype == bool for part in node.slices)


def _node_form(node: Any, before: Any, held: list[Any]) -> Callable[..., Any]:
    def form(g: Any, *inputs: Value) -> Any:
        count = len(inputs) - len(held)
        g.before, g.held = before, dict(zip(map(id, held), inputs[count:], strict=True))
        return node.to_graph(g, *inputs[:count])

    return form


def _function_form(function: Any, arguments: Template, train: bool, g: Any, *inputs: Value) -> Any:
    args, kwargs = arguments(iter(inputs))
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    with using_config("train", train):
        return function.to_graph(g, *bound.arguments.values())
