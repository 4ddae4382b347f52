"""Normalizations other than batch and layer norm."""

import numpy as np
import scipy.linalg
import scipy.ndimage

from tests.table.row import Row, fixed, floats, ints, positive


def _channels(p, x):
    return p.reshape((-1,) + (1,) * (x.ndim - 2))


def _group_norm(x, gamma, beta):
    rows = x.reshape(len(x), 2, int(np.prod(x.shape[1:])) // 2)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.01)
    return rows.reshape(x.shape) * _channels(gamma, x) + _channels(beta, x)


def _response_norm(x, n):
    energy = scipy.ndimage.convolve1d(x * x, np.ones(n // 2 * 2 + 1), 1, mode="constant")
    return x / (1.5 + 0.3 * energy) ** 0.6


def _whiten(x, mean=(None, None), projection=(None, None)):
    swapped = x.swapaxes(0, 1)
    groups = []
    for rows, centre, matrix in zip(swapped.reshape(2, 3, -1), mean, projection, strict=True):
        if centre is None:
            centre = rows.mean(1)
            covariance = np.cov(rows, bias=True) + 0.01 * np.eye(3)
            matrix = np.linalg.inv(scipy.linalg.sqrtm(covariance).real)
        groups.append(matrix @ (rows - centre[:, None]))
    return np.reshape(groups, swapped.shape).swapaxes(0, 1)


def _dbn(F, x):
    return F.decorrelated_batch_normalization(x, groups=2, eps=0.01)


def _rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def _renormalize(F, x, gamma, beta):
    mean, var = np.array([-9, 9, 9], x.dtype), np.array([50, 0.001, 50], x.dtype)
    return F.batch_renormalization(x, gamma, beta, 2, 0.5, 0.01, mean, var)


def _renormalized(x, gamma, beta):
    """The running statistics are so far off that r and d are at their limits."""
    unit = (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 0.01)
    return (unit * [[0.5], [2], [0.5]] + [[0.5], [-0.5], [-0.5]]) * gamma[:, None] + beta[:, None]


ROWS = [
    Row("batch_renormalization", _renormalize, _renormalized,
        [floats(4, 3, 2), floats(3), floats(3)], wrong=[[floats(4, 2), floats(3), floats(3)]]),
    Row("batch_renormalization-empty", _renormalize, lambda x, *_: x,
        [floats(0, 3), floats(3), floats(3)]),
    Row("fixed_batch_renormalization", lambda F, *xs: F.fixed_batch_renormalization(*xs),
        lambda x, gamma, beta, mean, var: (x - mean) / np.sqrt(var + 2e-5) * gamma + beta,
        [floats(4, 3), floats(3), floats(3), floats(3), positive(3)]),
    *(
        Row(f"normalize-{shape}-{axis}", lambda F, x, a=axis: F.normalize(x, 0.1, a),
            lambda x, a=axis: x / (np.linalg.norm(x, axis=a, keepdims=True) + 0.1),
            [floats(*shape)], wrong=[[ints(3, 2, 2, 2)]])
        for shape, axis in [((2, 17), 1), ((0, 3), 1), ((4,), -1), ((2, 3, 4), (0, 2))]
    ),
    *(
        Row(f"local_response_normalization-{shape}-{n}",
            lambda F, x, n=n: F.local_response_normalization(x, n, 1.5, 0.3, 0.6),
            lambda x, n=n: _response_norm(x, n), [floats(*shape)], wrong=[[floats(3)]])
        for shape, n in [((2, 7, 2, 3), 5), ((2, 6), 4), ((1, 2, 3), 7), ((0, 3, 2), 1)]
    ),
    *(
        Row(f"group_normalization-{shape}",
            lambda F, x, gamma, beta: F.group_normalization(x, 2, gamma, beta, 0.01), _group_norm,
            [floats(*shape), floats(6), floats(6)], wrong=[[floats(2, 6, 2), floats(5), floats(6)]],
            unlike_chainer="" if shape[0] else "It fails on an empty batch")
        for shape in [(2, 6, 3, 2), (3, 6), (0, 6, 2)]
    ),
    *(
        Row(f"rms_normalization-{shape}", lambda F, x, gamma: F.rms_normalization(x, gamma),
            lambda x, gamma: _rms(x) * gamma, [floats(*shape), floats(5)],
            wrong=[[floats(5, 3), floats(5)]], unlike_chainer="Chainer lacks it")
        for shape in [(5,), (2, 3, 5), (0, 5)]
    ),
    Row("rms_normalization-unscaled", lambda F, x: F.rms_normalization(x), _rms, [floats(2, 17)],
        unlike_chainer="Chainer lacks it"),
    Row("decorrelated_batch_normalization", _dbn, _whiten, [floats(9, 6)], wrong=[[floats(4, 5)]]),
    Row("decorrelated_batch_normalization-images", _dbn, _whiten, [floats(2, 6, 3, 2)]),
    Row("decorrelated_batch_normalization-white", _dbn, _whiten,
        [fixed(scipy.linalg.hadamard(8)[:, 1:7], float)],
        unlike_chainer="Its gradient is wrong where eigenvalues coincide"),
    Row("decorrelated_batch_normalization-empty", _dbn, lambda x: x, [floats(0, 6)],
        unlike_chainer="It fails on an empty batch"),
    Row("fixed_decorrelated_batch_normalization",
        lambda F, *xs: F.fixed_decorrelated_batch_normalization(*xs, 2), _whiten,
        [floats(4, 6, 2), floats(2, 3), positive(2, 3, 3)],
        unlike_chainer="Its gradients for the mean and the projection are wrong"),
]  # fmt: skip
