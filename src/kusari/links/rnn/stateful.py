"""The part that cells which remember their state share."""

from __future__ import annotations

from typing import Any

from kusari.autograd import Operand, Variable, as_variable
from kusari.device_resident import DeviceResidentsVisitor
from kusari.links.chain import Chain


class Cell(Chain):
    """A recurrent cell. It keeps the attributes in `_state_names` from one call to the next."""

    _state_names: tuple[str, ...] = ()

    def _zeros(self, like: Operand, units: int) -> Variable:
        with self.device.create_context():
            return Variable(self.xp.zeros((len(like), units), like.dtype))

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        for name in self._state_names:
            if (state := getattr(self, name)) is not None:
                setattr(self, name, state := as_variable(state))
                visitor.visit_variable(state)

    def _adopted(self, state: Operand) -> Variable:
        variable: Variable = as_variable(state)
        variable.to_device(self.device)
        return variable


class KeepsH(Cell):
    _state_names = ("h",)
    h: Any = None

    def set_state(self, h: Operand) -> None:
        """Continue from this state."""
        self.h = self._adopted(h)

    def reset_state(self) -> None:
        """Forget the state, before a new sequence."""
        self.h = None


class KeepsCH(Cell):
    _state_names = ("c", "h")
    c: Any = None
    h: Any = None

    def set_state(self, c: Operand, h: Operand) -> None:
        """Continue from these states."""
        self.c, self.h = self._adopted(c), self._adopted(h)

    def reset_state(self) -> None:
        """Forget the states, before a new sequence."""
        self.c = self.h = None
