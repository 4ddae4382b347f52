"""Sequence labelling with CTC and Gram-CTC: gram sets, decoders, alignment and error rates."""

from kusari.ctc.alignment import Span, align
from kusari.ctc.decoding import Hypothesis, beam_search, greedy_decode
from kusari.ctc.grams import GramSet, count_grams
from kusari.ctc.lexicon import Lexicon
from kusari.ctc.loss import gram_ctc_loss
from kusari.ctc.scoring import character_error_rate, edit_distance, word_error_rate
from kusari.ctc.selection import keep_emitted

__all__ = [
    "GramSet",
    "Hypothesis",
    "Lexicon",
    "Span",
    "align",
    "beam_search",
    "character_error_rate",
    "count_grams",
    "edit_distance",
    "gram_ctc_loss",
    "greedy_decode",
    "keep_emitted",
    "word_error_rate",
]
