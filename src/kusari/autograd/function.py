"""Operations whose forward and backward steps both work on arrays."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, cast

from kusari.autograd.function_hook import FunctionHook
from kusari.autograd.function_node import Arrays, FunctionNode
from kusari.autograd.variable import Operand, as_array, computed, peek
from kusari.backend.arrays import is_gpu_array
from kusari.configuration import config
from kusari.utils import force_array, type_check
from kusari.utils.array import Array


class Function:
    """An operation with a first derivative only; `FunctionNode` gives higher ones.

    Override `forward` and `backward`, or their ``_cpu`` and ``_gpu`` forms, and call an instance.
    All inputs are kept for `backward` unless `retain_inputs` says otherwise.
    """

    # The adapter owns the function once it is applied, so that the two form no cycle.
    _unapplied_node: FunctionAdapter | None = None
    _applied_node: weakref.ref[FunctionAdapter] | None = None

    def __call__(self, *inputs: Operand) -> Any:
        node = self._unapplied_node or FunctionAdapter(self)
        node._function = self
        self._unapplied_node, self._applied_node = None, weakref.ref(node)
        outputs = node.apply(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def node(self) -> FunctionAdapter:
        """The `FunctionNode` that stands for this function in the graph."""
        node = self._applied_node() if self._applied_node else None
        if node is None:
            if self._unapplied_node is None:
                self._unapplied_node = FunctionAdapter(cast(Function, weakref.proxy(self)))
            node = self._unapplied_node
        return node

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_unapplied_node": None, "_applied_node": None}

    @property
    def label(self) -> str:
        return type(self).__name__

    @property
    def inputs(self) -> Any:
        return self.node.inputs

    @property
    def outputs(self) -> Any:
        return self.node.outputs

    @property
    def rank(self) -> int:
        return self.node.rank

    @property
    def stack(self) -> Any:
        return self.node.stack

    @property
    def output_data(self) -> tuple[Array | None, ...]:
        return self.node.output_data

    @property
    def local_function_hooks(self) -> dict[str, FunctionHook]:
        return self.node.local_function_hooks

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        """Override to state conditions on the inputs with `type_check.expect`."""

    def forward(self, inputs: Arrays) -> Arrays:
        """Return a tuple of output arrays."""
        on_gpu = any(map(is_gpu_array, inputs))
        return self.forward_gpu(inputs) if on_gpu else self.forward_cpu(inputs)

    def forward_cpu(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_cpu.")

    def forward_gpu(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_gpu.")

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> tuple[Array | None, ...]:
        """Return a gradient array or None for each input."""
        on_gpu = any(map(is_gpu_array, (*inputs, *grad_outputs)))
        return (self.backward_gpu if on_gpu else self.backward_cpu)(inputs, grad_outputs)

    def backward_cpu(self, inputs: Arrays, grad_outputs: Arrays) -> tuple[Array | None, ...]:
        return (None,) * len(inputs)

    def backward_gpu(self, inputs: Arrays, grad_outputs: Arrays) -> tuple[Array | None, ...]:
        return (None,) * len(inputs)

    def retain_inputs(self, indexes: Iterable[int]) -> None:
        """In `forward`, keep only these inputs; `backward` gets None for the others."""
        self.node.retain_inputs(indexes)

    def retain_outputs(self, indexes: Iterable[int], retain_after_backward: bool = False) -> None:
        """In `forward`, keep these outputs for `output_data`."""
        self.node.retain_outputs(indexes)

    def unchain(self) -> None:
        self.node.unchain()

    def add_hook(self, hook: FunctionHook, name: str | None = None) -> None:
        self.node.add_hook(hook, name)

    def delete_hook(self, name: str) -> None:
        self.node.delete_hook(name)


class FunctionAdapter(FunctionNode):
    """Presents a `Function` to the graph as a `FunctionNode`."""

    any_layout = False

    def __init__(self, function: Function) -> None:
        self._function = function

    @property
    def function(self) -> Function:
        return self._function

    @property
    def label(self) -> str:
        return self._function.label

    def _as_creator(self) -> Function:
        return self._function

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        self._function.check_type_forward(in_types)

    def forward(self, inputs: Arrays) -> Arrays:
        self._function._applied_node = weakref.ref(self)
        self.retain_inputs(range(len(inputs)))
        return self._function.forward(inputs)

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Any]:
        self._function._applied_node = weakref.ref(self)  # it may have been called again since
        kept = dict(self._retained_inputs())
        inputs: Any = tuple(kept.get(i) for i in range(len(self.inputs)))
        grads = self._function.backward(inputs, tuple(map(as_array, grad_outputs)))
        asked: Any = tuple(
            None if grad is None else force_array(grad)
            for grad in self._asked(target_input_indexes, grads)
        )
        if not config.enable_backprop:
            return [None if grad is None else computed(grad) for grad in asked]
        causes = [*(node.get_variable() for node in self.inputs), *grad_outputs]
        results = _FirstOrderGradient(self.label, asked).apply(causes)
        return [None if peek(result) is None else result for result in results]


class _FirstOrderGradient(FunctionNode):
    """Ties a `Function`'s gradients to the graph, so that differentiating them is an error."""

    def __init__(self, origin: str, grads: Arrays) -> None:
        self.origin, self.grads = origin, grads

    def forward(self, inputs: Arrays) -> Arrays:
        return self.grads

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Any]:
        raise RuntimeError(
            f"cannot twice-differentiate the old-style Function {self.origin}. "
            "Write it as a FunctionNode."
        )
