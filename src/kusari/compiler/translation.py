"""From traced calls, through the graph's operations, to jobs. The rest stay calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import Variable, peek
from kusari.compiler import patterns
from kusari.compiler.jobs import FLOAT, Job, Jobs, new, number, size
from kusari.compiler.tracing import Call
from kusari.graph import Node, Value
from kusari.graph.builder import Builder
from kusari.graph.schema import OPERATIONS
from kusari.kernels.windows import Windows

Form = tuple[list[Node], list[Value]]
Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
_WITHOUT_DERIVATIVE: set[str] = set()
_MOST_AXES = 6


class NotNative(Exception):
    """A call has no native form; the argument says why."""


class _FormBuilder(Builder):
    before: Any
    held: dict[int, Value]
    shapes: list[tuple[int, ...]]

    def value(self, array: Any) -> Value:
        if id(array) not in self.held:
            raise NotNative
        return self.held[id(array)]

    def like(self, op: str, node: Any, inputs: Sequence[Value]) -> Any:
        return self(
            op, *inputs, **{name: getattr(node, name) for name in OPERATIONS[op].attributes}
        )

    def concat(self, xs: Sequence[Value], axis: int) -> Any:
        return self("concat", *xs, axis=axis)


def _suits(x: Value) -> bool:
    return x.dtype == FLOAT and x.ndim <= _MOST_AXES and size(x) > 0


def forms_of(calls: list[Call]) -> dict[Call, Form]:
    """Return the graph nodes of the calls that have some. The calls then let go of the tape."""
    forms = {}
    for call in calls:
        form, call.form = call.form, None
        has_mask = call.name.endswith("attention") and call.inputs[-1].dtype == bool
        operands = call.inputs[: len(call.inputs) - has_mask]
        if form is None or not all(map(_suits, operands + call.outputs)):
            continue
        g = _FormBuilder()
        g.shapes, g.held = [y.shape for y in call.outputs], {}
        try:
            results = form(g, *call.inputs)
        except (NotNative, ValueError, TypeError, KeyError):  # such as an operation without a name
            continue
        results = [results] if isinstance(results, Value) else list(results or ())
        made = [*results, *(y for node in g.nodes for y in node.outputs)]
        if not g.nodes and call.name not in ("Identity", "Cast", "Transpose", "Concat", "GetItem"):
            continue  # it is there for its checks, or for its gradient
        if [y.shape for y in results] == g.shapes and all(map(_suits, made)):
            forms[call] = g.nodes, results
    return forms


def _rule(*names: str, derivative: bool = True) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        _WITHOUT_DERIVATIVE.update(() if derivative else names)
        return rule

    return register


def _unary(name: str, formula: str = "", derivative: bool = True) -> None:
    def rule(j: Jobs, node: Node, x: Value, **constants: float) -> Value:
        return j.map(
            formula or name, x, **dict(zip("p", map(float, constants.values()), strict=False))
        )

    _rule(name, derivative=derivative)(rule)


for _name in "sigmoid", "tanh", "silu", "exp", "sqrt", "erf", "leaky_relu":
    _unary(_name)
for _name in "absolute", "elu":
    _unary(_name, derivative=False)
_rule("identity")(lambda j, node, x: x)
_rule("detach")(lambda j, node, x: j.add("stop", [x], x.shape))
_rule("square")(lambda j, node, x: j.map("mul", x, x))
_rule("rsqrt")(lambda j, node, x: j.map("under", j.map("sqrt", x), p=1.0))
_rule("reshape")(lambda j, node, x, shape: patterns.reshaped(j, x, node.outputs[0].shape))
_rule("broadcast")(lambda j, node, x, shape: j.broadcast(x, node.outputs[0].shape))
_rule("transpose")(lambda j, node, x, axes: j.transpose(x, axes))
_rule("concat")(lambda j, node, *xs, axis: j.concat(xs, axis))
_rule("matmul")(lambda j, node, a, b: j.matmul(a, b))
_rule("linear")(lambda j, node, x, W, b=None: j.matmul(x, j.swapped(W), b))


@_rule("cast")
def _cast(j: Jobs, node: Node, x: Value, dtype: Any) -> Value:
    if x.dtype != FLOAT:
        raise NotNative
    return x


@_rule("gelu")
def _gelu(j: Jobs, node: Node, x: Value, approximate: str) -> Value:
    return j.map("gelu" if approximate == "none" else "gelu_tanh", x)


def _below(bound: float) -> float:
    return float(np.nextafter(np.float32(bound), np.float32(-math.inf)))


@_rule("relu")
def _relu(j: Jobs, node: Node, x: Value) -> Value:
    return j.map("clip", x, p=0.0, q=math.inf, passes=(0.0, math.inf))


@_rule("clip")
def _clip(j: Jobs, node: Node, x: Value, low: float | None, high: float | None) -> Value:
    """Gradients pass above the first of `passes`, and up to the second."""
    low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    passes = (low, _below(high)) if node.name == "ClippedReLU" else (_below(low), high)
    return j.map("clip", x, p=low, q=high, passes=passes)


@_rule("hard_sigmoid")
def _hard_sigmoid(j: Jobs, node: Node, x: Value) -> Value:
    return j.map("clip", j.map("affine", x, p=0.2, q=0.5), p=0.0, q=1.0, passes=(0.0, _below(1)))


@_rule("prelu", derivative=False)
def _prelu(j: Jobs, node: Node, x: Value, slopes: Value) -> Value:
    return j.map("prelu", x, j.reshape(slopes, slopes.shape + (1,) * (x.ndim - 1 - slopes.ndim)))


@_rule("add", "sub", "mul", "div")
def _arithmetic(j: Jobs, node: Node, a: Value, b: Value) -> Value:
    left, right, op = number(a), number(b), node.op
    if right is not None:
        forms = {
            "add": (1.0, right),
            "sub": (1.0, -right),
            "mul": (right, -0.0),
            "div": (right, 0.0),
        }
        x, name = a, "over" if op == "div" else "affine"
    elif left is not None:
        forms = {"add": (1.0, left), "sub": (-1.0, left), "mul": (left, -0.0), "div": (left, 0.0)}
        x, name = b, "under" if op == "div" else "affine"
    else:
        return j.map(op, a, b)
    return j.reshape(j.map(name, x, p=forms[op][0], q=forms[op][1]), node.outputs[0].shape)


@_rule("pow")
def _pow(j: Jobs, node: Node, x: Value, exponent: Value) -> Value:
    if (power := number(exponent)) not in (2, 3) or x.shape != node.outputs[0].shape:
        raise NotNative
    square = j.map("mul", x, x)
    return square if power == 2 else j.map("mul", square, x)


@_rule("slice")
def _slice(j: Jobs, node: Node, x: Value, slices: Any) -> Value:
    pairs = zip(x.shape, slices, strict=True)
    return j.slice(x, tuple(range(n)[slice(*part)] for n, part in pairs))


@_rule("pad")
def _pad(j: Jobs, node: Node, x: Value, widths: Any, mode: str, value: float) -> Value:
    if mode != "constant" or any(n < 0 for pair in widths for n in pair):
        raise NotNative
    region = tuple(range(first, first + n) for (first, _), n in zip(widths, x.shape, strict=True))
    return j.add("assemble", [x], node.outputs[0].shape, regions=(region,), fill=float(value))


@_rule("sum", "mean")
def _sum(j: Jobs, node: Node, x: Value, axes: Any, keepdims: bool) -> Value:
    factor = 1 / math.prod(x.shape[axis] for axis in axes) if node.op == "mean" else 1.0
    return j.reshape(j.sum(x, axes, factor), node.outputs[0].shape)


def _windows(x: Value, y: Value, ksize: Any, stride: Any, pad: Any, dilate: Any = None) -> Windows:
    parts = ksize, stride, pad, dilate or (1,) * len(ksize), x.shape[2:], y.shape[2:]
    windows = Windows(*(tuple(map(int, part)) for part in parts))
    if len(ksize) > 3 or max(max(part) for part in windows[:4]) > 1 << 12:
        raise NotNative
    return windows


@_rule("conv", "deconv")
def _conv(j: Jobs, node: Node, x: Value, W: Value, *b: Value, groups: int, **window: Any) -> Value:
    y, transposed = node.outputs[0], node.op == "deconv"
    geometry = W.shape[2:], window["stride"], window["pad"], window["dilate"]
    windows = _windows(*((y, x) if transposed else (x, y)), *geometry)
    if not transposed:
        x, windows = patterns.without_padding(j, x, windows)
    attrs = {"windows": windows, "groups": int(groups), "transposed": transposed}
    return j.add("conv", [x, W], y.shape, dict(zip(["shift"], b, strict=False)), **attrs)


@_rule("avg_pool", "max_pool")
def _pool(j: Jobs, node: Node, x: Value, ksize: Any, stride: Any, pad: Any, **rest: Any) -> Value:
    y, maximum = node.outputs[0], node.op == "max_pool"
    windows = _windows(x, y, ksize, stride, pad)
    if not maximum and windows.ksize == windows.in_size and not any(pad):
        return j.sum(x, range(2, x.ndim), 1 / windows.taps)
    is_plain = maximum or rest["count_pad"] or not any(pad)
    if j.flows or not is_plain or x.ndim != 4 or windows.has_empty or windows.taps > 4096:
        raise NotNative
    return j.add("pool", [x], y.shape, windows=windows, maximum=maximum)


@_rule("batch_norm")
def _fixed_batch_norm(j: Jobs, node: Node, x: Value, *vectors: Value, eps: float) -> Value:
    gamma, beta, mean, var = vectors
    scale = j.map("div", gamma, j.map("sqrt", j.map("affine", var, p=1.0, q=float(eps))))
    shift = j.map("sub", beta, j.map("mul", mean, scale))
    shape = gamma.shape + (1,) * (x.ndim - 2)
    return j.map("add", j.map("mul", x, j.reshape(scale, shape)), j.reshape(shift, shape))


@_rule("batch_standardize", "batch_norm_training")
def _batch_norm(
    j: Jobs, node: Node, x: Value, *vectors: Value, axes: Any, eps: float, decay: float = 0.0
) -> Value:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if (
        len(kept) != 1
        or size(x) == x.shape[kept[0]]
        or any(v.kind != "parameter" for v in vectors[2:])
    ):
        raise NotNative
    named = dict(zip(("running_mean", "running_var"), vectors[2:], strict=False))
    attrs = {"axis": kept[0], "eps": float(eps), "decay": float(decay)}
    outputs = [new(x.shape), new([4 * x.shape[kept[0]]])]
    return j.append(Job("batch_norm", [x, *vectors[:2]], outputs, attrs, named)).outputs[0]


@_rule("softmax", derivative=False)
def _softmax(j: Jobs, node: Node, x: Value, axis: int) -> Value:
    return j.add("softmax", [x], x.shape, axis=axis)


@_rule("layer_norm", derivative=False)
def _layer_norm(j: Jobs, node: Node, x: Value, gamma: Value, beta: Value, eps: float) -> Value:
    if x.shape[-1] == 1:
        raise NotNative
    return j.add("layer_norm", [x, gamma, beta], x.shape, eps=float(eps))


def _to_offsets(allowed: Variable) -> list[Variable]:
    return [Variable(np.where(peek(allowed), FLOAT.type(0), FLOAT.type(-math.inf)))]


def _offsets(j: Jobs, mask: Value) -> Value:
    call = Call("mask", _to_offsets, [], orders=[tuple(range(mask.ndim))])
    covers, j.covers = j.covers, ["mask"]
    offsets = j.add("call", [mask], mask.shape, call=call, flows=False)
    j.covers = covers
    return offsets


@_rule("attention", derivative=False)
def _attention(j: Jobs, node: Node, *xs: Value, causal: bool, scale: float | None) -> Value:
    if causal and xs[0].shape[-2] > xs[1].shape[-2]:
        raise NotNative
    named = {}
    for mask in xs[3:]:
        named["offsets"] = mask if mask.dtype == FLOAT else _offsets(j, mask)
    scale = xs[0].shape[-1] ** -0.5 if scale is None else float(scale)
    return j.add(
        "attention", xs[:3], node.outputs[0].shape, named, causal=bool(causal), scale=scale
    )


def _natively(j: Jobs, call: Call, form: Form, names: dict[Value, Value], flows: bool) -> None:
    nodes, results = form
    if any(n.op not in RULES or (flows and n.op in _WITHOUT_DERIVATIVE) for n in nodes):
        raise NotNative
    if call.settings.keys() - {"train", "enable_backprop"}:
        raise NotNative
    for node in nodes:
        node.name = call.name
        inputs = [names.get(x, x) for x in node.inputs]
        names[node.outputs[0]] = RULES[node.op](j, node, *inputs, **node.attrs)
    names.update({y: names.get(x, x) for y, x in zip(call.outputs, results, strict=True)})


def translated(
    calls: list[Call], forms: dict[Call, Form], wanted: set[Value]
) -> tuple[list[Job], dict[Value, Value]]:
    """Return the jobs, and the value that stands for each output of a call.

    Args:
        wanted: The sources whose gradient will be asked for.
    """
    j, names, flowing = Jobs(), {}, set(wanted)  # type: ignore[var-annotated]
    for call in calls:
        inputs = [names.get(x, x) for x in call.inputs]
        flows = call.name != "stop" and not flowing.isdisjoint(call.inputs)
        flowing.update(y for y in call.outputs if flows and y.dtype.kind == "f")
        j.path, j.covers, j.flows = call.path, [call.name], flows
        if call.name == "stop" and (not wanted or _suits(inputs[0])):
            (x,) = inputs
            names[call.outputs[0]] = j.add("stop", [x], x.shape) if wanted else x
            continue
        try:
            if call not in forms:
                raise NotNative
            _natively(j, call, forms[call], names, flows)
        except NotNative:
            j.covers = [call.name]
            j.append(Job("call", inputs, list(call.outputs), {"call": call, "flows": flows}))
    return j.list, names
