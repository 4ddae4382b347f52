"""Variances, gathers, masks and softened targets, none of which Chainer has."""

import operator
from functools import partial

import numpy as np
from scipy.special import expit, log_softmax

from tests.table.row import Row, fixed, floats, ints

New = partial(Row, unlike_chainer="It lacks this.")
RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_MASK = fixed([[True, False, True], [False, False, True]])


def _var_row(shape, axis=None, keepdims=False, ddof=0):
    return New(
        f"var-{shape}-{axis}-{keepdims}-{ddof}",
        lambda F, x: F.var(x, axis, keepdims, ddof=ddof),
        lambda x: x.var(axis, keepdims=keepdims, ddof=ddof),
        [floats(*shape)],
        wrong=[[ints(3, *shape)], *[[floats(*[1] * len(shape))]] * ddof],
    )


def _take_row(shape, indexes, axis):
    return New(
        f"take_along_axis-{shape}-{indexes}-{axis}",
        lambda F, x, i: F.take_along_axis(x, i, axis),
        lambda x, i: np.take_along_axis(x, i, axis),
        [floats(*shape), ints(shape[axis], *indexes, low=-shape[axis])],
        wrong=[[floats(*shape), floats(*indexes)], [floats(2, 3, 2), ints(1, 3, 2, 3)]],
    )


def _compare_rows(relation):
    holds = getattr(operator, RELATIONS[relation])
    return [
        New(f"compare-{relation}", lambda F, a, b: F.compare(a, relation, b), holds,
            [fixed([[1.0], [np.nan]]), fixed([0.0, 1, 2, np.nan])], order=0,
            wrong=[[floats(2), floats(3)]]),
        *(New(f"compare-{n}-{relation}", lambda F, b, n=n: F.compare(n, relation, b),
              partial(holds, n), [fixed([0, 1, 2], np.uint8)], order=0)
          for n in (1, 1.5, -1)),
    ]  # fmt: skip


def _smoothing_row(shape, weighted=False, **options):
    weights = np.arange(1.0, shape[1] + 1) if weighted else None

    def reference(x, t):
        targets = 0.75 * np.eye(shape[1])[t] + 0.25 / shape[1]
        terms = targets * np.moveaxis(log_softmax(x, 1), 1, -1) * (weights if weighted else 1)
        losses = -terms.sum(-1) * (t != -1)
        count = (t != -1).sum() if options.get("normalize", True) else len(x)
        return losses if "reduce" in options else losses.sum() / max(count, 1)

    return New(
        f"softmax_cross_entropy-smoothed-{shape}-{weighted}-{options}",
        lambda F, x, t: F.softmax_cross_entropy(
            x, t, class_weight=weights, label_smoothing=0.25, **options
        ),
        reference,
        [floats(*shape), ints(shape[1], shape[0], *shape[2:], low=-1)],
        wrong=[[floats(*shape), ints(2, 7)]],
    )


def _soft_sigmoid_row(shape, normalize=True, reduce="mean"):
    def reference(x, t):
        losses = -t * np.log(expit(x)) - (1 - t) * np.log(expit(-x))
        return losses if reduce == "no" else losses.sum() / max(t.size if normalize else len(t), 1)

    return New(
        f"sigmoid_cross_entropy-soft-{shape}-{normalize}-{reduce}",
        lambda F, x, t: F.sigmoid_cross_entropy(x, t, normalize, reduce),
        reference,
        [floats(*shape), floats(*shape, low=0.1, high=0.9)],
        wrong=[[floats(2), fixed([0.5, 1.5])], [floats(1), fixed([np.nan])]],
        error="ValueError",
    )


ROWS = [
    _var_row(()),
    _var_row((2, 17)),
    _var_row((0, 3), 1),
    _var_row((3, 4), -1, True, 1),
    _var_row((2, 3, 4), (0, 2), ddof=1),
    _take_row((4,), (6,), 0),
    _take_row((2, 3), (2, 5), -1),
    _take_row((0, 3), (0, 2), 1),
    _take_row((2, 3, 1), (1, 2, 4), 1),
    *(row for relation in RELATIONS for row in _compare_rows(relation)),
    New("where-number", lambda F, c, x: F.where(c, x, -3), lambda c, x: np.where(c, x, -3),
        [_MASK, floats(3)]),
    New("where-two-numbers", lambda F, c: F.where(c, 2, 0.5), lambda c: np.where(c, 2, 0.5),
        [_MASK], order=0),
    New("where-number-among-integers", lambda F, c, x: F.where(c, 300, x),
        lambda c, x: np.where(c, 300, x), [_MASK, ints(9, 3)], order=0,
        wrong=[[_MASK, fixed([1], np.uint8)]]),
    New("where-as-and", lambda F, a, b: F.where(a, b, False), np.logical_and,
        [_MASK, fixed([True, True, False])], order=0),
    _smoothing_row((9, 3)),
    _smoothing_row((0, 3)),
    _smoothing_row((2, 3, 4), normalize=False),
    _smoothing_row((2, 3, 4), weighted=True, reduce="no"),
    New("softmax_cross_entropy-smoothed-soft",
        lambda F, x, t: F.softmax_cross_entropy(x, t, label_smoothing=0.5),
        lambda x, t: -((t + 0.5) / 2 * log_softmax(x, 1)).sum(), [floats(1, 2), fixed([[1.0, 0]])]),
    _soft_sigmoid_row(()),
    _soft_sigmoid_row((0, 2), normalize=False),
    _soft_sigmoid_row((3, 4)),
    _soft_sigmoid_row((3, 4), normalize=False),
    _soft_sigmoid_row((3, 4), reduce="no"),
]  # fmt: skip
