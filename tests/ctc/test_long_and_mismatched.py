"""Beam search on long inputs, and with a lexicon that does not suit the grams."""

import warnings

import numpy as np
import pytest

from kusari import ctc
from kusari.ctc import prefixes

GRAMS = ctc.GramSet("acdgot ")
CAT = np.eye(len(GRAMS))[[GRAMS.ids[c] for c in "cat"], None] * 9


@pytest.mark.parametrize("grams", [None, ["a", "b", "ab", "bab"]])
@pytest.mark.parametrize("language_model", [None, lambda text, _: -0.01 * (len(text) % 5)])
def test_chunks_do_not_change_the_results(grams, language_model, monkeypatch):
    logits = np.random.RandomState(0).randn(80, 2, 5) * 2
    results = []
    for chunk in 1, 3, 16, 10_000:  # the last keeps every text whole
        monkeypatch.setattr(prefixes, "CHUNK", chunk)
        results.append(ctc.beam_search(logits, grams, n_best=8, language_model=language_model))
    assert len(results[0][0][0].text) > 32
    assert all(result == results[-1] for result in results)


def test_keys_do_not_grow_with_the_text():
    texts = prefixes.Texts(())
    key = texts.start
    for symbol in range(1000):
        key = texts.extended(key, (symbol,))
        assert len(key[1]) <= prefixes.CHUNK
    assert key == texts.extended(texts.start, tuple(range(1000)))
    assert texts.spelled(key) == tuple(range(1000))


@pytest.mark.parametrize(
    "words",
    [["cat\n", "dog\n"], ["cat\r\n", "dog", "a"], ["CAT", "DOG"], ["\ufeffcat", "a"], ["кот"]],
)
def test_words_that_no_gram_spells_are_warned_of_once(words):
    lexicon = ctc.Lexicon(words)
    with pytest.warns(UserWarning, match="cannot spell") as caught:
        for _ in range(2):
            ctc.beam_search(CAT, GRAMS, lexicon=lexicon)
    assert [w.filename for w in caught] == [__file__]


@pytest.mark.parametrize(
    "grams, words",
    [(GRAMS, ["cat", "dog", "café"]), (["a", "c", "do", "g ", "x", "t", "y"], ["cat", "dog"])],
)
def test_a_fitting_lexicon_is_not_warned_of(grams, words):
    with warnings.catch_warnings(action="error"):
        assert ctc.beam_search(CAT, grams, lexicon=words)[0][0].text == "cat"
