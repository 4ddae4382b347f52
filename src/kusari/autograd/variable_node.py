"""A Variable's place in the graph, which does not keep its array alive."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from kusari.autograd.seam import Guard, shown
from kusari.utils.array import Array

if TYPE_CHECKING:
    from kusari.autograd.function_node import FunctionNode
    from kusari.autograd.variable import Variable


class VariableNode:
    """What the graph knows of a Variable.

    Attributes:
        creator_node: The `FunctionNode` that made it, or None for a leaf.
        rank: The length of the longest path to it from a leaf.
    """

    # Slots are read and written faster than attributes that have a default on the class.
    __slots__ = (
        "__dict__", "__weakref__", "_array", "_guard", "_variable", "creator_node", "dtype",
        "rank", "requires_grad", "shape",
    )  # fmt: skip
    name: str | None = None
    shape: Any
    dtype: Any
    _updated_at = -1  # by the clock of `retention`
    _warned_of_update = False

    def __init__(self, variable: Variable, name: str | None, **kwargs: Any) -> None:
        self._variable: weakref.ref[Variable] = weakref.ref(variable)
        self.creator_node: FunctionNode | None = None
        self._array: Any = None
        self._guard: Guard | None = None
        self.rank, self.requires_grad = 0, True
        if name is not None:
            self.name = name
        self.describe(variable._data[0])

    def describe(self, array: Array) -> None:
        """Note the shape and dtype of the Variable's new array."""
        self.shape, self.dtype = (None, None) if array is None else (array.shape, array.dtype)
        if self._array is not None:
            self._array = array

    @property
    def data(self) -> Array | None:
        """The array, if a function retained it for the backward pass."""
        return None if self._array is None else shown(self, self._array)

    @data.setter
    def data(self, array: Array) -> None:
        self._array = array

    @property
    def creator(self) -> Any:
        """Like `creator_node`, but an old-style `Function` in place of its adapter."""
        return None if self.creator_node is None else self.creator_node._as_creator()

    @creator.setter
    def creator(self, creator: Any) -> None:
        self.set_creator(creator)

    def set_creator(self, creator: Any) -> None:
        """Make a `Function` or `FunctionNode` the creator."""
        self.set_creator_node(creator and getattr(creator, "node", creator))

    def set_creator_node(self, creator_node: FunctionNode | None) -> None:
        self.creator_node = creator_node
        if creator_node is not None:
            self.rank = creator_node.rank + 1

    def unchain(self) -> None:
        """Forget the creator, which makes this a leaf."""
        self.creator_node = None

    @property
    def label(self) -> str:
        lengths = ", ".join(map(str, self.shape or ()))
        return f"({lengths}), {self.dtype}" if lengths else str(self.dtype)

    @property
    def grad(self) -> Array | None:
        variable = self._variable()
        return None if variable is None else variable.grad

    @property
    def grad_var(self) -> Variable | None:
        variable = self._variable()
        return None if variable is None else variable.grad_var

    def get_variable_or_none(self) -> Variable | None:
        """Return the Variable, if it is still alive."""
        return self._variable()

    def get_variable(self) -> Variable:
        """Return the Variable, or a new one in its place if it has died."""
        variable = self._variable()
        return self.holding(self._array) if variable is None else variable

    def holding(self, array: Array) -> Variable:
        """Return a Variable at this place in the graph whose value is `array`."""
        from kusari.autograd.variable import Variable

        variable = self._variable()
        if variable is None or variable._data[0] is not array:
            variable = Variable.__new__(Variable)
            variable._data, variable._node = [array], self
        return variable

    def retain_data(self) -> None:
        """Keep the Variable's array in `data`."""
        variable = self._variable()
        if variable is None:
            raise RuntimeError("Cannot retain the array: its Variable has already been freed.")
        self._array = variable._data[0]
