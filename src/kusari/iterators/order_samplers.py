"""What decides the order of each epoch."""

from __future__ import annotations

import json
from typing import Any

import numpy as np


class OrderSampler:
    """A callable that returns the next epoch's indices, always equally many."""

    def __call__(self, current_order: Any, current_position: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class ShuffleOrderSampler(OrderSampler):
    """Draws a permutation from `random_state`, or from NumPy's global stream."""

    def __init__(self, random_state: Any = None) -> None:
        self._random = random_state

    def __call__(self, current_order: Any, current_position: int) -> Any:
        return (self._random or np.random).permutation(len(current_order))

    def serialize(self, serializer: Any) -> None:
        """Save or load the state of a private stream. The Trainer sees to the global one."""
        if isinstance(self._random, np.random.RandomState):
            state = serialize_state(serializer, self._random.get_state(legacy=False))
            self._random.set_state(state)
        elif isinstance(self._random, np.random.Generator):
            bits = self._random.bit_generator
            bits.state = serialize_state(serializer, bits.state)


def serialize_state(serializer: Any, state: Any) -> Any:
    """Pass a generator's state through as JSON, since it may hold 128-bit integers."""
    text = json.dumps(state, default=np.ndarray.tolist)
    return json.loads(str(serializer("random_state", text)))
