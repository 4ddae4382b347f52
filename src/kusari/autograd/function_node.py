"""One application of a differentiable operation."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import ref

from numpy import ndarray

from kusari.autograd import diagnostics, hook_table, seam
from kusari.autograd.function_hook import FunctionHook
from kusari.autograd.hook_table import thread_hooks
from kusari.autograd.retention import clock, follow_moves
from kusari.autograd.seam import UNREAD
from kusari.autograd.variable import Operand, Variable, as_array, computed
from kusari.autograd.variable_node import VariableNode
from kusari.backend import get_device_from_array
from kusari.backend.arrays import is_gpu_array, kind_on_current_gpu
from kusari.configuration import config
from kusari.kernels import layout
from kusari.utils import type_check
from kusari.utils.array import Array
from kusari.utils.location import is_ours

Arrays = tuple[Array, ...]
_new = object.__new__
_NODE_INIT = VariableNode.__init__


class FunctionNode:
    """Base of differentiable operations. Make a new instance for every application.

    Write `forward` on arrays and `backward` on Variables, which gives higher derivatives too.

    >>> class Cube(FunctionNode):
    ...     def forward(self, inputs):
    ...         self.retain_inputs((0,))
    ...         return (inputs[0] ** 3,)
    ...
    ...     def backward(self, indexes, grad_outputs):
    ...         (x,) = self.get_retained_inputs()
    ...         return (3 * x * x * grad_outputs[0],)
    >>> x = Variable(np.array(2.0))
    >>> Cube().apply((x,))[0].backward()
    >>> x.grad
    array(12.)

    Attributes:
        inputs: The `VariableNode` of each input.
        outputs: A weak reference to the `VariableNode` of each output.
        rank: The highest rank among the inputs.
        any_layout: Set it on a class whose code is right for arrays in any memory order, and it
            gets them without a copy, as the built-ins do. A subclass must set it again.
        stack: In debug mode, where the node was applied.
    """

    # Defaults stand on the class, since subclasses seldom call super().__init__().
    inputs: Any = None
    outputs: Any = None
    rank = 0
    stack: Any = None
    any_layout = False
    _input_indexes_to_retain: Sequence[int] = ()
    _output_indexes_to_retain: Sequence[int] | None = None
    _kept_inputs: Sequence[Array] = ()
    _kept_outputs: Sequence[Array] = ()
    _kept_at = sys.maxsize  # by the clock of `retention`
    _local_function_hooks: dict[str, FunctionHook] | None = None
    _accepts_none = True
    _unfold: Any = None  # of a node that stands for many: puts those in its place
    _loss_scale: float | None = None  # of the pass that calls `backward`, for one nested in it

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.any_layout = vars(cls).get("any_layout", is_ours(cls.__module__))

    @property
    def label(self) -> str:
        """The name in graphs and error messages."""
        return type(self).__name__

    def apply(self, inputs: Iterable[Operand]) -> tuple[Variable, ...]:
        """Compute the outputs, and add this node to the graph unless backprop is off."""
        if thread_hooks.tracer is not None:
            return thread_hooks.tracer.apply(self, inputs)
        # Every operation runs this, so the common case is written out without helper calls.
        values, nodes = [], []
        rank, requires_grad, plain, x = 0, False, True, None
        for x in inputs:
            if isinstance(x, Variable):
                node = x._node
                x = x._data[0]
                if node.requires_grad:
                    requires_grad = True
                if node.rank > rank:
                    rank = node.rank
                if node.shape is None:  # a copy that shares the array has initialized it
                    node.describe(x)
            else:
                node = _constant_node(x)
            if type(x) is not ndarray:
                plain = False
            values.append(x)
            nodes.append(node)
        arrays = tuple(values)

        kind = ndarray if plain else kind_on_current_gpu(arrays)
        if kind is None:
            diagnostics.check_inputs(self, arrays)
        if config.type_check:
            try:
                if kind:
                    self._check(*arrays)
                else:
                    with get_device_from_array(*arrays).create_context():
                        self._check(*arrays)
            except type_check.InvalidType as error:
                diagnostics.explain(error, self, arrays)
                raise
        if not kind or thread_hooks.functions or self._local_function_hooks or config.debug:
            arrays, results, guard = self._forward_observed(nodes, arrays)
        elif not self.any_layout:
            arrays = tuple(map(seam.shown, nodes, arrays))
            results, guard = seam.lend(arrays, self.forward), None
        else:
            results, guard = self.forward(arrays), UNREAD
        if type(results) is not tuple and not isinstance(results, tuple):
            raise TypeError(
                f"{self.label}.forward must return a tuple, but gave {type(results).__name__}. "
                "For one output, write `return y,`."
            )

        record, has_views = config.enable_backprop, False
        outputs, references = [], []
        for y in results:
            variable, node = _new(Variable), _new(VariableNode)
            if type(y) is kind:
                node.shape = y.shape
                node.dtype = y.dtype
                if type(y.base) is kind or y is x:
                    has_views = True
            else:
                y, has_views = diagnostics.as_output(self, y), has_views or not plain
                node.shape, node.dtype = (None, None) if y is None else (y.shape, y.dtype)
            variable._data = [y]
            variable._node = node
            node._variable = ref(variable)
            node.requires_grad = requires_grad
            node._array = None
            node._guard = guard
            if record:
                node.creator_node = self
                node.rank = rank + 1
                references.append(ref(node))
            else:
                node.creator_node = None
                node.rank = 0
            outputs.append(variable)
        if VariableNode.__init__ is not _NODE_INIT:
            _initialize_as_wrapped(nodes, arrays, outputs)
        if has_views and guard and arrays:
            seam.note_views(outputs, nodes, arrays)

        if record:
            self.rank = rank
            self.inputs = tuple(nodes)
            self.outputs = tuple(references)
            if indexes := self._input_indexes_to_retain:
                kept = self._kept_inputs = []
                self._kept_at = clock[0]
                for i in indexes:
                    x = nodes[i]._array = arrays[i]
                    kept.append(x)
            if positions := self._output_indexes_to_retain:
                kept = self._kept_outputs = []
                for i in positions:
                    y = outputs[i]._node._array = outputs[i]._data[0]
                    kept.append(y)
        return tuple(outputs)

    def _check(self, *arrays: Array) -> None:
        if type(self).check_type_forward is not FunctionNode.check_type_forward:
            type_check.run(self.check_type_forward, arrays)

    def _forward_observed(
        self, nodes: Sequence[VariableNode], arrays: Arrays
    ) -> tuple[Arrays, Arrays, seam.Guard | None]:
        """Run `forward` on the inputs' device, with the hooks and debug mode's checks.

        Returns the inputs as they are now, the results, and the guard for those.
        """
        if config.debug:
            import traceback

            self.stack = traceback.extract_stack()[:-2]
        hooks, users, recorder = self._hooks(), not self.any_layout, thread_hooks.recorder
        before = [hook.forward_preprocess for hook in hooks]
        after = [hook.forward_postprocess for hook in hooks]
        if users or any_reads(*before, *after):
            arrays = tuple(map(seam.shown, nodes, arrays))

        def forward(given: Arrays) -> Arrays:
            return recorder.forward(self, given, arrays) if recorder else self.forward(given)

        self._tell(before, arrays)
        with get_device_from_array(*arrays).create_context():
            results = seam.lend(arrays, forward) if users else forward(arrays)
        self._tell(after, arrays)
        if config.debug and isinstance(results, tuple):
            diagnostics.check_no_nan(self, results, "forward")
        return arrays, results, None if users else UNREAD

    def _tell(self, callbacks: Iterable[Callable[..., None]], arrays: Arrays, *more: Any) -> None:
        for callback in callbacks:
            if any_reads(callback):
                seam.lend(arrays, lambda given, tell=callback: tell(self, given, *more))  # type: ignore[misc]
            else:
                callback(self, arrays, *more)

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        """Override to state conditions on the inputs with `type_check.expect`."""

    def forward(self, inputs: Arrays) -> Arrays:
        """Return the outputs. Override this, or `forward_cpu` and `forward_gpu`."""
        on_gpu = any(map(is_gpu_array, inputs))
        return self.forward_gpu(inputs) if on_gpu else self.forward_cpu(inputs)

    def forward_cpu(self, inputs: Arrays) -> Arrays:
        """Override this in place of `forward`, to compute on NumPy arrays alone."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_cpu.")

    def forward_gpu(self, inputs: Arrays) -> Arrays:
        """Override this in place of `forward`, to compute on CuPy arrays alone."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_gpu.")

    def retain_inputs(self, indexes: Iterable[int]) -> None:
        """In `forward`, keep these inputs for `get_retained_inputs`."""
        self._input_indexes_to_retain = tuple(indexes)

    def retain_outputs(self, indexes: Iterable[int]) -> None:
        """In `forward`, keep these outputs for `get_retained_outputs`."""
        self._output_indexes_to_retain = tuple(indexes)

    def get_retained_inputs(self) -> tuple[Any, ...]:
        """Return the retained inputs as Variables."""
        return tuple(
            None if array is None else self.inputs[i].holding(array)
            for i, array in self._retained_inputs()
        )

    def _retained_inputs(self) -> Iterable[tuple[int, Array]]:
        if self._kept_at < clock[0]:
            follow_moves(self)
        kept = self._kept_inputs
        if not self.any_layout:
            kept = list(map(seam.c_ordered, kept))
        return zip(self._input_indexes_to_retain, kept, strict=False)

    def get_retained_outputs(self) -> tuple[Any, ...]:
        """Return the retained outputs as Variables."""
        indexes = self._output_indexes_to_retain or ()
        return tuple(
            None if array is None else self._output_holding(i, array)
            for i, array in zip(indexes, self._kept_outputs, strict=False)
        )

    def _output_holding(self, index: int, array: Array) -> Variable:
        node: VariableNode | None = self.outputs[index]()
        if node is not None:
            return node.holding(array)
        # Nothing used this output, but its derivative may.
        revived = computed(array) if self.any_layout else Variable(array)
        revived.creator_node = self
        revived.retain_data()
        self.outputs = (*self.outputs[:index], ref(revived.node), *self.outputs[index + 1 :])
        return revived

    @property
    def output_data(self) -> tuple[Array | None, ...]:
        """One entry for each output: its array if it was retained, and otherwise None."""
        if self._output_indexes_to_retain is None or self.outputs is None:
            raise RuntimeError(f"{self.label} retained no output; call retain_outputs in forward.")
        kept = dict(zip(self._output_indexes_to_retain, self.get_retained_outputs(), strict=True))
        return tuple(as_array(kept.get(i)) for i in range(len(self.outputs)))

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Any]:
        """Return a gradient Variable or None for each input, or for each that is asked for.

        The gradient of an output that was not used is None.
        """
        return (None,) * len(target_input_indexes)

    def backward_accumulate(
        self,
        target_input_indexes: tuple[int, ...],
        grad_outputs: tuple[Any, ...],
        grad_inputs: tuple[Any, ...],
    ) -> Sequence[Any]:
        """Return the gradients from `backward`, each added to its entry of `grad_inputs`."""
        grads = self.backward(target_input_indexes, grad_outputs)
        return tuple(
            old if new is None else new if old is None else old + new
            for old, new in zip(grad_inputs, self._asked(target_input_indexes, grads), strict=True)
        )

    def _asked(self, indexes: tuple[int, ...], grads: Any) -> Sequence[Any]:
        """Reduce what `backward` returned to one gradient for each of `indexes`."""
        if grads is None or isinstance(grads, Variable | ndarray):
            raise TypeError(
                f"{self.label}.backward must return a tuple, but gave {type(grads).__name__}."
            )
        grads = tuple(grads)
        if len(grads) == len(self.inputs):
            return [grads[i] for i in indexes]
        if len(grads) != len(indexes):
            raise ValueError(
                f"{self.label}.backward returned {len(grads)} gradients, but the node has "
                f"{len(self.inputs)} inputs, of which {len(indexes)} were asked for."
            )
        return list(grads)

    def unchain(self) -> None:
        """Take this node out of the graph."""
        for reference in self.outputs or ():
            if (node := reference()) is not None:
                node.creator_node = None
        self.inputs = self.outputs = None
        self._kept_inputs = self._kept_outputs = ()

    def _as_creator(self) -> Any:
        return self

    @property
    def local_function_hooks(self) -> dict[str, FunctionHook]:
        """The hooks of this node alone, by name."""
        if self._local_function_hooks is None:
            self._local_function_hooks = {}
        return self._local_function_hooks

    def _hooks(self) -> list[FunctionHook]:
        return hook_table.active(thread_hooks.functions, self._local_function_hooks)

    def add_hook(self, hook: FunctionHook, name: str | None = None) -> None:
        """Run `hook` around this node's steps."""
        if not isinstance(hook, FunctionHook):
            raise TypeError(f"A hook must be a FunctionHook, not {type(hook).__name__}.")
        hook_table.register(self.local_function_hooks, name or hook.name, hook, self)

    def delete_hook(self, name: str) -> None:
        """Remove the hook of that name."""
        hook_table.unregister(self.local_function_hooks, name, self)


def any_reads(*callbacks: Callable[..., None]) -> bool:
    """Tell whether one of these callbacks of hooks is a user's."""
    return not all(getattr(callback, "peeks", False) for callback in callbacks)


def _initialize_as_wrapped(
    nodes: list[VariableNode], arrays: Arrays, outputs: Sequence[Variable]
) -> None:
    """Run the constructor that `apply` skips, since a library has wrapped it to see every node."""
    for i, array in enumerate(arrays):
        if nodes[i]._variable is _no_variable:
            nodes[i] = Variable(array, requires_grad=False)._node
    for output in outputs:
        node = output._node
        place = node.creator_node, node.rank, node.requires_grad
        unread = node._guard is not None and output._data[0] is not None
        if unread and not any(x is not None and layout.is_view(output._data[0], x) for x in arrays):
            as_array(output)  # the wrapper may read it
        VariableNode.__init__(node, output, None)
        node.creator_node, node.rank, node.requires_grad = place


def _no_variable() -> None:
    return None


def _constant_node(array: Any) -> VariableNode:
    node = _new(VariableNode)
    node._variable = _no_variable  # type: ignore[assignment]
    node.requires_grad = False
    node.creator_node = node._array = node._guard = None
    node.rank = 0
    node.shape = getattr(array, "shape", None)
    node.dtype = getattr(array, "dtype", None)
    return node
