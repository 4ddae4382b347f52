"""Runs a graph, and compares results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.autograd import Variable, as_variable, peek
from kusari.autograd.hook_table import thread_hooks
from kusari.backend import get_device_from_array
from kusari.backend.devices import CPU
from kusari.graph.lengths import ANY_RANK, resolved
from kusari.graph.schema import OPERATIONS

if TYPE_CHECKING:
    from kusari.graph.structure import Graph, Node, Value


def compute(node: Node, xs: Sequence[Variable], attrs: dict[str, Any]) -> Sequence[Any]:
    """Apply a node, whose `attrs` hold no `Dim`, through Kusari's functions."""
    recorder = thread_hooks.recorder
    if recorder is not None and recorder.keeps(node):
        return list(recorder.replayed(node, xs, attrs))
    is_whole = not node.foreign or (node.foreign.is_whole and node.foreign.is_whole(True))
    tracer = thread_hooks.tracer if is_whole else None
    if tracer and not any(hasattr(attribute, "nodes") for attribute in attrs.values()):  # a body
        return list(tracer.operation(node, xs, attrs))
    out = node.foreign.run(*xs) if node.foreign else OPERATIONS[node.op].compute(*xs, **attrs)
    return out if isinstance(out, tuple | list) else (out,)


class Replay:
    """One run of a graph. Iterating over it yields each node with its results.

    Args:
        weights: Arrays or Parameters to use for stored values.
        apply: Takes the place of `compute`.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Any],
        weights: Mapping[Value, Any] | None = None,
        apply: Callable[..., Sequence[Any]] = compute,
    ) -> None:
        if len(inputs) != len(graph.inputs):
            names = [value.name for value in graph.inputs]
            raise TypeError(f"The graph takes the inputs {names}, but got {len(inputs)}.")
        self._graph, self._apply = graph, apply
        self._held = {value: as_variable(x) for value, x in (weights or {}).items()}
        self._device = get_device_from_array(*map(peek, (*inputs, *self._held.values())))
        self._sizes: dict[str, int] = {}
        self._symbols = defaultdict(list)
        for name, (value, axis) in graph.symbols.items():
            self._symbols[value].append((name, axis))
        for value, x in zip(graph.inputs, map(as_variable, inputs), strict=True):
            self._hold(value, x)
        for value in graph.inputs:
            shape = self._held[value].shape
            fits = len(shape) == value.ndim and shape == self._resolved(value.shape)
            if not fits and value.shape != ANY_RANK:
                wanted = ", ".join(map(str, value.shape))
                raise ValueError(f"The input {value.name} must have shape ({wanted}), not {shape}.")

    def _resolved(self, attribute: Any) -> Any:
        return resolved(attribute, self._sizes) if self._sizes else attribute

    def _hold(self, value: Value, x: Any) -> Variable:
        x = self._held[value] = self._variable(x)
        for name, axis in self._symbols.get(value, ()):
            if axis < 0:
                self._sizes[name] = int(to_host(x).flat[~axis])
            else:
                self._sizes[name] = x.shape[axis] if axis < x.ndim else 0
        return self._held[value]

    def _variable(self, x: Any) -> Variable:
        return x if isinstance(x, Variable) else as_variable(self._device.send(x))

    def _read(self, value: Value) -> Variable:
        return self._held[value] if value in self._held else self._variable(value.live)

    def __iter__(self) -> Iterator[tuple[Node, list[Variable]]]:
        last_use: dict[Value, Node | None] = {
            value: node for node in self._graph.nodes for value in node.inputs + node.outputs
        }
        last_use.update(dict.fromkeys(self._graph.outputs))
        for node in self._graph.nodes:
            attrs = {key: self._resolved(attribute) for key, attribute in node.attrs.items()}
            ys = self._apply(node, list(map(self._read, node.inputs)), attrs)
            results = [self._hold(*pair) for pair in zip(node.outputs, ys, strict=True)]
            for value in node.inputs + node.outputs:
                if last_use[value] is node:
                    self._held.pop(value, None)
            yield node, results

    def outputs(self) -> list[Variable]:
        """Run all the nodes."""
        for _ in self:
            pass
        return list(map(self._read, self._graph.outputs))


def to_host(x: Any) -> np.ndarray[Any, Any]:
    """Return the contents of a Variable or an array as a NumPy array."""
    return np.asarray(CPU.send(peek(x)))


def difference(found: Any, wanted: Any, tolerance: float = 1e-3, floor: float = 1) -> str | None:
    """Describe how two arrays differ, or return None if rounding explains it.

    Floats may differ by `tolerance` times the largest finite magnitude in `wanted` (float16 by 20
    times as much), plus the rounding error of numbers as large as `floor`.
    """
    found, wanted = to_host(found), to_host(wanted)
    if found.shape != wanted.shape or found.dtype != wanted.dtype:
        return f"{found.dtype} {found.shape} in place of {wanted.dtype} {wanted.shape}"
    if wanted.dtype.kind != "f":
        count = np.count_nonzero(found != wanted)
        return f"{count} of {wanted.size} elements differ" if count else None
    scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    rounding = float(np.finfo(wanted.dtype).eps)
    allowed = tolerance * scale * (20 if wanted.dtype == np.float16 else 1) + 4 * rounding * floor
    with np.errstate(all="ignore"):
        wrong = ~np.isclose(found, wanted, 0, allowed, equal_nan=True)
        if not wrong.any():
            return None
        largest = np.abs(found[wrong] - wanted[wrong]).max()
    return f"off by up to {largest:.3g} in values of up to {scale:.3g}"
