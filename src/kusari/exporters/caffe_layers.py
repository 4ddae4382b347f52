"""Spells each operation of a graph as layers of Caffe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kusari.autograd import as_variable
from kusari.graph.replay import compute, to_host
from kusari.graph.structure import WHOLE, Graph, Node, Value, unique_names
from kusari.links.caffe.computing import windows
from kusari.links.caffe.reading import blob_of
from kusari.links.caffe.schema import message
from kusari.utils.array import Array

_LABELS = {"Add": "_ + _", "Sub": "_ - _", "Mul": "_ * _"}


class _NoLayerError(Exception):
    """Caffe has no layer for the node in this form."""


def _need(condition: Any) -> None:
    if not condition:
        raise _NoLayerError


def _names(graph: Graph) -> Iterator[str]:
    """Name each node as Chainer does: the function, its depth, and a count among its like."""
    depths: dict[Value, int] = {}
    steps: dict[tuple[str, int], tuple[str, int]] = {}
    counts: Counter[str] = Counter()
    last = {node.origin: node for node in graph.nodes}
    for node in graph.nodes:
        if node.origin not in steps:
            depth, kind = max((depths.get(x, 0) for x in node.inputs), default=0), node.origin[0]
            stem = f"{_LABELS.get(kind, kind or node.op)}-{depth}"
            counts[stem] += 1
            steps[node.origin] = f"{stem}-{counts[stem]}", depth
        name, depth = steps[node.origin]
        depths.update(dict.fromkeys(node.outputs, depth + 1))
        yield name if last[node.origin] is node else f"{name}_{node.op}"


class Writer:
    """Builds the ``NetParameter`` of a graph whose shapes are fixed.

    Attributes:
        blobs: The name of the blob for each input and result.
        refused: The nodes that Caffe cannot express.
    """

    def __init__(self, graph: Graph, name: str) -> None:
        self.net, self.refused = message("NetParameter", name=name), list[Node]()
        self.blobs: dict[Value, str] = {}
        self._arrays = {x: to_host(x.live) for x in graph.stored}
        self._unique, self._name = unique_names(), "data"
        for x in graph.inputs:
            self.blobs[x] = self.layer("Input", [], input_param={"shape": [{"dim": x.shape}]})
        for node, name in zip(graph.nodes, _names(graph), strict=True):
            self._name = name
            try:
                self._write(node, node.outputs[0] in graph.outputs)
            except _NoLayerError:
                self.refused.append(node)
                self.blobs.update(dict.fromkeys(node.outputs, name))

    def _write(self, node: Node, is_output: bool) -> None:
        if all(x in self._arrays for x in node.inputs) and not is_output:
            xs = [as_variable(self._arrays[x]) for x in node.inputs]
            ys = map(to_host, compute(node, xs, node.attrs))
            self._arrays.update(zip(node.outputs, ys, strict=True))
            return
        _need(node.op in _WRITERS and node.outputs[0].dtype.kind == "f")
        self.shape = node.outputs[0].shape
        self.blobs[node.outputs[0]] = _WRITERS[node.op](self, *node.inputs, **node.attrs)

    def is_stored(self, x: Value) -> bool:
        return x in self._arrays

    def array(self, x: Value) -> Array:
        _need(x in self._arrays)
        return self._arrays[x]

    def layer(
        self, kind: str, xs: Sequence[Any], weights: Any = (), suffix: str = "", **options: Any
    ) -> str:
        """Add a layer on Values or blobs, and return the name that it shares with its output."""
        _need(not any(x in self._arrays for x in xs))
        name = self._unique(self._name + suffix)
        bottoms = [self.blobs.get(x, x) for x in xs]
        added = self.net.layer.add(name=name, type=kind, bottom=bottoms, top=[name], **options)
        added.blobs.extend(blob_of(self.array(x) if isinstance(x, Value) else x) for x in weights)
        return name

    def cut(self, x: Any, axis: int, start: int, stop: int, length: int, suffix: str = "") -> str:
        """Keep a part of an axis. Silence stops the other parts from being outputs."""
        points = [start] * (start > 0) + [stop] * (stop < length)
        options = {"axis": axis, "slice_point": points}
        name = self.layer("Slice", [x], suffix=suffix, slice_param=options)
        tops = [self._unique(f"{name}_rest") for _ in points]
        self.net.layer[-1].top[:] = [*tops[: start > 0], name, *tops[start > 0 :]]
        self.net.layer.add(name=self._unique(f"{name}_silence"), type="Silence", bottom=tops)
        return name


def _window(**settings: Sequence[int]) -> dict[str, Any]:
    return {
        f"{name}_{side}": n
        for name, pair in settings.items()
        for side, n in zip("hw", pair, strict=True)
    }


def _convolution(kind: str) -> Callable[..., str]:
    def write(w: Writer, x: Value, W: Value, *b: Value, **attrs: Any) -> str:
        _need(not any(attrs.get("output_padding", ())))
        stride, pad, dilate = attrs["stride"], attrs["pad"], attrs["dilate"]
        if x.ndim == 4:
            options = _window(kernel=W.shape[2:], stride=stride, pad=pad)
        else:
            options = {"kernel_size": W.shape[2:], "stride": stride, "pad": pad}
        options.update(num_output=w.shape[1], bias_term=bool(b), group=attrs["groups"])
        options["dilation"] = dilate if max(dilate) > 1 else ()
        return w.layer(kind, [x], [W, *b], convolution_param=options)

    return write


def _pooling(method: str) -> Callable[..., str]:
    def write(w: Writer, x: Value, ksize: Any, stride: Any, pad: Any, **attrs: Any) -> str:
        _need(x.ndim == 4 and (attrs.get("count_pad", True) or not any(pad)))
        axes = list(zip(x.shape[2:], ksize, stride, pad, strict=True))
        counts = [windows(*axis, any(pad)) for axis in axes]
        _need(all(p < k for _, k, _, p in axes) and min(np.subtract(counts, w.shape[2:])) >= 0)
        # Caffe rounds up. Only its last version can round down, so the surplus is cut off.
        surplus = [i for i in (2, 3) if counts[i - 2] > w.shape[i]]
        options = {"pool": method, **_window(kernel=ksize, stride=stride, pad=pad)}
        y = w.layer("Pooling", [x], suffix="_whole" * bool(surplus), pooling_param=options)
        for i in surplus:
            y = w.cut(y, i, 0, w.shape[i], counts[i - 2], "_rows" * (i != surplus[-1]))
        return y

    return write


def _global_pooling(method: str) -> Callable[..., str]:
    def write(w: Writer, x: Value, axes: Any, keepdims: bool) -> str:
        _need(x.ndim == 4 and axes == (2, 3))
        options = {"pool": method, "global_pooling": True}
        y = w.layer("Pooling", [x], suffix="_pool" * (not keepdims), pooling_param=options)
        return y if keepdims else _reshape(w, y)

    return write


def _reshape(w: Writer, x: Any, **_: Any) -> str:
    _need(w.shape)
    return w.layer("Reshape", [x], reshape_param={"shape": {"dim": (-1, *w.shape[1:])}})


def _slice(w: Writer, x: Value, slices: Any) -> str:
    parts = [(i, range(x.shape[i])[slice(*part)]) for i, part in enumerate(slices) if part != WHOLE]
    parts = [(i, part) for i, part in parts if part != range(x.shape[i])]
    _need(all(part and part.step == 1 for _, part in parts))
    y: Any = x
    for i, part in parts:
        y = w.cut(y, i, part.start, part.stop, x.shape[i], "_part" * (i != parts[-1][0]))
    return y if parts else w.layer("Split", [x])


def _batch_norm(
    w: Writer, x: Value, gamma: Value, beta: Value, *statistics: Any, eps: float
) -> str:
    options = {"use_global_stats": True, "eps": eps}
    y = w.layer("BatchNorm", [x], [*statistics, np.ones(1)], "_bn", batch_norm_param=options)
    return w.layer("Scale", [y], [gamma, beta], scale_param={"axis": 1, "bias_term": True})


def _lrn(w: Writer, x: Value, n: int, k: float, alpha: float, beta: float) -> str:
    size = n // 2 * 2 + 1
    options = {"local_size": size, "k": k, "alpha": alpha * size, "beta": beta}
    return w.layer("LRN", [x], lrn_param=options)


def _prelu(w: Writer, x: Value, slopes: Value) -> str:
    _need(slopes.ndim < 2)
    options = {"channel_shared": not slopes.ndim}
    return w.layer("PReLU", [x], [w.array(slopes).ravel()], prelu_param=options)


def _affine(w: Writer, x: Value, array: Array, is_product: bool) -> str:
    """Multiply or add a number, or an array that spans neighbouring axes."""
    _need(x.shape == w.shape)
    array = array.reshape((1,) * (x.ndim - array.ndim) + array.shape)
    for axis in range(x.ndim):  # undo any broadcasting
        if (array == (first := array.take([0], axis))).all() and (axis != 1 or array.size == 1):
            array = first
    if array.size == 1:
        options = {"scale" if is_product else "shift": array.item()}
        return w.layer("Power", [x], power_param=options)
    spanned = np.flatnonzero(np.array(array.shape) > 1)
    start, stop = spanned[0], spanned[-1] + 1
    array = np.broadcast_to(array.reshape(array.shape[start:stop]), x.shape[start:stop])
    kind = "Scale" if is_product else "Bias"
    place: Any = {f"{kind.lower()}_param": {"axis": start, "num_axes": stop - start}}
    return w.layer(kind, [x], [array], **place)


def _arithmetic(op: str) -> Callable[..., str]:
    def write(w: Writer, a: Value, b: Value) -> str:
        if w.is_stored(a) and op in ("add", "mul"):
            a, b = b, a
        if w.is_stored(a) and op == "sub" and not a.ndim:
            return w.layer("Power", [b], power_param={"scale": -1, "shift": w.array(a).item()})
        if w.is_stored(b) and op != "maximum":
            array = w.array(b)
            array = -array if op == "sub" else 1 / array if op == "div" else array
            return _affine(w, a, array, op in ("mul", "div"))
        _need(a.shape == b.shape and op != "div")
        options: dict[str, Any] = {"operation": {"mul": "PROD", "maximum": "MAX"}.get(op, "SUM")}
        options["coeff"] = [1, -1] if op == "sub" else []
        return w.layer("Eltwise", [a, b], eltwise_param=options)

    return write


def _pow(w: Writer, x: Value, exponent: Value) -> str:
    _need(not exponent.ndim)
    return w.layer("Power", [x], power_param={"power": w.array(exponent).item()})


def _plain(kind: str, field: str = "", **sources: str) -> Callable[..., str]:
    """Return a writer that gives each option the attribute that `sources` names."""

    def write(w: Writer, *xs: Value, **attrs: Any) -> str:
        options = {option: attrs[name] for option, name in sources.items()}
        fields: Any = {f"{field}_param": options} if field else {}
        return w.layer(kind, xs, **fields)

    return write


_WRITERS: dict[str, Callable[..., str]] = {
    "absolute": _plain("AbsVal"),
    "avg_pool": _pooling("AVE"),
    "batch_norm": _batch_norm,
    "concat": _plain("Concat", "concat", axis="axis"),
    "conv": _convolution("Convolution"),
    "deconv": _convolution("Deconvolution"),
    "elu": _plain("ELU", "elu", alpha="alpha"),
    "exp": _plain("Exp"),
    "identity": _plain("Split"),
    "leaky_relu": _plain("ReLU", "relu", negative_slope="slope"),
    "linear": lambda w, x, W, *b: w.layer(
        "InnerProduct",
        [x],
        [W, *b],
        inner_product_param={"num_output": W.shape[0], "bias_term": bool(b)},
    ),
    "log": _plain("Log"),
    "lrn": _lrn,
    "max": _global_pooling("MAX"),
    "max_pool": _pooling("MAX"),
    "mean": _global_pooling("AVE"),
    "pow": _pow,
    "prelu": _prelu,
    "relu": _plain("ReLU"),
    "reshape": _reshape,
    "sigmoid": _plain("Sigmoid"),
    "slice": _slice,
    "softmax": _plain("Softmax", "softmax", axis="axis"),
    "softplus": _plain("BNLL"),
    "tanh": _plain("TanH"),
    **{op: _arithmetic(op) for op in ("add", "sub", "mul", "div", "maximum")},
}
OPERATIONS = frozenset(_WRITERS)
