"""Error rates."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from kusari.ctc.grams import as_texts
from kusari.utils.docstrings import shares


def edit_distance(reference: Sequence[Hashable], hypothesis: Sequence[Hashable]) -> int:
    """Count the fewest substitutions, insertions and deletions that turn one into the other.

    Args:
        reference: Any sequence, such as a string.
        hypothesis: Another.

    Returns:
        The count.

    >>> edit_distance("kitten", "sitting")
    3
    """
    shorter, longer = sorted((reference, hypothesis), key=len)
    codes: dict[Hashable, int] = {}
    columns = np.array([codes.setdefault(item, len(codes)) for item in longer])
    row = offsets = np.arange(len(longer) + 1)
    for item in shorter:
        below = row + 1
        np.minimum(below[1:], row[:-1] + (columns != codes.get(item, -1)), out=below[1:])
        row = np.minimum.accumulate(below - offsets) + offsets  # any run of insertions at once
    return int(row[-1])


def _error_rate(references: list[Any], hypotheses: list[Any]) -> float:
    if len(references) != len(hypotheses):
        raise ValueError(
            f"There are {len(references)} references for {len(hypotheses)} hypotheses."
        )
    if not (total := sum(map(len, references))):
        raise ValueError("The references are all empty, so there is no rate.")
    return sum(map(edit_distance, references, hypotheses)) / total


def _listed(texts: Any) -> list[Any]:
    return [texts] if isinstance(texts, str) else list(texts)


def character_error_rate(references: Iterable[Any], hypotheses: Iterable[Any]) -> float:
    """Return the edits in all pairs over the characters in all references. Spaces count.

    Args:
        references: The right texts: a string, or a list of strings or of sequences of ids.
        hypotheses: The recognized ones, likewise.

    Returns:
        A number from 0 on, which may exceed 1.

    >>> character_error_rate(["four", "five"], ["for", "five"])
    0.125
    """
    return _error_rate(_listed(references), _listed(hypotheses))


@shares(character_error_rate)
def word_error_rate(references: Iterable[str], hypotheses: Iterable[str]) -> float:
    """Like `character_error_rate`, for words between white space.

    >>> word_error_rate("one two", "one too")
    0.5
    """
    return _error_rate(
        [text.split() for text in as_texts("references", _listed(references))],
        [text.split() for text in as_texts("hypotheses", _listed(hypotheses))],
    )
