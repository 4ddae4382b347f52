"""The settings of an optimizer, which single parameters may override."""

from __future__ import annotations

from typing import Any

import numpy as np


class Hyperparameter:
    """A set of attributes. Those that it lacks are read from `parent`.

    Args:
        parent: Another set, or None.

    >>> shared = Hyperparameter()
    >>> shared.lr, shared.momentum = 0.1, 0.9
    >>> own = Hyperparameter(shared)
    >>> own.lr = 0.5
    >>> own
    Hyperparameter(lr=0.5, momentum=0.9)
    """

    _parent: Hyperparameter | None = None

    def __init__(self, parent: Hyperparameter | None = None) -> None:
        self._parent = parent

    @property
    def parent(self) -> Hyperparameter | None:
        return self._parent

    def __getattr__(self, name: str) -> Any:
        if self._parent is None or name.startswith("__"):
            raise AttributeError(f"There is no hyperparameter {name!r}.")
        return getattr(self._parent, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # A NumPy float64 would pull a float32 update into double precision.
        is_scalar = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
        super().__setattr__(name, value.item() if is_scalar else value)

    def _resolved(self) -> Any:
        """Return a set with the same values that is quicker to read."""
        parent = self._parent
        return self if parent is None or len(self.__dict__) > 1 else parent

    def _own(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_parent"}

    def get_dict(self) -> dict[str, Any]:
        """Return all values, inherited ones included."""
        return ({} if self._parent is None else self._parent.get_dict()) | self._own()

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in sorted(self.get_dict().items()))
        return f"Hyperparameter({values})"


class HyperparameterProxy:
    """A class attribute that stands for ``self.hyperparam.<attr_name>``.

    Args:
        attr_name: The name of the hyperparameter.
    """

    def __init__(self, attr_name: str) -> None:
        self._attr_name = attr_name
        self.__doc__ = f"Short for ``hyperparam.{attr_name}``."

    def __get__(self, obj: Any, owner: type | None = None) -> Any:
        return self if obj is None else getattr(obj.hyperparam, self._attr_name)

    def __set__(self, obj: Any, value: Any) -> None:
        setattr(obj.hyperparam, self._attr_name, value)
