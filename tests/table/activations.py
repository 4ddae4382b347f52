"""The less common activations, and the operations that draw random numbers."""

import numpy as np
from scipy.special import expit, ndtr, softmax

from tests.table.elementary import ABSENT
from tests.table.row import Row, elementwise, fixed, floats, ints, spread


def _wide(*shape):
    return spread(*shape, step=0.25)


def _stream():
    """What an operation draws from: the rows run after ``numpy.random.seed(0)``."""
    return np.random.RandomState(0)


def _kept(shape, ratio):
    return (_stream().random_sample(shape) >= ratio) / (1 - ratio)


def _tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def _attention(q, k, v, mask=True, causal=False):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.exp(scores) * (mask if np.asarray(mask).dtype == bool else np.exp(mask))
    if causal:
        weights = np.tril(weights, k.shape[-2] - q.shape[-2])
    return weights / weights.sum(-1, keepdims=True).clip(1e-300) @ v


def _attention_row(label, *inputs, causal=False, **options):
    return Row(
        f"scaled_dot_product_attention-{label}",
        lambda F, *xs: F.scaled_dot_product_attention(*xs, causal=causal),
        lambda *xs: _attention(*xs, causal=causal),
        inputs,
        unlike_chainer=ABSENT,
        **options,
    )


_QKV = floats(2, 3, 4), floats(2, 5, 4), floats(2, 5, 2)
_VISIBLE = fixed(np.array([[1, 0, 0, 1, 1], [0, 0, 0, 0, 0], [1, 0, 1, 0, 0]], bool))

ROWS = [
    _attention_row("plain", *_QKV,
                   wrong=[[floats(3, 4), floats(5, 3), floats(5, 2)], [*_QKV, ints(2, 3, 5)],
                          [*_QKV, floats(5, 3)], [*_QKV, floats(7, 2, 3, 5)], [floats(3)] * 3]),
    _attention_row("shared-keys", floats(2, 2, 3, 4), floats(2, 1, 5, 4), floats(5, 2)),
    _attention_row("no-keys", floats(3, 4), floats(0, 4), floats(0, 2), causal=True),
    _attention_row("empty", floats(0, 3, 4), floats(0, 5, 4), floats(0, 5, 2)),
    _attention_row("causal", *_QKV, causal=True),
    _attention_row("causal-few-keys", floats(4, 2), floats(2, 2), floats(2, 3), causal=True),
    _attention_row("mask", *_QKV, _VISIBLE),
    _attention_row("mask-causal", *_QKV, _VISIBLE, causal=True),
    _attention_row("mask-of-keys", *_QKV, fixed([True, False, True, True, False])),
    _attention_row("added", *_QKV, floats(3, 5), causal=True),
    *(Row(f"gaussian-{shape}", lambda F, *xs: F.gaussian(*xs),
          lambda mean, ln_var: _stream().normal(mean, np.exp(ln_var / 2), mean.shape),
          [floats(*shape)] * 2, wrong=[[floats(3), floats(1)], [ints(2, 2)] * 2])
      for shape in [(), (0, 2), (2, 3)]),
    Row("gumbel_softmax", lambda F, x: F.gumbel_softmax(x, 0.7, -1),
        lambda x: softmax((x + _stream().gumbel(size=x.shape)) / 0.7, -1), [floats(2, 3, 4)]),
    *elementwise("gelu", lambda x: x * ndtr(x), _wide, unlike_chainer=ABSENT),
    *elementwise("gelu-tanh", _tanh_gelu, _wide, lambda F, x: F.gelu(x, "tanh"),
                 unlike_chainer=ABSENT),
    *elementwise("silu", lambda x: x * expit(x), _wide, unlike_chainer=ABSENT),
    *elementwise("hard_sigmoid", lambda x: np.interp(x, [-2.5, 2.5], [0, 1]), _wide),
    *elementwise("selu", lambda x: 1.5 * np.where(x > 0, x, 2 * np.expm1(x)),
                 call=lambda F, x: F.selu(x, 2.0, 1.5)),
    Row("crelu", lambda F, x: F.crelu(x, -1), lambda x: np.concatenate([x, -x], -1).clip(0),
        [spread(2, 2, 3)], wrong=[[ints(2, 2, 2)]]),
    Row("maxout", lambda F, x: F.maxout(x, 2), lambda x: np.maximum(x[:, ::2], x[:, 1::2]),
        [spread(2, 6, 2)], wrong=[[floats(2, 5)]]),
    *(Row(f"{name}-{shape}", lambda F, *xs, n=name: getattr(F, n)(*xs),
          lambda x, w, f=formula: f(x, w.reshape(w.shape + (1,) * (2 - w.ndim))),
          [spread(2, 3, 4), floats(*shape)], wrong=[[floats(2, 3), floats(2)]])
      for name, formula in [("prelu", lambda x, w: x.clip(0) + w * x.clip(None, 0)),
                            ("swish", lambda x, beta: x * expit(beta * x))]
      for shape in [(), (3,), (3, 4)]),
    *elementwise("rrelu", lambda x: np.maximum(x, x * _stream().uniform(1 / 8, 1 / 3, x.shape))),
    *(Row(f"dropout-{shape}", lambda F, x: F.dropout(x, 0.3), lambda x: x * _kept(x.shape, 0.3),
          [floats(*shape)], wrong=[[ints(2, 3)]],
          unlike_chainer="" if shape else "It fails on 0-d.")
      for shape in [(), (0, 3), (2, 17)]),
    Row("dropout-mask", lambda F, x: F.dropout(x, mask=np.array([0, 3], x.dtype)),
        lambda x: x * [0, 3], [floats(2)]),
    Row("zoneout", lambda F, h, x: F.zoneout(h, x, 0.6),
        lambda h, x: np.where(_kept(x.shape, 0.6), x, h), [floats(2, 5)] * 2),
    Row("simplified_dropconnect", lambda F, *xs: F.simplified_dropconnect(*xs, 0.6),
        lambda x, W, b: np.einsum("bi,boi->bo", x.reshape(2, 6), W * _kept((2, 4, 6), 0.6)) + b,
        [floats(2, 3, 2), floats(4, 6), floats(4)],
        wrong=[[floats(2, 5), floats(4, 6), floats(4)]]),
    Row("simplified_dropconnect-one-mask",
        lambda F, x, W, mask: F.simplified_dropconnect(x, W, None, 0.5, True, mask, False),
        lambda x, W, mask: x @ (2 * W * mask).T,
        [floats(3, 2), floats(2, 2), fixed(np.eye(2) > 0)]),
    Row("simplified_dropconnect-test", lambda F, x, W: F.simplified_dropconnect(x, W, train=False),
        lambda x, W: x @ W.T, [floats(3, 2), floats(4, 2)]),
    Row("forget", lambda F, *xs: F.forget(lambda a, b: (a * b, F.tanh(a), b), *xs),
        lambda a, b: (a * b, np.tanh(a), b), [floats(2, 3), floats(3)], order=1),
]  # fmt: skip
