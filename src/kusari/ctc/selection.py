"""Pruning a gram set to what a trained model uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from kusari.ctc.frames import Outputs
from kusari.ctc.grams import GramSet
from kusari.functions.loss.ctc_inputs import Frames


def keep_emitted(
    grams: Iterable[str], batches: Iterable[tuple[Frames, Any]], min_count: int = 1
) -> GramSet:
    """Return the blank, the characters, and the longer grams that greedy decoding really emits.

    The order stays, so ``[grams.ids[gram] for gram in kept]`` picks the rows to keep from the
    model's last layer.

    Args:
        grams: The `GramSet` that the model was trained with.
        batches: Pairs of a trained model's logits and their `input_length`, which may be None.
        min_count: How often a longer gram must be emitted.

    Returns:
        A smaller `GramSet`.

    >>> logits = np.eye(5)[[1, 4, 0], None]
    >>> keep_emitted(["a", "b", "ab", "ba"], [(logits, None)])
    ('', 'a', 'b', 'ba')
    """
    grams = GramSet(grams)
    counts: Counter[int] = Counter()
    for xs, input_length in batches:
        for symbols in Outputs(xs, grams, input_length, None).best_symbols():
            counts.update(symbols)
    return GramSet(gram for i, gram in enumerate(grams) if len(gram) < 2 or counts[i] >= min_count)
