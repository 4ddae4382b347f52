"""The step from one batch to the next, which all iterators share."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class IteratorState(NamedTuple):
    """A place in the walk. `order` is None where examples come in their own order."""

    current_position: int
    epoch: int
    is_new_epoch: bool
    order: Any


def iterator_statemachine(
    state: IteratorState, batch_size: int, repeat: bool, order_sampler: Any, dataset_len: int
) -> tuple[IteratorState, Any]:
    """Return the state after one batch, and the batch's indices: None if the walk is over."""
    position, epoch, _, order = state
    size = dataset_len if order is None else len(order)
    if not repeat and (epoch > 0 or size == 0):
        return state, None
    if size == 0:
        raise ValueError("Cannot repeat an empty data set.")

    def indices(start: int, stop: int) -> Any:
        # A copy, because a sampler may shuffle the order in place.
        return np.arange(start, stop) if order is None else order[start:stop].copy()

    end = position + batch_size
    pieces = [indices(position, min(end, size))]
    if end < size:
        return IteratorState(end, epoch, False, order), pieces[0]
    while end >= size:
        end = end - size if repeat else 0
        if order is not None:
            order = np.asarray(order_sampler(order, position))
            if order.shape != (size,):
                raise ValueError(
                    f"The order sampler gave {size} indices at first, and now shape {order.shape}."
                )
        pieces.append(indices(0, min(end, size)))
        position, epoch = 0, epoch + 1
    return IteratorState(end, epoch, True, order), np.concatenate(pieces)
