"""A Variable that training changes."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from kusari import initializers
from kusari.autograd.retention import note_update
from kusari.autograd.variable import NEVER_CLEARED, Variable
from kusari.autograd.variable_node import VariableNode
from kusari.backend import Device, get_device, get_device_from_array, is_array
from kusari.backend.devices import CPU
from kusari.configuration import get_dtype
from kusari.utils.array import Array

suspects: weakref.WeakSet[VariableNode] = weakref.WeakSet()
"""Parameters that were seen not to train. While there is none, `postponing` searches no graph."""


class Parameter(Variable):
    """A trainable Variable, whose shape may be left open until its first use.

    Args:
        initializer: An array to hold, an `Initializer`, or a number to fill with.
        shape: If None and `initializer` is no array, `initialize` must give it later.
        name: Shown in printed values and drawn graphs.

    Attributes:
        update_rule: What `update` applies; an optimizer's `setup` sets it.

    >>> w = Parameter(0.5)
    >>> w.initialize((2,))
    >>> w
    variable([0.5, 0.5])
    """

    initializer: Any = None
    update_rule: Any = None
    _initial_device: Device = CPU
    _starts_with_zero_grad = False
    _starts_enabled = True  # for the rule that it will get
    _was_frozen = False

    def __init__(
        self,
        initializer: Any = None,
        shape: Any = None,
        name: str | None = None,
        *,
        layout: None = None,
    ) -> None:
        given = initializer if shape is None and is_array(initializer) else None
        super().__init__(given, name=name, layout=layout)
        self.initializer = initializers.NaN() if initializer is None else initializer
        if given is not None:
            return
        if is_array(initializer):
            self._initial_device = get_device_from_array(initializer)
        if not callable(self.initializer):
            self.initializer = initializers.Constant(initializer)
        self._grad = NEVER_CLEARED
        if shape is not None:
            self.initialize(shape)

    @property
    def is_initialized(self) -> bool:
        """Whether it has its array, and so its shape."""
        return self._data[0] is not None

    @property
    def _is_enabled(self) -> bool:
        return bool(getattr(self.update_rule, "enabled", self._starts_enabled))

    @property
    def _is_frozen(self) -> bool:
        """Whether `Link.freeze` holds. Setting `requires_grad` again ends that for this one."""
        return self._was_frozen and not self._node.requires_grad

    @property
    def grad_was_never_cleared(self) -> bool:
        """Whether `grad` still reads as the NaN that it starts with."""
        return self._grad is NEVER_CLEARED

    @property
    def dtype(self) -> np.dtype[Any]:
        """The array's dtype, or the one that `initialize` would give it."""
        array = self._data[0]
        return get_dtype(getattr(self.initializer, "dtype", None)) if array is None else array.dtype

    @property
    def device(self) -> Device:
        array = self._data[0]
        return self._initial_device if array is None else get_device_from_array(array)

    def initialize(self, shape: Any) -> None:
        """Create the array, filled by the initializer."""
        device = self.device
        array: Array = initializers.generate_array(
            self.initializer, shape, device.xp, device=device
        )
        self.array = array
        if self._grad is not NEVER_CLEARED:
            self._grad = self._filled(0) if self._starts_with_zero_grad else None

    def _take_shape_of(self, other: Variable) -> None:
        self.initialize(other.shape)

    def cleargrad(self) -> None:
        self._grad = None
        self._starts_with_zero_grad = False

    def _zero_grad(self) -> None:
        if self._data[0] is None:
            self._grad, self._starts_with_zero_grad = None, True
        super()._zero_grad()

    def to_device(self, device: Any) -> None:
        device = get_device(device)
        if self._data[0] is None and device != self._initial_device:
            self._data = [None]  # copies that stay behind get an array of their own
        self._initial_device = device
        super().to_device(device)

    def update(self) -> None:
        """Change the array by the update rule, if there is one."""
        if (rule := self.update_rule) is not None:
            if self._node.requires_grad and getattr(rule, "enabled", True):
                note_update(self._node)
            rule.update(self)
