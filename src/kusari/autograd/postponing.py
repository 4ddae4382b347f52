"""Spares a backward pass the part of the graph that serves only weights that do not train.

Such weights still have gradients in Chainer, and programs read them: to clip a joint norm, or to
report. So that part is set aside, and runs when one of its gradients is first read.
"""

from __future__ import annotations

import contextlib
import copy
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from numpy import ndarray

from kusari.autograd.function_node import FunctionNode
from kusari.autograd.op import Op
from kusari.autograd.parameter import Parameter, suspects
from kusari.autograd.variable import NEVER_CLEARED, OwedGradient
from kusari.autograd.variable_node import VariableNode
from kusari.utils.array import Array

Grads = dict[VariableNode, Any]


def _is_idle(node: VariableNode) -> bool:
    leaf: Any = node._variable()
    if leaf is None or leaf._grad is NEVER_CLEARED:  # its gradient would be dropped
        return True
    # A GPU's memory is too dear to keep activations in for longer.
    return type(leaf._data[0]) is ndarray and isinstance(leaf, Parameter) and not leaf._is_enabled


def _has_suspect() -> bool:
    with contextlib.suppress(KeyError):  # by `pop`, since other threads may add meanwhile
        while not _is_idle(suspect := suspects.pop()):
            pass
        suspects.add(suspect)
    return bool(suspects)


def _may_wait(function: FunctionNode) -> bool:
    """Tell whether a backward step does nothing but compute its inputs' gradients."""
    kind = type(function)
    return (
        (kind.__module__.startswith("kusari.functions.") or hasattr(kind, "_may_wait"))
        and kind.backward is Op.backward
        and not function._local_function_hooks
    )


def idle_functions(outputs: Iterable[VariableNode]) -> list[FunctionNode]:
    """Return the functions behind `outputs` that lead to idle leaves alone, by rising rank."""
    if not _has_suspect():
        return []
    pending = [node.creator_node for node in outputs if node.creator_node is not None]
    functions = {id(function): function for function in pending}
    needed = set(functions)
    while pending:
        for node in pending.pop().inputs:
            creator = node.creator_node
            if node.requires_grad and creator is not None and id(creator) not in functions:
                functions[id(creator)] = creator
                pending.append(creator)
    idle = []
    for function in sorted(functions.values(), key=lambda function: function.rank):
        is_needed = id(function) in needed or any(
            id(node.creator_node) in needed if node.creator_node else not _is_idle(node)
            for node in function.inputs
            if node.requires_grad
        )
        if is_needed or not _may_wait(function):
            needed.add(id(function))
        else:
            idle.append(function)
    return idle


class Postponed:
    """A private copy of the idle functions, which neither `unchain` nor a reused batch reaches.

    Args:
        functions: From `idle_functions`.
        seeds: The gradients that have arrived at their outputs.
        run: Takes such gradients on to the leaves.
    """

    def __init__(
        self, functions: list[FunctionNode], seeds: Grads, run: Callable[[Grads], Grads]
    ) -> None:
        self._twins: dict[VariableNode, VariableNode] = {}
        for function in functions:
            self._copy(function)
        twins, self._twins = self._twins, {}
        self._seeds = {twins[node]: grad for node, grad in seeds.items()}
        self._run, self._lock = run, threading.Lock()
        self._results: Grads = {}
        for node in twins.values():
            leaf = node._variable() if node.requires_grad and node.creator_node is None else None
            if leaf is not None and leaf._grad is not NEVER_CLEARED:
                leaf._grad = _Share(self, node, leaf.grad)
                leaf._loss_scale = None

    def _copy(self, function: FunctionNode) -> None:
        twin = copy.copy(function)
        twin._kept_at = sys.maxsize
        twin._kept_inputs = [
            x.copy() if x is not None and _may_be_overwritten(function.inputs[i]) else x
            for i, x in zip(function._input_indexes_to_retain, twin._kept_inputs, strict=False)
        ]
        twin.inputs = tuple(map(self._twin_of, function.inputs))
        twin.outputs = list(function.outputs)
        for i, reference in enumerate(function.outputs):
            if (node := reference()) is not None and node.creator_node is function:
                self._twin_of(node).creator_node = twin
                twin.outputs[i] = weakref.ref(self._twins[node])

    def _twin_of(self, node: VariableNode) -> VariableNode:
        if node not in self._twins:
            twin = self._twins[node] = object.__new__(VariableNode)
            for name in "_variable", "requires_grad", "rank", "shape", "dtype":
                setattr(twin, name, getattr(node, name))
            twin.creator_node = twin._array = twin._guard = None
        return self._twins[node]

    def gradient_of(self, node: VariableNode) -> Array | None:
        with self._lock:
            if self._seeds:
                self._results, self._seeds = self._run(self._seeds), {}
            return self._results.get(node)


def _may_be_overwritten(node: VariableNode) -> bool:
    """Tell whether the user holds an array. Weights are too many to copy at each step."""
    return node._guard is None and not isinstance(node._variable(), Parameter)


class _Share(OwedGradient):
    def __init__(self, work: Postponed, node: VariableNode, earlier: Array) -> None:
        self.work, self.node, self.earlier = work, node, earlier
        self.changes: list[Callable[[Any], None]] = []

    def settle(self, leaf: Any) -> None:
        grad = self.work.gradient_of(self.node)
        if grad is None or leaf.dtype.kind != "f":
            grad = self.earlier
        elif self.earlier is not None:
            grad += self.earlier
        leaf._grad = grad
        for change in self.changes:
            change(leaf)
