"""Losses and scores, other than softmax cross-entropy."""

import numpy as np
import scipy.special

from tests.table.row import Row, fixed, floats, ints, spread


def _distance_rows(name, reference, shapes=((), (0, 3), (2, 17)), **options):
    return [
        Row(f"{name}-{shape}-{options}", lambda F, a, b: getattr(F, name)(a, b, **options),
            lambda a, b: reference(a - b), [spread(*shape), floats(*shape)],
            wrong=[[floats(3, 1), floats(3)], [ints(3, 2, 2), ints(3, 2, 2)]],
            unlike_chainer="NaN for no elements" if "mean" in name and 0 in shape else "")
        for shape in shapes
    ]  # fmt: skip


def _mean(x):
    return x.sum() / max(x.size, 1)


def _sigmoid_row(shape, normalize, reduce):
    def reference(x, t):
        p = scipy.special.expit(x)
        loss = -np.log(np.where(t == 1, p, 1 - p)) * (t >= 0)
        count = (t >= 0).sum() if normalize else len(x)
        return loss if reduce == "no" else loss.sum() / max(count, 1)

    return Row(
        f"sigmoid_cross_entropy-{shape}-{normalize}-{reduce}",
        lambda F, x, t: F.sigmoid_cross_entropy(x, t, normalize, reduce),
        reference,
        [floats(*shape), ints(2, *shape, low=-1)],
        wrong=[[floats(2), floats(2)], [floats(2, 1), ints(2, 2)]],
    )


def _r2(pred, true):
    return 1 - ((pred - true) ** 2).mean(0) / true.var(0)


ROWS = [
    *_distance_rows("squared_error", np.square),
    *_distance_rows("absolute_error", np.abs),
    *_distance_rows("mean_squared_error", lambda d: _mean(d * d)),
    *_distance_rows("mean_absolute_error", lambda d: _mean(abs(d))),
    *_distance_rows("huber_loss", lambda d: scipy.special.huber(0.7, d), delta=0.7, reduce="no"),
    *_distance_rows("huber_loss", lambda d: scipy.special.huber(1, d).sum(1),
                    [(0, 3), (2, 5, 3)], delta=1),
    _sigmoid_row((), True, "mean"),
    _sigmoid_row((0, 3), True, "mean"),
    _sigmoid_row((3, 7), True, "mean"),
    _sigmoid_row((3, 7), False, "mean"),
    _sigmoid_row((3, 7), True, "no"),
    Row("accuracy", lambda F, y, t: F.accuracy(y, t), lambda y, t: (y.argmax(1) == t).mean(),
        [spread(9, 3, 2), ints(3, 9, 2, low=-1)], order=0,
        wrong=[[floats(3, 4), ints(3, 3, 1)], [floats(3, 4, 2), ints(3, 3)],
               [floats(3, 4), floats(3)]]),
    Row("accuracy-ignoring", lambda F, y, t: F.accuracy(y, t, 2),
        lambda y, t: (y.argmax(1).ravel() == t)[t != 2].mean(),
        [spread(20, 3, 1, 1), ints(3, 20)], order=0),
    Row("accuracy-empty", lambda F, y, t: F.accuracy(y, t), lambda y, t: 0,
        [floats(0, 3), ints(3, 0)], order=0, unlike_chainer="NaN for no examples"),
    Row("binary_accuracy", lambda F, y, t: F.binary_accuracy(y, t), lambda y, t: 2 / 3,
        [fixed([0.0, -1, -1, 3]), fixed([1, 1, 0, -1], "i")], order=0,
        wrong=[[floats(2, 1), ints(2, 2)]]),
    Row("r2_score", lambda F, a, b: F.r2_score(a, b), lambda a, b: _r2(a, b).mean(),
        [floats(6, 3), floats(6, 3)], order=0, wrong=[[floats(2, 1), floats(2)]]),
    Row("r2_score-raw", lambda F, a, b: F.r2_score(a, b, multioutput="raw_values"), _r2,
        [floats(6, 2, 3), floats(6, 2, 3)], order=0),
    Row("r2_score-constant", lambda F, a, b: F.r2_score(a, b), lambda a, b: 0,
        [floats(3), fixed([0.1] * 3)], order=0),
]  # fmt: skip
