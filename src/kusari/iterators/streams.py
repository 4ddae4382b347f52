"""The global random streams, NumPy's and Python's, as data workers need them."""

from __future__ import annotations

import hashlib
import pickle
import random
from typing import Any

import numpy as np


def get_streams() -> bytes:
    """Return the state of both streams, in a form that can be compared."""
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def set_streams(streams: bytes) -> None:
    """Go back to what `get_streams` returned."""
    numpy_state, python_state = pickle.loads(streams)
    np.random.set_state(numpy_state)
    random.setstate(python_state)


def new_seed() -> int:
    """Return a 63-bit seed that follows from NumPy's stream, whose draws stay as they would be."""
    state: Any = np.random.get_state(legacy=False)
    if state["bit_generator"] != "MT19937" or state["state"]["pos"] == 0:
        return int(np.random.randint(2**63, dtype=np.int64))
    key, position = state["state"]["key"], state["state"]["pos"]
    digest = hashlib.sha256(key.tobytes() + b"%d" % position).digest()
    # The Mersenne Twister never reads the low bits of its first word again. Changing them makes
    # the next seed differ from this one, and `np.random.seed` and snapshots still govern both.
    key[0] ^= int.from_bytes(digest[-4:]) >> 1
    np.random.set_state(state)
    return int.from_bytes(digest[:8]) >> 1


def seed_example(seed: int, number: int) -> None:
    """Give both streams the state that belongs to the `number`-th example served under `seed`."""
    words = [*divmod(seed, 2**32), *divmod(number, 2**32)]
    np.random.seed(words)
    random.seed(1 << 128 | seed << 64 | number)  # a longer key: both use the same generator
