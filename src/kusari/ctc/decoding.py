"""From logits to text."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from kusari.ctc.frames import Outputs, Text
from kusari.ctc.lexicon import Lexicon
from kusari.ctc.prefixes import Judged, Key, Prefix, Texts
from kusari.functions.loss.ctc_inputs import Frames
from kusari.kernels.lattice import log_softmax
from kusari.utils.docstrings import shares

LanguageModel = Callable[[Any, Any], float]


class Hypothesis(NamedTuple):
    """A result of `beam_search`.

    Attributes:
        text: A string, or without grams a tuple of ids.
        score: `log_prob` plus the language model's scores; results are ranked by it.
        log_prob: The log-probability of the paths that spell `text` and stayed in the beam.
    """

    text: Text
    score: float
    log_prob: float


def greedy_decode(
    xs: Frames,
    grams: Iterable[str] | None = None,
    input_length: Any = None,
    *,
    blank_symbol: int | None = None,
) -> list[Text]:
    """Return for each sample what the likeliest symbol of each frame spells.

    Args:
        xs: Logits or log-probabilities ``(time, batch, symbols)``, or a list of frames.
        grams: A `GramSet`, or what makes one. Without it, a text is a tuple of ids.
        input_length: The frames of each sample, if not all.
        blank_symbol: The blank's id if there are no grams; 0 by default.

    Returns:
        A list with a text for each sample.

    >>> logits = np.eye(3)[[1, 1, 0, 1, 2], None]
    >>> greedy_decode(logits, ["a", "to"]), greedy_decode(logits)
    (['aato'], [(1, 1, 2)])
    """
    outputs = Outputs(xs, grams, input_length, blank_symbol)
    join: Any = tuple if grams is None else lambda ids: "".join(outputs.pieces[v] for v in ids)
    return list(map(join, outputs.best_symbols()))


class _Search:
    def __init__(
        self, outputs: Outputs, lexicon: Lexicon | None, language_model: LanguageModel | None
    ) -> None:
        self.pieces, self.blank = outputs.pieces, outputs.blank
        self.lexicon, self.language_model = lexicon, language_model

    def judge(self, text: Any, following: Any) -> float:
        if self.lexicon is not None and not self.lexicon.allows(text, following):
            return -math.inf
        score = 0.0 if self.language_model is None else float(self.language_model(text, following))
        if not score < math.inf:
            raise ValueError(f"The language model gave {score} for {following!r} after {text!r}.")
        return score

    def after(self, judged: Judged, symbol: int) -> Judged | None:
        """Judge a gram character by character, so that every way to spell a text agrees."""
        text, piece = judged.text, self.pieces[symbol]
        if symbol not in judged.following:
            bonus = judged.bonus
            for k, character in enumerate(piece):
                if bonus > -math.inf:
                    bonus += self.judge(text + piece[:k], character)
            judged.following[symbol] = bonus
        bonus = judged.following[symbol]
        return Judged(text, piece, bonus) if bonus > -math.inf else None

    def advance(
        self, beam: dict[Key, Prefix], texts: Texts, log_probs: list[float], symbols: list[int]
    ) -> dict[Key, Prefix]:
        grown = {key: Prefix(old.judged) for key, old in beam.items()}
        has_judge = self.lexicon is not None or self.language_model is not None
        for key, old in beam.items():
            same = grown[key]
            same.add(self.blank, old.total + log_probs[self.blank])
            for last, mass in old.masses.items():
                if last != self.blank:
                    same.add(last, mass + log_probs[last])
            for symbol in symbols:
                if judged := self.after(old.judged, symbol) if has_judge else old.judged:
                    longer = texts.extended(key, self.pieces[symbol])
                    new = grown.get(longer) or grown.setdefault(longer, Prefix(judged))
                    new.add(symbol, old.mass_without(symbol) + log_probs[symbol])
        return {key: prefix for key, prefix in grown.items() if prefix.total > -math.inf}

    def run(
        self, logits: np.ndarray, width: int | None, tried: int | None, n_best: int | None
    ) -> list[Hypothesis]:
        empty = self.pieces[self.blank]
        texts = Texts(empty)
        beam = {texts.start: Prefix(Judged(empty, empty, 0.0))}
        beam[texts.start].add(self.blank, 0.0)
        for frame in log_softmax(logits):
            # Pruning before a frame, not after, leaves more texts that are able to end.
            if width is not None and len(beam) > width:
                best = heapq.nlargest(width, beam.items(), lambda e: e[1].total + e[1].judged.bonus)
                beam = dict(best)
            ranked = np.argsort(-frame, kind="stable")
            symbols = ranked[ranked != self.blank][:tried].tolist()
            beam = self.advance(beam, texts, frame.tolist(), symbols)
        # Without a judge, all texts share the `Judged` of the empty one.
        scores = {
            key: prefix.total + prefix.judged.bonus + self.judge(prefix.judged.text, None)
            for key, prefix in beam.items()
        }
        ended = sorted((key for key in beam if scores[key] > -math.inf), key=lambda k: -scores[k])
        return [Hypothesis(texts.spelled(k), scores[k], beam[k].total) for k in ended[:n_best]]


@shares(greedy_decode)
def beam_search(
    xs: Frames,
    grams: Iterable[str] | None = None,
    input_length: Any = None,
    *,
    beam_width: int | None = 16,
    n_best: int | None = 1,
    max_symbols: int | None = 32,
    lexicon: Lexicon | Iterable[str] | None = None,
    language_model: LanguageModel | None = None,
    blank_symbol: int | None = None,
) -> list[list[Hypothesis]]:
    """Return for each sample its best texts, best first, by prefix beam search.

    All paths that spell one text count towards it, however they cut it into grams. With None for
    both `beam_width` and `max_symbols` the search is exact, and takes exponential time.

    Args:
        beam_width: How many texts survive each frame.
        n_best: How many to return; None for all that are left. There may be fewer, even none, if
            the lexicon or the language model lets no survivor end.
        max_symbols: How many of each frame's likeliest symbols may extend a text.
        lexicon: The words that texts consist of. It warns if the grams do not suit them.
        language_model: ``language_model(text, character)`` gives a score to add for going on with
            that character, or for ending if it is None: a weighted log-probability, perhaps with a
            bonus for length. Minus infinity forbids it.

    Returns:
        For each sample a list of ``(text, score, log_prob)``.

    >>> logits = np.log([[[0.6, 0.4]]] * 2)
    >>> [(h.text, round(np.exp(h.score).item(), 2)) for h in beam_search(logits, "a", n_best=2)[0]]
    [('a', 0.64), ('', 0.36)]
    """
    limits = {"beam_width": beam_width, "n_best": n_best, "max_symbols": max_symbols}
    for name, limit in limits.items():
        if limit is not None and limit < 1:
            raise ValueError(f"{name} must be at least 1, or None for no limit, but is {limit}.")
    if lexicon is not None:
        if grams is None:
            raise ValueError("A lexicon needs grams, to know what each symbol spells.")
        lexicon = lexicon if isinstance(lexicon, Lexicon) else Lexicon(lexicon)
    outputs = Outputs(xs, grams, input_length, blank_symbol)
    if lexicon is not None and outputs.grams is not None:
        lexicon.warn_if_unspelled(outputs.grams)
    search = _Search(outputs, lexicon, language_model)
    return [search.run(logits, beam_width, max_symbols, n_best) for logits in outputs]
