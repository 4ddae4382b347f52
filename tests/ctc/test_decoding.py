"""Decoders, alignment, gram sets and error rates."""

import copy
import functools
import math
import pickle

import numpy as np
import pytest
from scipy.special import logsumexp

from kusari import ctc
from tests.ctc.enumeration import paths_by_text, random_case

UNPRUNED = {"beam_width": None, "max_symbols": None, "n_best": None}
cases = pytest.mark.parametrize(("seed", "longest"), [(s, n) for s in range(6) for n in (1, 3)])


def every_text(logits, frames, grams):
    return [paths_by_text(logits[:n, b], grams) for b, n in enumerate(frames)]


def totals(found):
    return {text: logsumexp([*paths.values()]) for text, paths in found.items()}


@cases
def test_unpruned_beam_matches_all_paths(seed, longest):
    logits, frames, _, grams = random_case(seed, longest)
    results = ctc.beam_search(logits, grams, frames, **UNPRUNED)
    for hypotheses, found in zip(results, every_text(logits, frames, grams), strict=True):
        assert {h.text: h.score for h in hypotheses} == pytest.approx(totals(found), abs=1e-9)
        assert [h.score for h in hypotheses] == sorted((h.score for h in hypotheses), reverse=True)


@cases
def test_pruning_never_overstates(seed, longest):
    logits, frames, _, grams = random_case(seed, longest)
    results = ctc.beam_search(logits, grams, frames, beam_width=2, max_symbols=2, n_best=3)
    for hypotheses, found in zip(results, every_text(logits, frames, grams), strict=True):
        assert len(hypotheses) == 3
        assert all(h.log_prob <= totals(found)[h.text] + 1e-9 for h in hypotheses)


@cases
def test_lexicon_and_language_model_rescore_whole_texts(seed, longest):
    def model(text, following):
        return -0.3 * len(text) if following is None else math.sin(len(text) + ord(following))

    def bonus(text):
        return model(text, None) + sum(model(text[:i], c) for i, c in enumerate(text))

    logits, frames, _, grams = random_case(seed, longest)
    lexicon = ctc.Lexicon(["a", "aaa"], separator="b")
    results = ctc.beam_search(
        logits, grams, frames, lexicon=lexicon, language_model=model, **UNPRUNED
    )
    for hypotheses, found in zip(results, every_text(logits, frames, grams), strict=True):
        wanted = {
            text: total + bonus(text)
            for text, total in totals(found).items()
            if not text or set(text.split("b")) <= lexicon.words
        }
        assert {h.text: h.score for h in hypotheses} == pytest.approx(wanted, abs=1e-9)


@cases
def test_greedy_and_alignment_take_the_best_path(seed, longest):
    logits, frames, texts, grams = random_case(seed, longest)
    greedy = ctc.greedy_decode(logits, grams, frames)
    alignments = ctc.align(logits, texts, grams, frames)
    for b, found in enumerate(every_text(logits, frames, grams)):
        assert greedy[b] == max(found, key=lambda text: max(found[text].values()))
        if not (paths := found[texts[b]]):
            assert alignments[b] is None
            continue
        path = np.full(frames[b], grams.blank)
        for span in alignments[b]:
            path[span.start : span.stop] = grams.ids[span.text]
        assert tuple(path) == max(paths, key=paths.get)
        assert "".join(span.text for span in alignments[b]) == texts[b]


def test_ids_without_grams():
    logits = np.log(np.eye(3)[[1, 2, 1, 1, 0], None] * 0.7 + 0.1)
    assert ctc.greedy_decode(list(logits), blank_symbol=2) == [(1, 1, 0)]
    assert ctc.beam_search(logits, blank_symbol=2)[0][0].text == (1, 1, 0)
    (spans,) = ctc.align(logits, [[1, 1, 0]], blank_symbol=2)
    assert spans[1] == ((1,), 2, 4, pytest.approx(0.8))


def test_no_frames():
    logits = np.zeros((2, 2, 2))
    assert ctc.greedy_decode(logits, "a", [0, 0]) == ["", ""]
    assert ctc.beam_search(logits, "a", [0, 0])[0] == [("", 0, 0)]
    assert ctc.align(logits, ["", "a"], "a", [0, 0]) == [[], None]


ZEROS = np.zeros((2, 1, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ctc.greedy_decode(ZEROS * np.nan), "Frame 0 of sample 0"),
        (lambda: ctc.greedy_decode(ZEROS, "abc"), "3 symbols, but there are 4 grams"),
        (lambda: ctc.greedy_decode(ZEROS, "ab", blank_symbol=2), "their blank at 0"),
        (lambda: ctc.greedy_decode(ZEROS, "ab", [3]), "sample 0 is 3"),
        (lambda: ctc.beam_search(ZEROS, beam_width=0), "beam_width"),
        (lambda: ctc.beam_search(ZEROS, lexicon=["a"]), "needs grams"),
        (lambda: ctc.beam_search(ZEROS, "ab", lexicon="ab"), "list of strings"),
        (lambda: ctc.beam_search(ZEROS, language_model=lambda *_: np.nan), "gave nan"),
        (lambda: ctc.align(ZEROS, [[1, 7]]), "sample 0 holds 7"),
        (lambda: ctc.align(ZEROS, ["a"]), "integer ids"),
        (lambda: ctc.align(ZEROS, ["a", "b"], "ab"), "2 texts"),
        (lambda: ctc.gram_ctc_loss(ZEROS, ["abé"], "ab"), "sample 0 holds 'é' at position 2"),
        (lambda: ctc.GramSet("aba"), "'a' is listed twice"),
        (lambda: ctc.word_error_rate([""], ["a"]), "all empty"),
        (lambda: ctc.character_error_rate(["a"], []), "1 references for 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_gram_set_from_a_corpus():
    texts = ["the then", "he"]
    assert ctc.count_grams(texts, 3)["the"] == 2 and "e t" not in ctc.count_grams(texts, 3)
    grams = ctc.GramSet.from_corpus(texts, 3, min_count=2)
    assert grams == ("", " ", "e", "h", "n", "t", "he", "th", "the")
    assert ctc.GramSet.from_corpus(texts, 3, max_grams=1) == grams[:7]
    for twin in (pickle.loads(pickle.dumps(grams)), copy.deepcopy(grams), ctc.GramSet(list(grams))):
        assert twin == grams and twin.ids == grams.ids


def test_a_character_may_exist_only_inside_a_gram():
    assert ctc.GramSet(["u", "qu"]).table(["qu"])[0].tolist() == [[[-1, -1], [1, 2]]]


def test_only_emitted_grams_are_kept():
    logits = np.eye(5)[[3, 3, 0, 4, 0, 4, 3], None]
    kept = ctc.keep_emitted(["a", "b", "ab", "ba"], [(logits, [6])], min_count=2)
    assert kept == ("", "a", "b", "ba")


def test_edit_distance_matches_its_definition(rng):
    @functools.cache
    def distance(a, b):
        if not a or not b:
            return len(a + b)
        changed = distance(a[1:], b[1:]) + (a[0] != b[0])
        return min(changed, distance(a[1:], b) + 1, distance(a, b[1:]) + 1)

    for _ in range(100):
        a, b = ("".join(rng.choice(list("abc"), rng.randint(8))) for _ in range(2))
        assert ctc.edit_distance(a, b) == distance(a, b)


def test_error_rates_pool_the_whole_set():
    assert ctc.word_error_rate(["a b  c", "d"], ["a c", "d e"]) == 0.5
    assert ctc.character_error_rate([np.array([1, 2, 3]), [4]], [(1, 2, 3), ()]) == 0.25
