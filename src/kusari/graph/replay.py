"""Runs a graph, and compares results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kusari.autograd import Variable, as_array, as_variable
from kusari.backend import get_device_from_array
from kusari.backend.devices import CPU
from kusari.graph.operations import OPERATIONS
from kusari.graph.structure import Graph, Node, Value, resolved


def steps(graph: Graph, inputs: Sequence[Any]) -> Iterator[tuple[Node, Sequence[Variable]]]:
    if len(inputs) != len(graph.inputs):
        names = [value.name for value in graph.inputs]
        raise TypeError(f"The graph takes the inputs {names}, but got {len(inputs)}.")
    device = get_device_from_array(*map(as_array, inputs))
    held = dict(zip(graph.inputs, map(as_variable, inputs), strict=True))
    sizes: dict[str, int] = {}

    def bind_symbols() -> None:
        for name, (value, axis) in graph.symbols.items():
            if name not in sizes and value in held and axis < held[value].ndim:
                sizes[name] = held[value].shape[axis]

    def read(value: Value) -> Variable:
        if value.parameter is not None:
            return value.parameter
        return held[value] if value.array is None else as_variable(device.send(value.array))

    bind_symbols()
    for value, x in held.items():
        if x.ndim != value.ndim or x.shape != resolved(value.shape, sizes):
            wanted = ", ".join(map(str, value.shape))
            raise ValueError(f"The input {value.name} must have shape ({wanted}), not {x.shape}.")
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    for node in graph.nodes:
        if node.foreign:
            out = node.foreign.run(*map(read, node.inputs))
        else:
            attrs = {key: resolved(attribute, sizes) for key, attribute in node.attrs.items()}
            out = OPERATIONS[node.op](*map(read, node.inputs), **attrs)
        results = [
            y if isinstance(y, Variable) else as_variable(device.send(y))
            for y in (out if isinstance(out, tuple | list) else (out,))
        ]
        held.update(zip(node.outputs, results, strict=True))
        bind_symbols()
        for value in node.inputs:
            if last_reader[value] is node:
                held.pop(value, None)
        yield node, results


def to_host(x: Any) -> np.ndarray[Any, Any]:
    """Return the contents of a Variable or an array as a NumPy array."""
    return np.asarray(CPU.send(as_array(x)))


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
