"""Losses and scores, other than softmax cross-entropy."""

import numpy as np
import scipy.spatial
import scipy.special
import scipy.stats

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
        wrong=[[ints(2, 2), ints(2, 2)], [floats(2, 1), ints(2, 2)]],
        unlike_chainer="" if shape else "It fails on 0-d input",
    )


def _r2(pred, true):
    return 1 - ((pred - true) ** 2).mean(0) / true.var(0)


def _per_example(loss, reduce):
    return loss if reduce == "no" else loss.sum() / max(len(loss), 1)


def _margin_rows(reduce, n):
    def contrastive(a, b, same):
        distance = np.linalg.norm(a - b, axis=1)
        return _per_example(np.where(same, distance, np.maximum(3 - distance, 0)) ** 2 / 2, reduce)

    def triplet(a, p, n):
        gap = np.linalg.norm(a - p, axis=1) ** 2 - np.linalg.norm(a - n, axis=1) ** 2
        return _per_example(np.maximum(gap + 0.5, 0), reduce)

    unlike = "" if n else "It refuses an empty batch"
    return [
        Row(f"contrastive-{reduce}-{n}", lambda F, *xs: F.contrastive(*xs, 3, reduce), contrastive,
            [floats(n, 3), floats(n, 3), ints(2, n)], unlike_chainer=unlike,
            wrong=[[floats(2, 3), floats(2, 3), ints(2, 3)]]),
        Row(f"triplet-{reduce}-{n}", lambda F, *xs: F.triplet(*xs, 0.5, reduce), triplet,
            [floats(n, 3)] * 3, wrong=[[floats(2, 3), floats(2, 3), floats(1, 3)]],
            unlike_chainer=unlike),
    ]  # fmt: skip


def _covariance(y, z):
    return np.cov(y.T, z.T, bias=True)[: y.shape[1], y.shape[1] :]


def _likelihood_rows(reduce):
    total = {"sum": np.sum, "mean": np.mean, "no": np.asarray}[reduce]
    return [
        Row(f"bernoulli_nll-{reduce}", lambda F, x, y: F.bernoulli_nll(x, y, reduce),
            lambda x, y: total(np.logaddexp(0, y) - x * y),
            [floats(2, 3, low=0, high=1), floats(2, 3)]),
        Row(f"gaussian_nll-{reduce}", lambda F, *xs: F.gaussian_nll(*xs, reduce),
            lambda x, m, v: total(-scipy.stats.norm.logpdf(x, m, np.exp(v / 2))),
            [floats(2, 3), floats(2, 3), floats(3)]),
        Row(f"gaussian_kl_divergence-{reduce}",
            lambda F, m, v: F.gaussian_kl_divergence(m, v, reduce),
            lambda m, v: total((m * m + np.exp(v) - v - 1) / 2), [floats(2, 3), floats(2, 3)]),
    ]  # fmt: skip


def _sampling_rows(n):
    def negative_sampling(x, t, W, drawn):
        p = scipy.special.expit(x @ W.T)
        loss = -np.log(p[range(n), t]) - np.log(1 - np.take_along_axis(p, drawn[:, 1:], 1)).sum(1)
        return loss * (t != -1)

    def black_out(x, t, W, drawn):
        p = scipy.special.softmax(np.take_along_axis(x @ W.T, np.c_[t, drawn], 1), 1)
        return -np.log(p[:, 0]) - np.log(1 - p[:, 1:]).sum(1)

    def sampled(reduce):
        return lambda F, x, t, W, s: F.negative_sampling(x, t, W, lambda _: s.copy(), 2, reduce)

    labelled = [floats(n, 3), ints(6, n), floats(6, 3), ints(6, n, 3)]
    padded = [floats(n, 3), fixed([2, -1, 0, 5, 2][:n], "i"), *labelled[2:]]
    unlike = "" if n else "It fails on an empty batch"
    return [
        Row(f"negative_sampling-{n}", sampled("sum"), lambda *xs: negative_sampling(*xs).sum(),
            padded, wrong=[[floats(n, 3), floats(n), *padded[2:]]]),
        Row(f"negative_sampling-no-{n}", sampled("no"), negative_sampling, padded),
        Row(f"black_out-{n}", lambda F, *xs: F.black_out(*xs), lambda *xs: _mean(black_out(*xs)),
            labelled, unlike_chainer=unlike),
        Row(f"black_out-no-{n}", lambda F, *xs: F.black_out(*xs, "no"), black_out, labelled,
            unlike_chainer=unlike),
    ]  # fmt: skip


def _clustering(x, labels, norm):
    groups = [x[:, labels == label].T for label in (1, 2, 3)]
    centres = np.array([group.mean(0) if len(group) else np.zeros(3) for group in groups])
    pull = [
        _mean(np.maximum(np.linalg.norm(group - centre, norm, 1) - 0.5, 0) ** 2)
        for group, centre in zip(groups, centres, strict=True)
    ]
    push = np.maximum(3 - scipy.spatial.distance.pdist(centres, "minkowski", p=norm), 0) ** 2
    return 2 * np.mean(pull), 3 * push.mean(), 0.5 * np.linalg.norm(centres, norm, 1).mean()


ROWS = [
    *_distance_rows("squared_error", np.square),
    *_distance_rows("squared_difference", np.square, [(2, 3)]),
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
    *(
        Row(f"hinge-{norm}-{reduce}-{n}",
            lambda F, x, t, o=(norm, reduce): F.hinge(x, t, *o),
            lambda x, t, p=power, r=reduce: _per_example(
                np.maximum(0, np.where(np.eye(4)[t], 1 - x, 1 + x)) ** p, r),
            [spread(n, 4, step=0.3), ints(4, n)], wrong=[[floats(2, 3), ints(3, 3)]],
            unlike_chainer="" if n else "NaN for no examples")
        for norm, power, reduce, n in [
            ("L1", 1, "mean", 3), ("L2", 2, "mean", 3), ("L2", 2, "no", 3), ("L1", 1, "mean", 0)
        ]
    ),
    *(
        row
        for reduce, n in [("mean", 7), ("no", 7), ("mean", 0)]
        for row in _margin_rows(reduce, n)
    ),
    Row("cross_covariance", lambda F, y, z: F.cross_covariance(y, z),
        lambda y, z: (_covariance(y, z) ** 2).sum() / 2, [floats(5, 3), floats(5, 2)],
        wrong=[[floats(5, 3), floats(4, 3)]]),
    Row("cross_covariance-no", lambda F, y, z: F.cross_covariance(y, z, "no"), _covariance,
        [floats(5, 3), floats(5, 2)]),
    Row("decov", lambda F, h: F.decov(h), lambda h: (np.triu(_covariance(h, h), 1) ** 2).sum(),
        [floats(5, 3)], wrong=[[floats(5)]]),
    Row("decov-no", lambda F, h: F.decov(h, "no"), lambda h: _covariance(h, h) * (1 - np.eye(3)),
        [floats(5, 3)]),
    Row("decov-empty", lambda F, h: F.decov(h), lambda h: 0, [floats(0, 3)],
        unlike_chainer="NaN for no examples"),
    *(row for reduce in ("sum", "mean", "no") for row in _likelihood_rows(reduce)),
    *(row for n in (5, 0) for row in _sampling_rows(n)),
    *(
        Row(f"discriminative_margin_based_clustering_loss-{batch}-{norm}",
            lambda F, x, t, p=norm: F.discriminative_margin_based_clustering_loss(
                x, t, 0.5, 1.5, 3, p, 2, 3, 0.5),
            lambda x, t, p=norm: tuple(
                np.mean([_clustering(*pair, p) for pair in zip(x, t, strict=True)], 0)),
            [floats(batch, 3, 4, 5), ints(4 - batch // 2, batch, 4, 5)],
            unlike_chainer=unlike)
        for batch, norm, unlike in [
            (1, 1, ""), (1, 2, "Its gradient is NaN"), (2, 2, "It fails on most batch sizes")
        ]
    ),
]  # fmt: skip
