"""The texts in a beam, kept so that extending and comparing them takes constant time."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

Key = tuple[int, Any]
"""A text as the number of all but its last chunk, and that chunk. Equal texts have equal keys."""

CHUNK = 16


class Texts:
    """Makes the keys of texts, which are strings or tuples like `empty`."""

    def __init__(self, empty: Any) -> None:
        self.start: Key = -1, empty
        self._heads: list[Key] = []
        self._numbers: dict[Key, int] = {}

    def extended(self, key: Key, piece: Any) -> Key:
        head, tail = key[0], key[1] + piece
        while len(tail) > CHUNK:
            full, tail = (head, tail[:CHUNK]), tail[CHUNK:]
            head = self._numbers.setdefault(full, len(self._heads))
            if head == len(self._heads):
                self._heads.append(full)
        return head, tail

    def spelled(self, key: Key) -> Any:
        chunks = [key[1]]
        while key[0] >= 0:
            key = self._heads[key[0]]
            chunks.append(key[1])
        join: Any = "".join if isinstance(key[1], str) else tuple
        return join(itertools.chain.from_iterable(reversed(chunks)))


class Judged:
    """What a lexicon and a language model say of the text ``before + piece``."""

    def __init__(self, before: Any, piece: Any, bonus: float) -> None:
        self._before, self._piece, self.bonus = before, piece, bonus
        self.following: dict[int, float] = {}  # the bonus after each symbol

    @functools.cached_property
    def text(self) -> Any:
        """Joined late, since few texts stay in the beam for long enough to be asked."""
        return self._before + self._piece


def _log_add(a: float, b: float) -> float:
    low, high = (a, b) if a < b else (b, a)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


class Prefix:
    """A text in the beam. `masses` splits its log-probability by the paths' last symbol."""

    __slots__ = ("judged", "masses", "total")

    def __init__(self, judged: Judged) -> None:
        self.judged, self.total = judged, -math.inf
        self.masses: dict[int, float] = {}

    def add(self, symbol: int, mass: float) -> None:
        self.masses[symbol] = _log_add(self.masses.get(symbol, -math.inf), mass)
        self.total = _log_add(self.total, mass)

    def mass_without(self, symbol: int) -> float:
        if symbol not in self.masses:
            return self.total
        rest = -math.inf
        for last, mass in self.masses.items():
            if last != symbol:
                rest = _log_add(rest, mass)
        return rest
