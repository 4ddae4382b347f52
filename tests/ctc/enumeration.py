"""The oracle: every path, one by one."""

import itertools
from collections import defaultdict

import numpy as np
from scipy.special import log_softmax, logsumexp

from kusari.ctc import GramSet


def paths_by_text(logits, grams):
    """Map each text to the paths that spell it, and their log-probabilities."""
    log_probs, found = log_softmax(logits.astype(float), 1), defaultdict(dict)
    for path in itertools.product(range(len(grams)), repeat=len(logits)):
        text = "".join(grams[symbol] for symbol, _ in itertools.groupby(path))
        found[text][path] = sum(log_probs[t, symbol] for t, symbol in enumerate(path))
    return found


def loss_and_grad(logits, grams, text):
    paths = paths_by_text(logits, grams)[text]
    if not paths:
        return 1e10, np.zeros(logits.shape)
    total = logsumexp([*paths.values()])
    grad = np.exp(log_softmax(logits.astype(float), 1))
    for path, log_prob in paths.items():
        grad[range(len(path)), path] -= np.exp(log_prob - total)
    return -total, grad


def random_case(seed, longest, batch=3):
    """Return logits padded with NaN, their lengths, texts, and grams with the blank anywhere."""
    rng = np.random.RandomState(seed)
    longer = ["".join(g) for n in range(2, longest + 1) for g in itertools.product("ab", repeat=n)]
    grams = GramSet(rng.permutation(["", "a", "b", *rng.permutation(longer)[:2]]))
    frames = np.array([4, *rng.randint(1, 5, batch - 1)])
    logits = rng.randn(4, batch, len(grams)) * rng.choice([1, 3, 40])
    logits = logits.astype(np.float32).astype(float)
    logits[np.arange(4)[:, None] >= frames] = np.nan
    texts = ["".join(rng.choice(grams, rng.randint(n + 2))) for n in frames]
    return logits, frames, texts, grams
