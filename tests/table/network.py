"""Convolution, pooling, batch and layer norm, softmax and its loss."""

import itertools

import numpy as np
from scipy.special import log_softmax, softmax, xlogy

from tests.table.row import Row, fixed, floats, ints, positive, spread


def _connections(small, large, ksize, stride, pad, dilate=1):
    """Yield (position in the small image, tap, position in the large one), by the definition."""
    for at, tap in itertools.product(np.ndindex(*small), np.ndindex(*ksize)):
        source = np.multiply(at, stride) - pad + np.multiply(tap, dilate)
        if ((source >= 0) & (source < large)).all():
            yield (..., *at), (..., *tap), (..., *source)


def _dense(W, groups):
    """Spell grouped filters out as a block-diagonal set."""
    rows, columns = len(W) // groups, W.shape[1]
    full = np.zeros((len(W), columns * groups, *W.shape[2:]))
    for g in range(groups):
        full[g * rows :, g * columns :][:rows, :columns] = W[g * rows :][:rows]
    return full


def _convolution(name, x_shape, w_shape, size, bias=True, **options):
    groups, transposed = options.get("groups", 1), name.startswith("de")
    channels = w_shape[1] * groups if transposed else w_shape[0]
    geometry = [options.get(*pair) for pair in (("stride", 1), ("pad", 0), ("dilate", 1))]

    def reference(x, W, b=0):
        W, y = _dense(W, groups), np.zeros((len(x), channels, *size))
        small, large = (x.shape[2:], size) if transposed else (size, x.shape[2:])
        for at, tap, source in _connections(small, large, W.shape[2:], *geometry):
            if transposed:
                y[source] += x[at] @ W[tap]
            else:
                y[at] += x[source] @ W[tap].T
        return y + np.reshape(b, (-1,) + (1,) * len(size))

    inputs = [floats(*x_shape), floats(*w_shape), floats(channels)][: 2 + bias]
    other_channels = floats(x_shape[0], x_shape[1] + groups, *x_shape[2:])
    return Row(
        f"{name}-{x_shape}-{w_shape}-{options}",
        lambda F, *xs: getattr(F, name)(*xs, **options),
        reference,
        inputs,
        wrong=[[other_channels, *inputs[1:]]],
        unlike_chainer="" if x_shape[0] else "It fails on an empty batch.",
    )


def _pooling(name, shape, size, ksize, stride, pad, **options):
    def reference(x):
        taps = np.full((*np.broadcast_to(ksize, len(size)), *x.shape[:2], *size), np.nan)
        window = taps.shape[: len(size)]
        for at, tap, source in _connections(size, x.shape[2:], window, stride, pad):
            taps[tap[1:]][at] = x[source]
        axes = tuple(range(len(size)))
        if name.startswith("max"):
            return np.fmax.reduce(taps, axes)
        return np.nanmean(taps, axes) if "pad_value" in options else np.nan_to_num(taps).mean(axes)

    return Row(
        f"{name}-{shape}-{ksize}-{stride}-{pad}-{options}",
        lambda F, x: getattr(F, name)(x, ksize, stride, pad, **options),
        reference,
        [spread(*shape)],
        wrong=[[ints(2, *shape)]],
        unlike_chainer="" if shape[0] else "It fails on an empty batch.",
    )


def _batch_norm_rows(shape, axes, **options):
    kept = [1 if axis in axes else n for axis, n in enumerate(shape)]
    channels = [n for axis, n in enumerate(shape) if axis not in axes]

    def given(x, *per_channel):
        gamma, beta, mean, var = (v.reshape(kept) for v in per_channel)
        return gamma * (x - mean) / np.sqrt(var + 2e-5) + beta

    inputs = [floats(*shape), floats(*channels), floats(*channels)]
    return [
        Row(f"batch_normalization-{shape}-{axes}",
            lambda F, *xs: F.batch_normalization(*xs, **options),
            lambda x, *affine: given(x, *affine, x.mean(axes), x.var(axes)),
            inputs, wrong=[[floats(*shape), floats(9), floats(9)]]),
        Row(f"fixed_batch_normalization-{shape}-{axes}",
            lambda F, *xs: F.fixed_batch_normalization(*xs, **options),
            given, [*inputs, floats(*channels), positive(*channels)]),
    ]  # fmt: skip


def _layer_norm(x, gamma, beta):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta


def _cross_entropy(shape, **options):
    weights = np.arange(1.0, shape[1] + 1) if options.pop("weighted", False) else None

    def call(F, x, t):
        class_weight = None if weights is None else weights.astype(x.dtype)
        return F.softmax_cross_entropy(
            x, t, class_weight=class_weight, enable_double_backprop=True, **options
        )

    def reference(x, t):
        picked = np.take_along_axis(log_softmax(x, 1), t[:, None], 1)[:, 0]
        losses = -picked * (t != -1) * (1 if weights is None else weights[t])
        count = (t != -1).sum() if options.get("normalize", True) else len(x)
        return losses if "reduce" in options else losses.sum() / max(count, 1)

    return Row(
        f"softmax_cross_entropy-{shape}-{weights is not None}-{options}",
        call,
        reference,
        [floats(*shape), ints(shape[1], shape[0], *shape[2:], low=-1)],
        wrong=[[floats(*shape), ints(2, 7)]],
    )


_TARGETS = [[0.25, 0.25, 0.5], [0.125, 0.75, 0.125]]

ROWS = [
    _convolution("convolution_2d", (2, 3, 5, 4), (4, 3, 3, 2), (3, 3)),
    _convolution("convolution_2d", (0, 3, 5, 4), (4, 3, 3, 2), (3, 3)),
    _convolution("convolution_2d", (2, 4, 6, 5), (6, 2, 3, 3), (3, 1), False,
                 stride=2, pad=(1, 0), dilate=(1, 2), groups=2),
    _convolution("convolution_2d", (1, 2, 6, 6), (3, 2, 3, 3), (3, 3), stride=2, cover_all=True),
    _convolution("convolution_2d", (2, 3, 4, 4), (3, 1, 3, 3), (4, 4), pad=1, groups=3),
    _convolution("dilated_convolution_2d", (1, 2, 5, 5), (3, 2, 2, 2), (3, 3), dilate=2),
    _convolution("convolution_1d", (2, 3, 7), (4, 3, 3), (4,), stride=2, pad=1),
    _convolution("convolution_3d", (1, 2, 3, 4, 3), (3, 2, 2, 3, 1), (4, 4, 5), pad=1),
    _convolution("convolution_nd", (1, 2, 3, 2, 3, 2), (2, 2, 2, 1, 2, 2), (2, 2, 2, 1)),
    _convolution("deconvolution_2d", (2, 3, 3, 2), (3, 2, 4, 4), (6, 4), stride=2, pad=1),
    _convolution("deconvolution_2d", (1, 4, 3, 3), (4, 3, 2, 2), (5, 5), dilate=2, groups=2),
    _convolution("deconvolution_2d", (1, 2, 4, 4), (2, 2, 2, 2), (7, 9), stride=2, outsize=(7, 9)),
    _convolution("deconvolution_1d", (2, 2, 3), (2, 3, 2), (8,), False, stride=3),
    _convolution("deconvolution_3d", (1, 2, 2, 2, 2), (2, 1, 3, 3, 3), (3, 3, 3), stride=2, pad=1),
    Row("depthwise_convolution_2d", lambda F, *xs: F.depthwise_convolution_2d(*xs),
        lambda x, W: np.einsum("ncij,mcij->ncm", x, W).reshape(2, 6, 1, 1),
        [floats(2, 3, 2, 2), floats(2, 3, 2, 2)]),
    _pooling("max_pooling_2d", (2, 2, 6, 5), (3, 2), 3, 2, 0),
    _pooling("max_pooling_2d", (0, 2, 4, 4), (2, 2), 2, 2, 0),
    _pooling("max_pooling_2d", (1, 3, 5, 4), (3, 5), (3, 2), (2, 1), 1, cover_all=False),
    _pooling("max_pooling_1d", (2, 2, 7), (4,), 2, 2, 0),
    _pooling("max_pooling_3d", (1, 2, 3, 4, 3), (2, 2, 2), 2, 2, 0),
    _pooling("average_pooling_2d", (2, 2, 5, 4), (3, 2), 3, 2, 1),
    _pooling("average_pooling_1d", (2, 2, 5), (5,), 3, 1, 1, pad_value=None),
    _pooling("average_pooling_3d", (1, 2, 4, 4, 3), (2, 2, 1), 2, 2, 0),
    *_batch_norm_rows((6, 3), (0,)),
    *_batch_norm_rows((3, 2, 4, 2), (0, 2, 3)),
    *_batch_norm_rows((8, 2, 3), (0,)),
    *_batch_norm_rows((3, 4, 5), (0, 1), axis=(0, 1)),
    *(
        Row(f"layer_normalization-{shape}", lambda F, *xs: F.layer_normalization(*xs), _layer_norm,
            [floats(*shape), floats(17), floats(17)], wrong=[[floats(2, 3), floats(4), floats(4)]],
            unlike_chainer="It takes only matrices." if len(shape) != 2 else "")
        for shape in [(3, 17), (0, 17), (2, 3, 17)]
    ),
    *(
        Row(f"{f.__name__}-{shape}-{axis}", lambda F, x, f=f, a=axis: getattr(F, f.__name__)(x, a),
            lambda x, f=f, a=axis: f(x, a), [floats(*shape)], wrong=[[ints(2, *shape)]])
        for f in (softmax, log_softmax)
        for shape, axis in [((3, 17), 1), ((0, 3), 1), ((2, 3, 4), 1), ((2, 3, 4), -1), ((5,), 0)]
    ),
    _cross_entropy((9, 3)),
    _cross_entropy((0, 3)),
    _cross_entropy((9, 3), weighted=True),
    _cross_entropy((2, 3, 4, 2), normalize=False),
    _cross_entropy((2, 3, 4), weighted=True, reduce="no"),
    Row("softmax_cross_entropy-soft", lambda F, x, t: F.softmax_cross_entropy(x, t),
        lambda x, t: -(t * log_softmax(x, 1)).sum(1).mean(), [floats(2, 3), fixed(_TARGETS)],
        unlike_chainer="It has no second derivative, and none for the targets."),
    Row("softmax_cross_entropy-divergence",
        lambda F, x, t: F.softmax_cross_entropy(x, t, soft_target_loss="kl-divergence"),
        lambda x, t: xlogy(t, t / softmax(x, 1)).sum(1).mean(), [floats(2, 3), fixed(_TARGETS)],
        unlike_chainer="It has no second derivative, and none for the targets."),
]  # fmt: skip
