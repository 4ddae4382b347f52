"""The lattice of all paths that spell a text, which CTC and Gram-CTC both sum over.

A state ``(j, i)`` has spelled `i` characters, and is emitting the gram of the last `j` of them, or
the blank if `j` is 0. A path stays in its state, or comes from any state that has spelled
``i - j`` characters and emits another id. CTC is the case in which every gram is one character.

``grams[b, i, k]`` is the id of the gram of ``k + 1`` characters that ends with character `i` of
text `b`. It is -1 if there is none, and beyond the end of the text.
"""

from __future__ import annotations

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated_as_is
from kusari.utils.array import Array

HOPELESS = 1e28
"""A loss above this comes from masked logits, and counts as infinite."""


class Lattice:
    """The states of a batch, on the axes ``(j, batch, i)``. Masses are logarithms in float64."""

    def __init__(self, grams: Array, blank: int) -> None:
        self.xp = xp = get_array_module(grams)
        batch, length, longest = grams.shape
        ids = xp.full((longest + 1, batch, length + 1), -1, np.int64)
        ids[0], ids[1:, :, 1:] = blank, grams.transpose(2, 0, 1)
        self.ids, self._samples = ids, xp.arange(batch)[:, None]
        self._shifts = range(min(longest, length) + 1)
        self._open = [ids[:, :, : length + 1 - j] != ids[j, :, j:] for j in self._shifts]

    def start(self) -> Array:
        mass = self.xp.full(self.ids.shape, -np.inf)
        mass[0, :, 0] = 0
        return mass

    def emissions(self, log_probs: Array) -> Array:
        """Return each state's entry of one frame ``(batch, symbols)``."""
        return self.xp.where(self.ids < 0, -np.inf, log_probs[self._samples, self.ids])

    def arrivals(self, mass: Array) -> Array:
        """Return what each edge brings, on a new first axis: from each `j`, and last by staying."""
        edges = self.xp.full((len(mass) + 1, *mass.shape), -np.inf)
        for j, is_open in zip(self._shifts, self._open, strict=True):
            edges[:-1, j, :, j:] = self.xp.where(is_open, mass[:, :, : is_open.shape[2]], -np.inf)
        edges[-1] = mass
        return edges

    def departures(self, edges: Array) -> Array:
        """Sum amounts on edges, laid out as by `arrivals`, at the states that they leave."""
        total = edges[-1].copy()
        for j in self._shifts:
            total[:, :, : total.shape[2] - j] += edges[:-1, j, :, j:]
        return total


def pooled(masses: Array) -> tuple[Array, Array]:
    """Return the logarithm of the total along the first axis, and each entry's share of it."""
    xp = get_array_module(masses)
    peak = masses.max(0)
    parts = xp.exp(masses - xp.where(peak == -np.inf, 0, peak))
    total = xp.maximum(parts.sum(0), 1)
    return peak + xp.log(total), parts / total


def log_softmax(logits: Array) -> Array:
    """Normalize the last axis, in float64."""
    xp = get_array_module(logits)
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))


@accelerated_as_is
def lattice_loss(
    logits: Array, grams: Array, frames: Array, lengths: Array, blank: int, with_grad: bool
) -> tuple[Array, Array | None]:
    """Return each sample's loss, infinite if no path spells it, and perhaps its gradient.

    Args:
        logits: ``(time, batch, symbols)``, float32 or float64.
        frames: How many frames each sample has, as int32 like `grams` and `lengths`.
        lengths: How many characters each text has.
    """
    xp, lattice = get_array_module(logits), Lattice(grams, blank)
    samples = xp.arange(len(frames))
    live = (xp.arange(len(logits))[:, None] < frames)[:, :, None]
    with np.errstate(invalid="ignore"):  # logits that are NaN or +inf give NaN
        log_probs = log_softmax(xp.where(live, logits, 0))
        mass, history = lattice.start(), []
        for t, frame in enumerate(log_probs):
            if with_grad:
                history.append(mass)
            arrived = pooled(lattice.arrivals(mass))[0] + lattice.emissions(frame)
            mass = xp.where(live[t], arrived, mass)
        total, last_shares = pooled(mass[:, samples, lengths])
    impossible = total < -HOPELESS
    loss = xp.where(impossible, np.inf, 0 - total).astype(logits.dtype)
    if not with_grad:
        return loss, None

    # Each state's probability of lying on the path flows back along the edges that fed it. These
    # sum to 1 in every frame, so they need no logarithms.
    grad, occupancy = xp.ascontiguousarray(xp.exp(log_probs)), xp.zeros_like(mass)
    occupancy[:, samples, lengths] = last_shares
    places = (samples[:, None] * logits.shape[2] + xp.maximum(lattice.ids, 0)).ravel()
    for t in reversed(range(len(logits))):
        xp.add.at(grad[t].reshape(-1), places, -occupancy.ravel())
        shares = pooled(lattice.arrivals(history.pop()))[1]
        occupancy = xp.where(live[t], lattice.departures(shares * occupancy), occupancy)
    return loss, xp.where(live & ~impossible[:, None], grad, 0).astype(logits.dtype)
