"""Operators, shapes, sums, products and the common activations."""

import operator

import numpy as np
import scipy.special

from tests.table.row import Row, elementwise, fixed, floats, ints, positive, spread


def _operator_rows(name, maker):
    op = getattr(operator, name)
    pairs = [((), ()), ((0, 3), (3,)), ((2, 17), (2, 17)), ((2, 1, 3), (4, 1))]
    return [
        *(
            Row(f"{name}-{a}-{b}", lambda F, x, y: op(x, y), op, [maker(*a), maker(*b)],
                wrong=[[maker(2), maker(3)]])
            for a, b in pairs
        ),
        *elementwise(f"{name}-number", lambda x: op(x, 1.5), maker,
                     lambda F, x: op(x, np.float64(1.5)), wrong=()),
        *elementwise(f"{name}-reflected", lambda x: op(1.5, x), maker,
                     lambda F, x: op(1.5, x), wrong=()),
    ]  # fmt: skip


def _matmul_row(a, b, transa=False, transb=False):
    def reference(x, y):
        return (x.swapaxes(-1, -2) if transa else x) @ (y.swapaxes(-1, -2) if transb else y)

    return Row(
        f"matmul-{a}-{b}-{transa}-{transb}",
        lambda F, x, y: F.matmul(x, y, transa, transb),
        reference,
        [floats(*a), floats(*b)],
        wrong=[[floats(2, 3), floats(4, 5)]],
    )


ROWS = [
    *(row for name in ("add", "sub", "mul") for row in _operator_rows(name, floats)),
    *(row for name in ("truediv", "pow") for row in _operator_rows(name, positive)),
    Row("floordiv-multiples", lambda F, x: x // 41, lambda x: x // 41,
        [fixed([41.0, 82, 90, -41])], order=0,
        unlike_chainer="It multiplies by a rounded reciprocal."),
    Row("pow-at-zero", lambda F, x: x ** F.cast(np.arange(3.0), x.dtype),
        lambda x: x ** np.arange(3), [fixed([[0.0], [2]])],
        unlike_chainer="Its slope of 0 ** 0 is NaN."),
    *elementwise("neg", np.negative, call=lambda F, x: -x, wrong=()),
    *elementwise("absolute", np.abs),
    *elementwise("relu", lambda x: np.maximum(x, 0)),
    *elementwise("relu6", lambda x: np.clip(x, 0, 6), lambda *shape: spread(*shape, step=0.5)),
    *elementwise("clipped_relu", lambda x: np.clip(x, 0, 0.5),
                 call=lambda F, x: F.clipped_relu(x, 0.5)),
    *elementwise("leaky_relu", lambda x: np.maximum(x, 0.2 * x)),
    *elementwise("leaky_relu-negative", np.abs, call=lambda F, x: F.leaky_relu(x, -1)),
    *elementwise("elu", lambda x: np.where(x > 0, x, 0.7 * np.expm1(x)),
                 call=lambda F, x: F.elu(x, 0.7)),
    *elementwise("softplus", lambda x: np.logaddexp(0, 2 * x) / 2,
                 call=lambda F, x: F.softplus(x, 2)),
    *elementwise("sigmoid", scipy.special.expit, floats),
    *elementwise("tanh", np.tanh, floats),
    Row("add-three", lambda F, *xs: F.add(*xs), lambda a, b, c: a + b + c,
        [floats(2, 3), floats(3), floats(2, 1)]),
    Row("reshape", lambda F, x: F.reshape(x, (-1, 4)), lambda x: x.reshape(-1, 4),
        [floats(2, 3, 2)], wrong=[[floats(5)]]),
    Row("reshape-transposed", lambda F, x: x.T.reshape(6), lambda x: x.T.ravel(), [floats(2, 3)]),
    Row("transpose", lambda F, x: F.transpose(x, (1, -1, 0)), lambda x: x.transpose(1, 2, 0),
        [floats(2, 3, 4)]),
    Row("identity", lambda F, *xs: F.identity(*xs), lambda *xs: xs, [floats(2), floats()]),
    Row("broadcast_to", lambda F, x: F.broadcast_to(x, (2, 3, 4)),
        lambda x: np.broadcast_to(x, (2, 3, 4)), [floats(3, 1)], wrong=[[floats(2, 2)]]),
    Row("broadcast", lambda F, *xs: F.broadcast(*xs), np.broadcast_arrays,
        [floats(3, 1), floats(2)]),
    Row("sum_to", lambda F, x: F.sum_to(x, (3, 1)), lambda x: x.sum((0, 2))[:, None],
        [floats(2, 3, 4)]),
    *(
        Row(f"get_item-{n}", lambda F, x, i=index: x[i], lambda x, i=index: x[i], [floats(3, 4)])
        for n, index in enumerate(
            [(1, 2), np.s_[::-1, None, 1:], [0, 0, 2], np.s_[..., [1, 1]], np.eye(3, 4) > 0]
        )
    ),
    *(
        Row(f"{name}-{shape}-{axis}-{keep}",
            lambda F, x, n=name, a=axis, k=keep: getattr(F, n)(x, a, keepdims=k),
            lambda x, n=name, a=axis, k=keep: getattr(np, n)(x, a, keepdims=k),
            [floats(*shape)], wrong=[[ints(2, 2, 2, 2)]] if name == "sum" else ())
        for name in ("sum", "mean")
        for shape, axis, keep in [
            ((), None, False), ((2, 3, 4), None, True), ((2, 3, 4), (0, -1), False),
            ((0, 3), 1, False), ((2, 17), 0, True),
        ]
    ),
    Row("average-weighted", lambda F, x, w: F.average(x, 1, w), lambda x, w: np.average(x, 1, w),
        [floats(2, 3, 4), positive(3)]),
    _matmul_row((3,), (3,)),
    _matmul_row((3,), (2, 3, 4)),
    _matmul_row((2, 4, 3), (3,)),
    _matmul_row((0, 3), (3, 2)),
    _matmul_row((2, 0), (0, 3)),
    _matmul_row((2, 1, 2, 3), (3, 3, 4)),
    _matmul_row((3, 2), (3, 4), True),
    _matmul_row((2, 2, 3), (2, 4, 3), False, True),
    _matmul_row((3, 2), (4, 3), True, True),
    Row("batch_matmul", lambda F, a, b: F.batch_matmul(a, b), lambda a, b: a @ b[..., None],
        [floats(2, 3, 4), floats(2, 4)]),
    Row("linear", lambda F, *xs: F.linear(*xs), lambda x, W, b: x.reshape(2, 6) @ W.T + b,
        [floats(2, 3, 2), floats(5, 6), floats(5)],
        wrong=[[floats(2, 4), floats(5, 6), floats(5)], [floats(2, 6), floats(5, 6), floats(4)]]),
    Row("linear-empty", lambda F, *xs: F.linear(*xs), lambda x, W: x @ W.T,
        [floats(0, 3), floats(5, 3)]),
    Row("linear-batch-axes", lambda F, *xs: F.linear(*xs, n_batch_axes=2), lambda x, W: x @ W.T,
        [floats(2, 3, 4), floats(5, 4)]),
]  # fmt: skip
