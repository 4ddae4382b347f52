"""What each output of a model spells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import numpy as np


def as_texts(name: str, texts: Iterable[str]) -> list[str]:
    """Return a list of strings. A single string would pass for a list of its characters."""
    if isinstance(texts, str):
        raise TypeError(f"{name} must be a list of strings, not a string. Pass [{texts[:20]!r}].")
    texts = list(texts)
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"{name}[{position}] must be a string, not {type(text).__name__}.")
    return texts


def count_grams(texts: Iterable[str], max_length: int = 2, separator: str = " ") -> Counter[str]:
    """Count the runs of 1 to `max_length` characters. The longer ones stay within a word.

    Args:
        texts: Strings.
        max_length: The longest run.
        separator: The character between two words.

    Returns:
        A ``collections.Counter`` of the runs.

    >>> count_grams(["to too"])["to"]
    2
    """
    if max_length < 1:
        raise ValueError(f"max_length must be at least 1, but is {max_length}.")
    counts: Counter[str] = Counter()
    for text in as_texts("texts", texts):
        counts.update(text)
        for word in text.split(separator) if separator else [text]:
            for length in range(2, max_length + 1):
                counts.update(word[i : i + length] for i in range(len(word) - length + 1))
    return counts


class GramSet(tuple[str, ...]):
    """A tuple with the text of each symbol, in the order of the logits. The blank is "".

    If `grams` has no blank, it is put first. So ``GramSet("abc")`` is an alphabet for plain CTC.
    Store a set as ``list(grams)``.

    >>> grams = GramSet(["a", "b", "ab"])
    >>> grams, grams.blank
    (('', 'a', 'b', 'ab'), 0)
    """

    ids: dict[str, int]

    def __new__(cls, grams: Iterable[str]) -> Self:
        grams = as_texts("grams", list(grams))
        self = super().__new__(cls, map(str, grams if "" in grams else ["", *grams]))
        self.ids = {gram: position for position, gram in enumerate(self)}
        if len(self.ids) < len(self):
            raise ValueError(f"The gram {Counter(self).most_common(1)[0][0]!r} is listed twice.")
        return self

    @classmethod
    def from_corpus(
        cls,
        texts: Iterable[str],
        max_length: int = 2,
        *,
        min_count: int = 1,
        max_grams: int | None = None,
        separator: str = " ",
    ) -> Self:
        """Take every character of `texts`, and their commonest longer grams.

        Args:
            min_count: How often a longer gram must occur.
            max_grams: How many longer grams to take at most.
        """
        if max_grams is not None and max_grams < 0:
            raise ValueError(f"max_grams must not be negative, but is {max_grams}.")
        counts = count_grams(texts, max_length, separator)
        longer = [gram for gram, count in counts.items() if len(gram) > 1 and count >= min_count]
        longer.sort(key=lambda gram: (-counts[gram], gram))
        return cls(sorted(gram for gram in counts if len(gram) == 1) + longer[:max_grams])

    @property
    def blank(self) -> int:
        return self.ids[""]

    def table(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids of the grams in each text, and the texts' lengths.

        Entry ``[b, i, k]`` is for the ``k + 1`` characters that end at position `i` of text `b`;
        it is -1 if they are no gram. So ``[..., 0]`` holds the labels for CTC, and ``[..., 1]``
        the bigrams for `gram_ctc`.
        """
        texts = as_texts("texts", texts)
        lengths = np.array(list(map(len, texts)), np.int32)
        longest = max(1, *map(len, self))
        table = np.full((len(texts), lengths.max(initial=0), longest), -1, np.int32)
        for sample, text in enumerate(texts):
            for k in range(longest):
                ends = range(k + 1, len(text) + 1)
                table[sample, k : len(text), k] = [
                    self.ids.get(text[end - k - 1 : end], -1) for end in ends
                ]
            if (table[sample, : len(text), 0] < 0).any():
                _check_spelling(sample, text, table[sample] >= 0)
        return table, lengths


def _check_spelling(sample: int, text: str, is_gram: np.ndarray) -> None:
    reached = {0}
    for end in range(1, len(text) + 1):
        if any(end - 1 - k in reached for k in np.flatnonzero(is_gram[end - 1])):
            reached.add(end)
    if (stuck := max(reached)) < len(text):
        raise ValueError(
            f"The text of sample {sample} holds {text[stuck]!r} at position {stuck}, which no gram "
            "spells. Add it to the grams, or clean the text."
        )


def fitted(grams: Iterable[str], logits: Any) -> GramSet:
    """Return `grams` as a GramSet, which must have an entry for each symbol of the logits."""
    grams = grams if isinstance(grams, GramSet) else GramSet(grams)
    if len(grams) != logits.shape[2]:
        raise ValueError(
            f"The logits {logits.shape} have {logits.shape[2]} symbols, but there are "
            f"{len(grams)} grams with the blank. Give the model len(GramSet(grams)) outputs."
        )
    return grams
