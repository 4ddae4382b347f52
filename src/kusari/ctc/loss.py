"""The loss on plain text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from kusari.autograd import Variable, peek
from kusari.ctc.grams import fitted
from kusari.functions.loss.ctc import connectionist_temporal_classification, loss_on_grams
from kusari.functions.loss.ctc_inputs import Frames, as_integers, as_logits
from kusari.utils.docstrings import shares


@shares(connectionist_temporal_classification)
def gram_ctc_loss(
    xs: Frames,
    texts: Iterable[str],
    grams: Iterable[str],
    input_length: Any = None,
    reduce: str = "mean",
    *,
    zero_infinity: bool = False,
) -> Variable:
    """Return the Gram-CTC loss (Liu et al. 2017) of each text, for grams of any length.

    A path spells a text if merging repeated ids, dropping blanks and joining the grams gives it.
    The loss is minus the log-probability of all such paths; with single characters it is CTC.

    Args:
        xs: Logits ``(time, batch, symbols)``, or a list of frames.
        texts: A string for each sample.
        grams: A `GramSet`, or what makes one.

    >>> loss = gram_ctc_loss(np.zeros((2, 1, 4)), ["ab"], ["a", "b", "ab"])
    >>> np.exp(-loss.array).round(6).item()  # 4 paths of 16: a b, ab ab, ab blank, blank ab
    0.25
    """
    x = as_logits(xs)
    grams = fitted(grams, x)
    table, lengths = grams.table(texts)
    lengths = as_integers("texts", lengths, peek(x), "batch")
    table = as_integers("texts", table, peek(x), "batch, length, gram")
    return loss_on_grams(x, table, lengths, grams.blank, input_length, reduce, zero_infinity)
