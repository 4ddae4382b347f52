"""CTC and bigram Gram-CTC, against a sum over every path."""

import itertools

import numpy as np
from scipy.special import softmax

from tests.table.row import Row, fixed, floats

GRAMS = ["", "a", "b", "ab"]


def _losses(x, texts, frames):
    probs, totals = softmax(x, 2), np.zeros(len(texts))
    for b, n in enumerate(frames):
        for path in itertools.product(range(x.shape[2]), repeat=n):
            if "".join(GRAMS[v] for v, _ in itertools.groupby(path)) == texts[b]:
                totals[b] += probs[range(n), b, path].prod()
    return -np.log(totals)


def _int32(*arrays):
    return [fixed(values, np.int32) for values in arrays]


ROWS = [
    Row("connectionist_temporal_classification",
        lambda F, x, t: F.connectionist_temporal_classification(F.separate(x), t, 0),
        lambda x, t: _losses(x, ["ab", "bb"], [4, 4]).mean(),
        [floats(4, 2, 3), *_int32([[1, 2], [2, 2]])], order=1,
        wrong=[[floats(4, 2, 3), floats(2, 2)], [floats(4, 2, 3), *_int32([[1]])]]),
    Row("connectionist_temporal_classification-padded",
        lambda F, x, t, *n: F.connectionist_temporal_classification(F.separate(x), t, 0, *n, "no"),
        lambda x, *_: _losses(x, ["ab", "b"], [4, 2]),
        [floats(4, 2, 3), *_int32([[1, 2], [2, 0]], [4, 2], [2, 1])], order=1),
    Row("gram_ctc", lambda F, x, *labels: F.gram_ctc(x, *labels, 0),
        lambda x, *_: _losses(x, ["abab", "baab"], [4, 4]).mean(),
        [floats(4, 2, 4), *_int32([[1, 2, 1, 2], [2, 1, 1, 2]], [[-1, 3, -1, 3], [-1, -1, -1, 3]])],
        order=1, unlike_chainer="Chainer has no Gram-CTC."),
]  # fmt: skip
