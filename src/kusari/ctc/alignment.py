"""Where in time each part of a known text lies."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kusari.ctc.frames import Outputs, Text, on_host
from kusari.functions.loss.ctc_inputs import Frames, checked_labels
from kusari.kernels.lattice import HOPELESS, Lattice, log_softmax


class Span(NamedTuple):
    """One gram of an alignment.

    Attributes:
        text: The gram, or without grams a tuple of its id.
        start: Its first frame.
        stop: The frame after its last.
        probability: The mean probability of its symbol over those frames.
    """

    text: Text
    start: int
    stop: int
    probability: float


def _best_path(log_probs: np.ndarray, grams: np.ndarray, blank: int) -> list[int] | None:
    """Return the symbol of each frame on the likeliest path through one text's lattice."""
    lattice = Lattice(grams[None], blank)
    mass, choices = lattice.start(), []
    for frame in log_probs:
        edges = lattice.arrivals(mass)
        choices.append(edges.argmax(0).astype(np.min_scalar_type(len(edges))))
        mass = edges.max(0) + lattice.emissions(frame[None])
    j, i = int(mass[:, 0, -1].argmax()), len(grams)
    if mass[j, 0, i] < -HOPELESS:
        return None
    path = []
    for choice in reversed(choices):
        path.append(int(lattice.ids[j, 0, i]))
        if (source := int(choice[j, 0, i])) < len(mass):
            j, i = source, i - j
    return path[::-1]


def _table(outputs: Outputs, texts: Any) -> tuple[np.ndarray, np.ndarray]:
    if outputs.grams is not None:
        return outputs.grams.table(texts)
    rows = [np.asarray(on_host(ids)) for ids in texts]
    if any(row.ndim != 1 or (row.size and row.dtype.kind not in "iu") for row in rows):
        raise TypeError("Without grams, each text must be a sequence of integer ids.")
    lengths = np.array(list(map(len, rows)), np.int64)
    labels = np.zeros((len(rows), lengths.max(initial=0)), np.int64)
    for padded, row in zip(labels, rows, strict=True):
        padded[: len(row)] = row
    names = "The text", "The length"
    return checked_labels(names, labels, lengths, outputs.logits, outputs.blank)[0][
        ..., None
    ], lengths


def align(
    xs: Frames,
    texts: Iterable[str] | Iterable[Sequence[int]],
    grams: Iterable[str] | None = None,
    input_length: Any = None,
    *,
    blank_symbol: int | None = None,
) -> list[list[Span] | None]:
    """Return for each sample the grams of the likeliest path that spells its text.

    Frames outside the spans are blanks.

    Args:
        xs: Logits or log-probabilities ``(time, batch, symbols)``, or a list of frames.
        texts: A string for each sample, or without grams a sequence of ids.
        grams: A `GramSet`, or what makes one.
        input_length: The frames of each sample, if not all.
        blank_symbol: The blank's id if there are no grams; 0 by default.

    Returns:
        For each sample a list of ``(text, start, stop, probability)``, or None if no path spells
        it.

    >>> (spans,) = align(9 * np.eye(3)[[0, 1, 1, 0, 2], None], ["hi"], "hi")
    >>> [span[:3] for span in spans]
    [('h', 1, 3), ('i', 4, 5)]
    """
    outputs = Outputs(xs, grams, input_length, blank_symbol)
    table, lengths = _table(outputs, texts)
    if len(table) != len(outputs.frames):
        raise ValueError(
            f"There are {len(table)} texts, but the logits {outputs.logits.shape} have "
            f"{len(outputs.frames)} samples. Their axes must be (time, batch, symbols)."
        )
    return [
        _spans(outputs, log_softmax(logits), ids[:length])
        for logits, ids, length in zip(outputs, table, lengths, strict=True)
    ]


def _spans(outputs: Outputs, log_probs: np.ndarray, grams: np.ndarray) -> list[Span] | None:
    path = _best_path(log_probs, grams, outputs.blank)
    if path is None:
        return None
    spans, stop = [], 0
    for symbol, run in itertools.groupby(path):
        start, stop = stop, stop + len(list(run))
        if symbol != outputs.blank:
            probability = float(np.exp(log_probs[start:stop, symbol]).mean())
            spans.append(Span(outputs.pieces[symbol], start, stop, probability))
    return spans
