"""The base of Kusari's own operations, and of yours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kusari.autograd.function_node import FunctionNode
from kusari.autograd.variable import Variable


class Op(FunctionNode):
    """A `FunctionNode` with one derivative, `vjp`, for both bare arrays and Variables.

    A subclass writes three methods:

    - ``check(self, *arrays)`` raises `InvalidType` for inputs that do not fit.
    - ``forward(self, inputs)`` returns a tuple of arrays.
    - ``vjp(self, needs, *grad_outputs, *retained_inputs, *retained_outputs)`` returns a gradient
      or None for each input; `needs` holds the positions of those that are wanted. Its operands
      are all arrays or all Variables, so it uses only what both have: arithmetic with Python
      numbers, ``shape``, ``reshape``, ``transpose`` and ``Other().on(...)``. It never writes into
      an operand. Only a node with several outputs can get None as a gradient.

    docs/graph.md lists what else it may declare, such as its place in graphs and files.

    Attributes:
        graph_op: The operation of `kusari.graph` that it is.
        fresh_grads: Promises that `vjp` returns new arrays that it keeps no reference to and that
            do not overlap, so the engine may add into them and hand them out without a copy.
    """

    graph_op = ""
    fresh_grads = False
    check: Callable[..., None]
    vjp: Callable[..., Sequence[Any]]
    to_graph: Callable[..., Any]
    _accepts_none = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = vars(cls)
        # `apply` calls `_check`, which leaves the name `check` free in users' FunctionNodes.
        overridden = cls.check_type_forward is not FunctionNode.check_type_forward
        cls._check = FunctionNode._check if overridden else cls.check  # type: ignore[method-assign]
        has_own_devices = "forward_cpu" in own or "forward_gpu" in own
        if "forward" not in own and has_own_devices:
            cls.forward = FunctionNode.forward  # type: ignore[method-assign]
        elif "forward" in own and cls.any_layout and not has_own_devices:
            # A subclass in Chainer's style may call super().forward_cpu.
            cls.forward_cpu = cls.forward_gpu = own["forward"]  # type: ignore[method-assign]

    def on(self, *xs: Any) -> Any:
        """Return the first output: recorded for Variables, straight from the kernel for arrays."""
        for x in xs:
            if isinstance(x, Variable):
                return self.apply(xs)[0]
        return self.forward(xs)[0]

    def on_all(self, *xs: Any) -> tuple[Any, ...]:
        """Like `on`, but return every output."""
        for x in xs:
            if isinstance(x, Variable):
                return self.apply(xs)
        return self.forward(xs)

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Any]:
        retained = *self.get_retained_inputs(), *self.get_retained_outputs()
        return self.vjp(target_input_indexes, *grad_outputs, *retained)[: len(self.inputs)]


def _accept_anything(self: Op, *arrays: Any) -> None:
    pass


def _no_gradient(self: Op, needs: tuple[int, ...], *operands: Any) -> Sequence[None]:
    return (None,) * len(self.inputs)


def _as_graph_op(self: Op, g: Any, *inputs: Any) -> Any:
    return g.like(self.graph_op, self, inputs) if self.graph_op else None


def graph_form(function: Any) -> Callable[[Callable[..., Any]], None]:
    """Decorate ``form(builder, *arguments)``, the `to_graph` of a `recorded_whole` function."""
    return lambda form: setattr(function.__wrapped__, "to_graph", form)


# Assigned here because each subclass gives them a signature of its own.
Op.check = _accept_anything
Op.vjp = _no_gradient
Op.to_graph = _as_graph_op
