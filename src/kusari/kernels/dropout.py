"""Dropout's choices on the CPU, made from NumPy's global stream as `random_sample` would.

A state is MT19937's 624 words and then its position, as int32. Survivors are bits in int32 words.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.kernels import native
from kusari.kernels.dispatch import accelerated, accelerated_as_is
from kusari.utils.array import Array, Shape

_FEWEST_DRAWS = 8192  # that repay moving the state out of NumPy and back


def _global_generator() -> Any:
    return np.random.mtrand.get_bit_generator()


def _state_of(generator: Any) -> Array:
    state = generator.state["state"]
    return np.append(state["key"].view(np.int32), np.int32(state["pos"]))


def _restore(generator: Any, state: Array) -> None:
    key = state[:-1].view(np.uint32).tolist()  # which NumPy reads quicker than an array
    generator.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": int(state[-1])}}


def _sampled(state: Array, shape: Shape) -> tuple[Array, Array]:
    generator = np.random.MT19937(0)
    _restore(generator, state)
    return np.random.RandomState(generator).random_sample(shape), _state_of(generator)


def is_worth_drawing_natively(draws: int) -> bool:
    return (
        draws >= _FEWEST_DRAWS
        and native.module is not None
        and type(_global_generator()) is np.random.MT19937
    )


def from_global_stream(kernel: Callable[..., tuple[Array, Array]], *args: Any) -> Array:
    """Run a kernel that takes a state first and returns one last, on NumPy's global state."""
    generator = _global_generator()
    with generator.lock:
        result, state = kernel(_state_of(generator), *args)
        _restore(generator, state)
    return result


@accelerated_as_is
def draw_survivors(state: Array, draws: int, ratio: float) -> tuple[Array, Array]:
    """Return a bit for each draw, set if it is at least `ratio`, and the state after them."""
    samples, state = _sampled(state, (draws,))
    words = np.packbits(np.pad(samples >= ratio, (0, -draws % 32)), bitorder="little")
    return words.view("<i4"), state


@accelerated_as_is
def mark_stream(state: Array, draws: int, count: int) -> tuple[Array, Array]:
    """Return `count` evenly spaced states, from which draws can be repeated, and the last state."""
    marks, spacing = [], -(-draws // count)
    for first in range(0, count * spacing, spacing):
        marks.append(state)
        state = _sampled(state, (max(0, min(spacing, draws - first)),))[1]
    return np.stack(marks), state


def marked_survivors(marks: Array, shape: Shape, ratio: float) -> Array:
    """Repeat all the draws that `mark_stream` passed, as a bool array."""
    return _sampled(marks[0], shape)[0] >= ratio


def unpacked(bits: Array, shape: Shape) -> Array:
    """Return the bits of `draw_survivors` as a bool array."""
    octets = bits.astype("<i4", copy=False).view(np.uint8)
    return (
        np.unpackbits(octets, count=math.prod(shape), bitorder="little").view(bool).reshape(shape)
    )


@accelerated
def scale_survivors(x: Array, bits: Array, factor: float) -> Array:
    """Multiply each element by `factor` if its bit is set, and by 0 if not."""
    return x * (unpacked(bits, x.shape) * x.dtype.type(factor))
