"""Small networks of each type of layer. The conformance suite reads them too."""

from typing import NamedTuple

import numpy as np


class Net(NamedTuple):
    """One layer on the inputs x0, x1, ... `reference` takes those, then the layer's blobs."""

    type: str
    options: str = ""
    reference: object = None
    blobs: tuple = ()
    shapes: tuple = ((2, 4, 7, 6),)
    tops: int = 1
    unlike_chainer: str = ""

    def text(self, old_type=None):
        ends = [f'bottom: "x{i}"' for i in range(len(self.shapes))]
        ends += [f'top: "y{i}"' for i in range(self.tops)]
        head = f"layers {{ type: {old_type}" if old_type else f'layer {{ type: "{self.type}"'
        return f'{head} name: "it" {" ".join(ends)} {self.options} }}'

    def arrays(self):
        rng = np.random.RandomState(0)
        xs = [rng.randn(*shape).astype("f") for shape in self.shapes]
        if self.type == "SoftmaxWithLoss":
            xs[1] = rng.randint(3, size=self.shapes[1]).astype("i")
        return xs, [rng.uniform(0.2, 1.5, shape).astype("f") for shape in self.blobs]


def add_blobs(layer, arrays, is_old=False):
    for array in arrays:
        blob = layer.blobs.add(data=array.ravel().tolist())
        if is_old:
            blob.num, blob.channels, blob.height, blob.width = (1, 1, 1, *array.shape)[-4:]
        else:
            blob.shape.dim.extend(array.shape)


def conv(x, W, b=0, stride=(1, 1), pad=(0, 0), dilate=1, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in pad)])
    spans = [(k - 1) * dilate + 1 for k in W.shape[2:]]
    taps = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    taps = taps[:, :, :: stride[0], :: stride[1], ::dilate, ::dilate]
    pairs = zip(np.split(taps, groups, 1), np.split(W, groups), strict=True)
    y = np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)
    return y + np.reshape(b, (-1, 1, 1))


def deconv(x, W, b, stride, pad):
    k, (h, w) = W.shape[2], np.multiply(x.shape[2:], stride)
    y = np.zeros((len(x), W.shape[1], h - stride + k, w - stride + k))
    for i, j in np.ndindex(k, k):
        y[:, :, i : i + h : stride, j : j + w : stride] += np.einsum(
            "nchw,co->nohw", x, W[..., i, j]
        )
    return y[:, :, pad:-pad, pad:-pad] + b[:, None, None]


def pooling(method, k, s, p, size, more="", **rest):
    def reference(x):
        y = np.empty((*x.shape[:2], *size))
        for i, j in np.ndindex(size):
            top, left = i * s - p, j * s - p
            bottom, right = min(top + k, x.shape[2] + p), min(left + k, x.shape[3] + p)
            window = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
            area = (bottom - top) * (right - left)
            y[..., i, j] = window.max((2, 3)) if method == "MAX" else window.sum((2, 3)) / area
        return y

    options = f"pooling_param {{ pool: {method} kernel_size: {k} stride: {s} pad: {p} {more} }}"
    return Net("Pooling", options, reference, **rest)


def across(x):
    sums = [(x[:, max(c - 1, 0) : c + 2] ** 2).sum(1) for c in range(x.shape[1])]
    return x / (2 + 0.3 / 3 * np.stack(sums, 1)) ** 0.75


def within(x):
    return x / (1 + 0.3 / 9 * conv(x * x, np.ones((4, 1, 3, 3)), pad=(1, 1), groups=4)) ** 0.75


def softmax(x, axis=1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def losses(x, t):
    return -np.log(np.take_along_axis(softmax(x), t[:, None], 1)[:, 0])


def channels(vector):
    return vector[:, None, None]


TWO, THREE, SCORES = [(2, 4, 7, 6)] * 2, [(2, 4, 7, 6)] * 3, [(4, 3, 2, 2), (4, 2, 2)]
LACKS, IGNORES = "Chainer lacks this layer", "Chainer ignores this option"
ROUNDS = "Chainer rounds the size otherwise than Caffe"

NETS = {
    "convolution": Net(
        "Convolution",
        "convolution_param { num_output: 5 kernel_size: 3 stride: 2 pad: 1 }",
        lambda x, W, b: conv(x, W, b, (2, 2), (1, 1)),
        [(5, 4, 3, 3), (5,)],
    ),
    "convolution in groups": Net(
        "Convolution",
        "convolution_param { num_output: 6 group: 2 kernel_h: 3 kernel_w: 2 stride_h: 1 "
        "stride_w: 2 pad_h: 2 pad_w: 1 bias_term: false }",
        lambda x, W: conv(x, W, 0, (1, 2), (2, 1), groups=2),
        [(6, 2, 3, 2)],
    ),
    "dilated convolution": Net(
        "Convolution",
        "convolution_param { num_output: 5 kernel_size: 3 dilation: 2 }",
        lambda x, W, b: conv(x, W, b, dilate=2),
        [(5, 4, 3, 3), (5,)],
        unlike_chainer=IGNORES,
    ),
    "convolution along one axis": Net(
        "Convolution",
        "convolution_param { num_output: 5 kernel_size: 3 }",
        lambda x, W, b: conv(x[..., None], W[..., None], b)[..., 0],
        [(5, 4, 3), (5,)],
        [(2, 4, 7)],
        unlike_chainer=LACKS,
    ),
    "deconvolution": Net(
        "Deconvolution",
        "convolution_param { num_output: 5 kernel_size: 4 stride: 2 pad: 1 }",
        lambda x, W, b: deconv(x, W, b, 2, 1),
        [(4, 5, 4, 4), (5,)],
    ),
    "deconvolution in groups": Net(
        "Deconvolution",
        "convolution_param { num_output: 4 group: 4 kernel_size: 4 stride: 2 pad: 1 }",
        lambda x, W, b: deconv(x, W * np.eye(4)[..., None, None], b, 2, 1),
        [(4, 1, 4, 4), (4,)],
    ),
    "inner product": Net(
        "InnerProduct",
        "inner_product_param { num_output: 3 }",
        lambda x, W, b: x.reshape(2, -1) @ W.T + b,
        [(3, 168), (3,)],
    ),
    "transposed inner product": Net(
        "InnerProduct",
        "inner_product_param { num_output: 3 axis: 3 transpose: true bias_term: false }",
        lambda x, W: x @ W,
        [(6, 3)],
        unlike_chainer=IGNORES,
    ),
    "max pooling": pooling("MAX", 3, 2, 0, (3, 3)),
    "max pooling, clipped": pooling("MAX", 2, 2, 1, (4, 4), unlike_chainer=ROUNDS),
    "max pooling, clipped in height": pooling("MAX", 3, 3, 2, (3, 3), unlike_chainer=ROUNDS),
    "max pooling, both ways": pooling(
        "MAX", 3, 3, 1, (2, 3), shapes=[(1, 2, 5, 6)], unlike_chainer=ROUNDS
    ),
    "max pooling, down": pooling(
        "MAX", 3, 2, 0, (3, 2), "round_mode: FLOOR", unlike_chainer=IGNORES
    ),
    "average pooling": pooling("AVE", 3, 1, 1, (7, 6)),
    "average pooling at the edge": pooling("AVE", 3, 2, 1, (4, 4), unlike_chainer=ROUNDS),
    "global max": Net(
        "Pooling", "pooling_param { global_pooling: true }", lambda x: x.max((2, 3), keepdims=True)
    ),
    "global average": Net(
        "Pooling",
        "pooling_param { global_pooling: true pool: AVE }",
        lambda x: x.mean((2, 3), keepdims=True),
    ),
    "lrn": Net("LRN", "lrn_param { local_size: 3 alpha: 0.3 k: 2 }", across),
    "lrn within": Net(
        "LRN",
        "lrn_param { local_size: 3 alpha: 0.3 norm_region: WITHIN_CHANNEL }",
        within,
        unlike_chainer=LACKS,
    ),
    "batch norm": Net(
        "BatchNorm",
        "batch_norm_param { eps: 0.01 use_global_stats: true }",
        lambda x, m, v, n: (x - channels(m / n)) / np.sqrt(channels(v / n) + 0.01),
        [(4,), (4,), (1,)],
    ),
    "scale": Net(
        "Scale",
        "scale_param { bias_term: true }",
        lambda x, W, b: x * channels(W) + channels(b),
        [(4,), (4,)],
    ),
    "scale by an input": Net(
        "Scale",
        "scale_param { axis: 0 }",
        lambda x, s: x * s[..., None, None],
        (),
        [TWO[0], (2, 4)],
    ),
    "bias": Net("Bias", "", lambda x, b: x + channels(b), [(4,)], unlike_chainer=LACKS),
    "relu": Net("ReLU", "", lambda x: np.maximum(x, 0)),
    "leaky relu": Net("ReLU", "relu_param { negative_slope: 0.25 }", lambda x: np.fmax(x, x / 4)),
    "prelu": Net(
        "PReLU", "", lambda x, a: np.where(x > 0, x, x * channels(a)), [(4,)], unlike_chainer=LACKS
    ),
    "elu": Net(
        "ELU",
        "elu_param { alpha: 2 }",
        lambda x: np.where(x > 0, x, 2 * np.expm1(x)),
        unlike_chainer=LACKS,
    ),
    "sigmoid": Net("Sigmoid", "", lambda x: 1 / (1 + np.exp(-x))),
    "tanh": Net("TanH", "", np.tanh, unlike_chainer=LACKS),
    "absolute": Net("AbsVal", "", np.abs, unlike_chainer=LACKS),
    "bnll": Net("BNLL", "", lambda x: np.log1p(np.exp(x)), unlike_chainer=LACKS),
    "power": Net(
        "Power",
        "power_param { power: 2 scale: 3 shift: 1 }",
        lambda x: (3 * x + 1) ** 2,
        unlike_chainer=LACKS,
    ),
    "exp": Net(
        "Exp",
        "exp_param { base: 2 scale: 0.5 shift: 1 }",
        lambda x: 2 ** (x / 2 + 1),
        unlike_chainer=LACKS,
    ),
    "log": Net(
        "Log",
        "log_param { base: 10 scale: 2 shift: 20 }",
        lambda x: np.log10(2 * x + 20),
        unlike_chainer=LACKS,
    ),
    "dropout": Net("Dropout", "dropout_param { dropout_ratio: 0.25 }", lambda x: x),
    "softmax": Net("Softmax", "", softmax),
    "softmax on the last axis": Net(
        "Softmax", "softmax_param { axis: -1 }", lambda x: softmax(x, -1), unlike_chainer=LACKS
    ),
    "loss": Net("SoftmaxWithLoss", "", lambda x, t: losses(x, t).mean(), (), SCORES),
    "loss with an ignored label": Net(
        "SoftmaxWithLoss",
        "loss_param { ignore_label: 1 normalize: false }",
        lambda x, t: losses(x, t)[t != 1].sum() / 4,
        (),
        SCORES,
        unlike_chainer=IGNORES,
    ),
    "sum": Net(
        "Eltwise",
        "eltwise_param { coeff: 1 coeff: -2 coeff: 0.5 }",
        lambda a, b, c: a - 2 * b + c / 2,
        (),
        THREE,
    ),
    "product": Net("Eltwise", "eltwise_param { operation: PROD }", np.multiply, (), TWO),
    "maximum": Net("Eltwise", "eltwise_param { operation: MAX }", np.maximum, (), TWO),
    "concat": Net("Concat", "", lambda *xs: np.concatenate(xs, 1), (), THREE),
    "concat_dim": Net(
        "Concat", "concat_param { concat_dim: 2 }", lambda *xs: np.concatenate(xs, 2), (), TWO
    ),
    "slice": Net("Slice", "", lambda x: np.split(x, 2, 1), tops=2),
    "slice at points": Net(
        "Slice",
        "slice_param { axis: 2 slice_point: 1 slice_point: 5 }",
        lambda x: np.split(x, [1, 5], 2),
        tops=3,
    ),
    "reshape": Net(
        "Reshape",
        "reshape_param { shape { dim: 2 dim: -1 dim: 3 } }",
        lambda x: x.reshape(2, -1, 3),
    ),
    "reshape some axes": Net(
        "Reshape",
        "reshape_param { axis: 1 num_axes: 2 shape { dim: 0 dim: 1 dim: -1 } }",
        lambda x: x.reshape(2, 4, 1, 7, 6),
        unlike_chainer=IGNORES,
    ),
    "flatten": Net("Flatten", "", lambda x: x.reshape(2, -1), unlike_chainer=LACKS),
    "tile": Net(
        "Tile", "tile_param { tiles: 2 }", lambda x: np.hstack([x, x]), unlike_chainer=LACKS
    ),
    "crop": Net(
        "Crop",
        "crop_param { offset: 1 }",
        lambda x, like: x[:, :, 1:4, 1:5],
        shapes=[TWO[0], (2, 1, 3, 4)],
        unlike_chainer=LACKS,
    ),
}
