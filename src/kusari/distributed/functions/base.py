"""What the nodes that communicate have in common.

The backward pass visits a node only if a gradient reaches it and an input asks for one. Other
ranks depend on that visit, so these nodes pass on zeros in place of None, and take an empty
Variable as an input where they have no other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import FunctionNode, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_device_from_array
from kusari.configuration import config
from kusari.utils.array import Array


def token_like(*arrays: Array) -> Array:
    """Return the empty array of a delegate Variable."""
    return get_device_from_array(*arrays).send(np.zeros(0, np.float32))


def anchored(*xs: Any) -> tuple[Any, ...]:
    """Append an input that holds nothing, but asks for a gradient."""
    return *xs, Variable(token_like(*xs))


def wants_gradient(xs: Sequence[Any]) -> bool:
    return config.enable_backprop and any(
        isinstance(x, Variable) and x.requires_grad and x.dtype.kind == "f" for x in xs
    )


def _form(array: Array) -> tuple[Any, ...]:
    return array.shape, array.dtype, get_device_from_array(array)


def _zeros(shape: Any, dtype: Any, device: Any) -> Array:
    with device.create_context():
        return device.xp.zeros(shape, dtype)


class _OnlyOnce(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        return inputs[:-1]

    def backward(self, indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Sequence[Any]:
        raise RuntimeError("A gradient that came from another rank cannot be differentiated again.")


class Crossing(FunctionNode):
    """A subclass writes `carry` and `carry_back`, both on arrays.

    `carry_back` gets a gradient for every output, and returns those of the leading inputs.
    """

    def carry(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def carry_back(self, gys: Arrays) -> Sequence[Array]:
        raise NotImplementedError

    def forward(self, inputs: Arrays) -> Arrays:
        outputs = self.carry(inputs)
        self._input_forms, self._output_forms = [*map(_form, inputs)], [*map(_form, outputs)]
        return outputs

    def _filled(self, grads: Sequence[Any], forms: list[Any]) -> Arrays:
        padded = [*grads, *[None] * (len(forms) - len(grads))]
        return tuple(
            _zeros(*form) if grad is None else form[2].send(peek(grad))
            for grad, form in zip(padded, forms, strict=True)
        )

    def _check_seeded(self, gys: tuple[Any, ...]) -> None:
        if all(gy is None for gy in gys) and any(0 not in form[0] for form in self._output_forms):
            raise TypeError(
                f"The result of {self.label} has no gradient to start from. Sum it, or set its "
                ".grad before backward()."
            )

    def backward(self, indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Sequence[Any]:
        self._check_seeded(grad_outputs)
        gxs = self.carry_back(self._filled(grad_outputs, self._output_forms))
        return _OnlyOnce().apply(anchored(*self._filled(gxs, self._input_forms)))
