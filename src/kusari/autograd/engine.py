"""The backward pass."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from heapq import heappop, heappush
from typing import Any

from numpy import asarray, generic, ndarray

from kusari.autograd import diagnostics, postponing, retention
from kusari.autograd.function_node import FunctionNode, any_reads
from kusari.autograd.hook_table import thread_hooks
from kusari.autograd.op import Op
from kusari.autograd.parameter import Parameter, suspects
from kusari.autograd.seam import c_ordered
from kusari.autograd.variable import NEVER_CLEARED, Variable, as_array, as_variable, computed, peek
from kusari.autograd.variable_node import VariableNode
from kusari.backend import get_device_from_array, is_array
from kusari.backend.arrays import is_gpu_array
from kusari.backend.pending import backward_pass
from kusari.configuration import config, using_config
from kusari.kernels import elementwise, layout
from kusari.utils import force_array

_OP_BACKWARD, _OP_ACCUMULATE = Op.backward, Op.backward_accumulate


class _Pass:
    """Carries gradients from outputs towards the leaves, visiting nodes by falling rank.

    Gradients are bare arrays, or Variables if the pass is itself recorded.
    """

    def __init__(self, recorded: bool, retain_grad: bool, loss_scale: float | None) -> None:
        if thread_hooks.tracer is not None:
            thread_hooks.tracer.give_up("it runs a backward pass")
        self.recorded, self.retain_grad, self.loss_scale = recorded, retain_grad, loss_scale
        self.grads: dict[VariableNode, Any] = {}
        self.owned: set[VariableNode] = set()  # whose gradient array nothing else refers to
        self.queue: list[tuple[int, int, FunctionNode]] = []
        self.queued: set[int] = set()
        # Set by `grad`: the nodes on a path from its inputs, and the inputs' gradients.
        self.relevant: set[VariableNode] | None = None
        self.wanted: dict[VariableNode, Any] = {}
        self.with_gpus = "cupy" in sys.modules
        self.callers_gpu: Any = None
        self.warned = False
        self.idle: set[int] = set()  # functions that are not visited, by id

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        if self.callers_gpu is not None:
            self.callers_gpu.use()

    def go_to(self, grad: Any) -> None:
        """Make the GPU that holds `grad`, if one does, current until the pass ends."""
        if is_gpu_array(array := peek(grad)):
            if self.callers_gpu is None:
                self.callers_gpu = sys.modules["cupy"].cuda.Device()
            array.device.use()

    def seed(self, node: VariableNode, grad: Any) -> None:
        if grad is not None:
            self.add(node, as_variable(grad) if self.recorded else peek(grad), False)
        creator = node.creator_node
        if creator is not None and id(creator) not in self.queued:
            self.queued.add(id(creator))
            heappush(self.queue, (-creator.rank, len(self.queued), creator))

    def add(self, node: VariableNode, grad: Any, fresh: bool) -> None:
        total = self.grads.get(node)
        if self.with_gpus:
            self.go_to(grad)
        if total is None:
            self.grads[node] = grad
            if fresh:
                self.owned.add(node)
        elif self.recorded:
            self.grads[node] = total + grad
        elif node in self.owned:
            elementwise.add_into(total, grad)
        else:
            if fresh:
                elementwise.add_into(grad, total)
                self.grads[node] = grad
            else:
                self.grads[node] = force_array(elementwise.add(total, grad))
            self.owned.add(node)

    def run(self) -> None:
        """Leave in `grads` the gradients of the leaves."""
        with backward_pass() if self.with_gpus else nullcontext():
            self.visit_all()

    def visit_all(self) -> None:
        grads, queue, queued = self.grads, self.queue, self.queued
        relevant, owned, with_gpus = self.relevant, self.owned, self.with_gpus
        direct = not (self.recorded or config.debug)
        watched = self.retain_grad or bool(self.wanted)
        hooks, add_into, clock = thread_hooks.functions, elementwise.add_into, retention.clock
        while queue:
            function = heappop(queue)[2]
            inputs = function.inputs
            gys = []
            arrived = False
            for reference in function.outputs:
                node = reference()
                gy = None
                # An output that was unchained is a leaf now, and keeps its gradient.
                if node is not None and node.creator_node is function:
                    gy = grads.pop(node, None)
                    if gy is not None:
                        if with_gpus and not arrived:
                            self.go_to(gy)
                        arrived = True
                        if watched:
                            self.observe(node, gy)
                gys.append(gy)

            needs = []
            i = 0
            for node in inputs:
                if node.requires_grad if relevant is None else node in relevant:
                    needs.append(i)
                i += 1  # noqa: SIM113 - quicker than enumerate for so few
            if not needs:
                continue
            if function._kept_at < clock[0]:
                self.catch_up(function, needs)

            kind = type(function)
            if (
                direct
                and arrived
                and kind.backward is _OP_BACKWARD
                and kind.backward_accumulate is _OP_ACCUMULATE
                and not hooks
                and not function._local_function_hooks
            ):
                op: Any = function
                operands: Any = *gys, *op._kept_inputs, *op._kept_outputs
                gxs = op.vjp(needs, *(operands if op.any_layout else map(c_ordered, operands)))
                fresh = op.fresh_grads
            else:
                gxs, fresh = self.call_backward(function, tuple(needs), gys), False

            for i in needs:
                gx = gxs[i]
                if gx is None:
                    continue
                node = inputs[i]
                if type(gx) is not ndarray and isinstance(gx, generic):
                    gx = asarray(gx, node.dtype)  # NumPy turns 0-d results into scalars
                if node in grads:
                    if node in owned and not with_gpus:
                        add_into(grads[node], gx)
                    else:
                        self.add(node, gx, fresh)
                    continue
                grads[node] = gx
                if fresh:
                    owned.add(node)
                creator = node.creator_node
                if creator is not None and (key := id(creator)) not in queued:
                    queued.add(key)
                    heappush(queue, (-creator.rank, len(queued), creator))

        for node in grads:
            if node.creator_node is not None and id(node.creator_node) not in self.idle:
                raise RuntimeError(
                    f"A gradient stopped at {node.creator_node.label}, because that node was "
                    "applied more than once. Make a new instance for each application."
                )

    def catch_up(self, function: FunctionNode, needs: Sequence[int]) -> None:
        """Attend to what has become of the retained inputs since the forward step."""
        retention.follow_moves(function)
        for node in retention.updated_weights(function, needs):
            if not node._warned_of_update:
                node._warned_of_update = True
                if not self.warned:
                    self.warned = True
                    diagnostics.warn_of_update(function, node.name or node.label)

    def call_backward(
        self, function: FunctionNode, needs: tuple[int, ...], gys: list[Any]
    ) -> dict[int, Any]:
        """Step through a node by Chainer's protocol, which works on Variables."""
        if isinstance(function, Op) and all(gy is None for gy in gys):
            raise TypeError(
                f"The result of {function.label} has no gradient to start from. Only a Variable of "
                "one element starts from 1: sum the result, or set its .grad before backward()."
            )
        function._loss_scale = self.loss_scale
        hooks = function._hooks()
        before = [hook.backward_preprocess for hook in hooks]
        after = [hook.backward_postprocess for hook in hooks]
        watched = any_reads(*before, *after)
        grad_outputs = tuple(computed(gy) if is_array(gy) else gy for gy in gys)
        if watched or not function.any_layout:
            grad_outputs = tuple(
                gy if gy is None or as_array(gy).flags.c_contiguous else _Copy().on(gy)
                for gy in grad_outputs
            )
        out_grad = tuple(map(peek, grad_outputs))
        in_data = tuple(x.data if watched else x._array for x in function.inputs) if hooks else ()
        function._tell(before, in_data, out_grad)
        with get_device_from_array(*out_grad).create_context():
            gxs = function.backward_accumulate(needs, grad_outputs, (None,) * len(needs))
        function._tell(after, in_data, out_grad)
        results = {
            i: self.conformed(function, i, gx)
            for i, gx in zip(needs, function._asked(needs, gxs), strict=True)
        }
        if config.debug:
            diagnostics.check_no_nan(function, [peek(g) for g in results.values()], "backward")
        return results

    def conformed(self, function: FunctionNode, index: int, gx: Any) -> Any:
        """Check a gradient from `backward` against its input, and give it the pass's form."""
        array, node = peek(gx), function.inputs[index]
        if array is None:
            return None
        if not (is_array(array) or isinstance(array, generic)):
            raise TypeError(f"{function.label}.backward returned a {type(gx).__name__}.")
        if self.recorded and not isinstance(gx, Variable):
            raise TypeError(
                f"{function.label}.backward returned an array, which cannot be differentiated "
                "again. Compute it from the Variables that backward receives."
            )
        if array.shape != node.shape:
            if [n for n in array.shape if n != 1] != [n for n in node.shape if n != 1]:
                raise ValueError(
                    f"{function.label}.backward returned a gradient of shape {array.shape} "
                    f"for input {index}, which has shape {node.shape}."
                )
            gx = gx.reshape(node.shape)
        if self.recorded:
            return gx
        # Under NumPy 2 a float64 scalar widens a float32 array, which old code does not expect.
        return force_array(peek(gx), node.dtype if node.dtype.kind == "f" else None)

    def observe(self, node: VariableNode, grad: Any) -> None:
        """Note the finished gradient of an intermediate Variable."""
        if node in self.wanted:
            self.wanted[node] = grad
        if self.retain_grad and (variable := node.get_variable_or_none()) is not None:
            self.store(variable, grad if self.recorded else layout.copy(grad))

    def private(self, node: VariableNode, grad: Any) -> Any:
        """Return `grad` in a writable, C-contiguous array that nothing else refers to."""
        if self.with_gpus:
            self.go_to(grad)
        if self.recorded:
            return _Copy().on(grad)
        if node in self.owned and grad.flags.c_contiguous:
            return grad
        return layout.copy(grad)

    def store(self, variable: Variable, grad: Any) -> None:
        if peek(variable) is not None and variable.dtype.kind != "f":
            return
        variable._check_grad(peek(grad))
        variable._grad, variable._loss_scale = grad, self.loss_scale


class _Copy(Op):
    def forward(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return (layout.copy(inputs[0]),)

    def vjp(self, needs: Sequence[int], gy: Any) -> tuple[Any, ...]:
        return (gy,)


def _unfold_all(outputs: Iterable[Variable]) -> None:
    """Open up the compiled calls behind `outputs`, for a pass that needs their inner nodes."""
    pending, seen = [y._node for y in outputs], set()
    while pending:
        creator = pending.pop().creator_node
        if creator is not None and id(creator) not in seen:
            seen.add(id(creator))
            pending += creator.inputs or ()
            if creator._unfold is not None:
                creator._unfold()


def gradients_between(
    seeds: Iterable[tuple[VariableNode, Any]], leaves: Sequence[VariableNode]
) -> list[Any]:
    """Return the gradient of each leaf, or None, as an array in any order that may be shared."""
    walk = _Pass(False, False, None)
    for node, seed in seeds:
        walk.seed(node, seed)
    walk.run()
    return [walk.grads.get(node) for node in leaves]


def backward_from(
    seeds: Sequence[tuple[Variable, Any]],
    retain_grad: bool,
    recorded: bool,
    loss_scale: float | None,
) -> None:
    """Propagate each output's gradient, and add the results to the leaves' gradients."""
    walk = _Pass(recorded, retain_grad, loss_scale)
    if recorded or retain_grad:
        _unfold_all(output for output, _ in seeds)
    idle = []
    if suspects and not (
        recorded or retain_grad or loss_scale or config.debug or thread_hooks.functions
    ):
        idle = postponing.idle_functions(output._node for output, _ in seeds)
        walk.idle = set(map(id, idle))
        walk.queued |= walk.idle
    with using_config("enable_backprop", recorded), walk:
        for output, seed in seeds:
            if seed is None and output.size == 0:
                seed = output._filled(0) if isinstance(output.creator_node, Op) else None
            walk.seed(output.node, seed)
        walk.run()
        stopped = [node for node in walk.grads if node.creator_node is not None] if idle else ()
        waiting = {node: walk.private(node, walk.grads.pop(node)) for node in stopped}
        for output, _ in seeds:
            if not retain_grad and output.creator_node is not None:
                output._grad = None
        for node in list(walk.grads):
            leaf = node.get_variable_or_none()
            if leaf is None or leaf._grad is NEVER_CLEARED:  # NaN stays NaN
                if isinstance(leaf, Parameter):
                    suspects.add(node)
                continue
            if leaf._grad is not None:
                walk.add(node, leaf.grad_var if recorded else leaf.grad, False)
            walk.store(leaf, walk.private(node, walk.grads.pop(node)))
        if waiting:
            postponing.Postponed(idle, waiting, _finish)


def _finish(seeds: dict[VariableNode, Any]) -> dict[VariableNode, Any]:
    """Return the leaves' gradients from a part of a pass that was postponed."""
    walk = _Pass(False, False, None)
    with using_config("enable_backprop", False), walk:
        for node, seed in seeds.items():
            walk.seed(node, seed)
        walk.run()
        return {node: walk.private(node, grad) for node, grad in walk.grads.items()}


def _check_variables(name: str, values: Any, count: int | None = None) -> None:
    if not isinstance(values, tuple | list):
        raise TypeError(f"{name} must be a tuple or a list, not {type(values).__name__}.")
    if count is not None:
        if len(values) != count:
            raise ValueError(f"{name} must have {count} entries, but has {len(values)}.")
    elif not all(isinstance(value, Variable) for value in values):
        kinds = [type(value).__name__ for value in values]
        raise TypeError(f"{name} must hold Variables, but holds {kinds}.")


def backward(
    outputs: Sequence[Variable],
    grad_outputs: Sequence[Any] | None = None,
    *,
    enable_double_backprop: bool = False,
) -> None:
    """Run one backward pass from several outputs, with `grad_outputs` or each one's `grad`."""
    _check_variables("outputs", outputs)
    if grad_outputs is None:
        grad_outputs = [y.grad_var if y.creator_node is not None else None for y in outputs]
    _check_variables("grad_outputs", grad_outputs, len(outputs))
    seeds = []
    for y, gy in zip(outputs, grad_outputs, strict=True):
        y._check_grad(peek(gy))
        if gy is not None:
            seeds.append((y, gy))
        elif y.creator_node is not None:
            warnings.warn(
                f"{y.summary()} has no gradient and is skipped; unlike Variable.backward, "
                "this function does not start from 1.",
                RuntimeWarning,
                stacklevel=2,
            )
    backward_from(seeds, False, enable_double_backprop, None)


def _between(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> set[VariableNode]:
    """Return the nodes that depend on an input and that an output may depend on."""
    lowest = min((x.rank for x in inputs), default=0)
    functions: dict[int, FunctionNode] = {}
    pending = [y.node for y in outputs]
    while pending:
        creator = pending.pop().creator_node
        if creator is not None and creator.rank >= lowest and id(creator) not in functions:
            functions[id(creator)] = creator
            pending += creator.inputs
    reached = {x.node for x in inputs}
    for function in sorted(functions.values(), key=lambda function: function.rank):
        if not reached.isdisjoint(function.inputs):
            # Naming an input asks for its gradient, whatever its `requires_grad`. But an output
            # whose flag was switched off by hand still stops the gradient.
            flagged = any(x.requires_grad for x in function.inputs)
            results = (reference() for reference in function.outputs)
            reached.update(y for y in results if y is not None and (y.requires_grad or not flagged))
    return reached


def grad(
    outputs: Sequence[Variable],
    inputs: Sequence[Variable],
    grad_outputs: Sequence[Any] | None = None,
    grad_inputs: Sequence[Any] | None = None,
    set_grad: bool = False,
    retain_grad: bool = False,
    enable_double_backprop: bool = False,
    loss_scale: float | None = None,
) -> list[Any]:
    """Return the gradient of the sum of `outputs` for each input; None if there is no path.

    Only the part of the graph between the two is visited, and no ``grad`` changes unless asked.

    Args:
        outputs: A list of Variables.
        inputs: A list of the Variables to differentiate by.
        grad_outputs: Each output's weight; ones by default.
        grad_inputs: Added to the results.
        set_grad: Also store the results in the inputs' ``grad_var``.
        retain_grad: Store the gradients of the intermediate Variables.
        enable_double_backprop: Record the pass, so that the results can be differentiated.
        loss_scale: The default weight in place of 1.

    Returns:
        A list with a Variable, or None, for each input, in its shape.

    >>> x = Variable(np.array(3.0))
    >>> (slope,) = grad([x**3], [x], enable_double_backprop=True)
    >>> slope, grad([slope], [x])
    (variable(27.), [variable(18.)])
    """
    _check_variables("outputs", outputs)
    _check_variables("inputs", inputs)
    grad_outputs = [None] * len(outputs) if grad_outputs is None else grad_outputs
    grad_inputs = [None] * len(inputs) if grad_inputs is None else grad_inputs
    _check_variables("grad_outputs", grad_outputs, len(outputs))
    _check_variables("grad_inputs", grad_inputs, len(inputs))

    walk = _Pass(enable_double_backprop, retain_grad, loss_scale)
    is_inner = any(getattr(x.creator_node, "_unfold", None) for x in inputs)
    if enable_double_backprop or retain_grad or is_inner:
        _unfold_all(outputs)
    walk.relevant = _between(inputs, outputs)
    walk.wanted = dict.fromkeys(x.node for x in inputs)
    results = []
    with using_config("enable_backprop", enable_double_backprop), walk:
        for y, gy in zip(outputs, grad_outputs, strict=True):
            y._check_grad(peek(gy))
            walk.seed(y.node, y._filled(loss_scale or 1) if gy is None else gy)
        walk.run()
        walk.owned &= walk.grads.keys()  # an intermediate's gradient may have been passed on
        for x, addend in zip(inputs, grad_inputs, strict=True):
            gx = walk.grads.get(x.node, walk.wanted[x.node])
            if gx is not None:
                gx = walk.private(x.node, gx)
                gx = gx if enable_double_backprop else Variable(gx, requires_grad=False)
                walk.owned.discard(x.node)  # an input may be listed twice
            if addend is not None:
                gx = as_variable(addend) if gx is None else gx + addend
            if set_grad:
                walk.store(x, gx)
            results.append(gx)
    return results
