"""Elementary and special functions, and extrema."""

import math

import numpy as np
import scipy.special

from tests.table.row import Row, elementwise, fixed, floats, ints, positive, spread

ABSENT = "Chainer has no such function."


def binary(name, reference, first=floats, second=floats, **options):
    options.setdefault("wrong", [[first(2), second(3)], [ints(3, 2), ints(3, 2)]])
    return [
        Row(f"{name}-{a}-{b}", lambda F, x, y: getattr(F, name)(x, y), reference,
            [first(*a), second(*b)], **options)
        for a, b in [((), ()), ((0, 3), (0, 3)), ((2, 17), (2, 17))]
    ]  # fmt: skip


def reduction(name, reference, shape, *args, **options):
    return Row(
        f"{name}-{shape}-{args}",
        lambda F, x: getattr(F, name)(x, *args),
        lambda x: reference(x, *args),
        [spread(*shape, step=0.125)],
        **options,
    )


def _between(low, high):
    return lambda *shape: floats(*shape, low=low, high=high)


def _topk(x, k, axis, largest):
    order = np.take(np.argsort(-x if largest else x, axis), range(k), axis)
    return np.take_along_axis(x, order, axis), order


_UNEQUAL = {"wrong": [[floats(2), floats(3)]], "error": "ValueError"}
_AXES = [((), None), ((2, 3, 4), None), ((2, 3, 4), (0, -1)), ((0, 3), 1), ((2, 17), -1)]

ROWS = [
    *(row for name in ("exp", "expm1", "square") for row in elementwise(name, getattr(np, name))),
    *(row for name in ("log", "log2", "log10", "log1p", "sqrt")
      for row in elementwise(name, getattr(np, name), positive)),
    *elementwise("rsqrt", lambda x: x**-0.5, positive),
    *elementwise("clip", lambda x: np.clip(x, -0.5, 0.25), call=lambda F, x: F.clip(x, -0.5, 0.25)),
    *elementwise("clip-open", lambda x: np.minimum(x, 0), call=lambda F, x: F.clip(x, None, 0)),
    *binary("maximum", np.maximum),
    *binary("minimum", np.minimum),
    Row("maximum-broadcast", lambda F, *xs: F.maximum(*xs), np.maximum, [floats(2, 1), floats(3)]),
    *(reduction(name, lambda x, axis, keep, n=name: getattr(np, n)(x, axis, keepdims=keep),
                *case, keep, wrong=[[ints(2, 2, 2, 2)]])
      for name, keep in [("max", False), ("max", True), ("min", False)] for case in _AXES),
    *(Row(f"{name}-ties", lambda F, x, n=name: getattr(F, n)(F.concat([x, x, x], 0), 0),
          lambda x, n=name: getattr(np, n)(x, 0), [spread(2, 5)],
          unlike_chainer="Each tied element gets the whole gradient.") for name in ("max", "min")),
    *(reduction(name, getattr(np, name), (2, 3, 4), axis, order=0)
      for name in ("argmax", "argmin") for axis in (None, -2)),
    *(reduction("logsumexp", scipy.special.logsumexp, *case) for case in _AXES),
    *(reduction("topk", _topk, *case, unlike_chainer=ABSENT)
      for case in [((2, 5), 3, -1, True), ((4, 2, 3), 2, 0, False), ((3,), 0, 0, True)]),
    Row("scale", lambda F, x, y: F.scale(x, y), lambda x, y: x * y[:, None],
        [floats(2, 3, 4), floats(3)], wrong=[[floats(2, 3, 4), floats(4)]]),
    Row("bias", lambda F, x, y: F.bias(x, y, 0), lambda x, y: x + y[..., None],
        [floats(2, 3, 4), floats(2, 3)], wrong=[[floats(2), floats(2, 3)]]),
    Row("linear_interpolate", lambda F, *xs: F.linear_interpolate(*xs),
        lambda p, x, y: y + p * (x - y), [floats(2, 3)] * 3,
        wrong=[[floats(2), floats(3), floats(3)]]),
    *(row for name in ("sin", "cos", "tan", "arctan", "sinh", "cosh")
      for row in elementwise(name, getattr(np, name))),
    *(row for name in ("arcsin", "arccos", "arctanh")
      for row in elementwise(name, getattr(np, name), _between(-0.9, 0.9))),
    *binary("arctan2", np.arctan2, **_UNEQUAL),
    *(row for name in ("ceil", "floor", "sign")
      for row in elementwise(name, getattr(np, name), floats, order=0, wrong=())),
    *elementwise("fix", np.trunc, floats, order=0, wrong=()),
    *binary("fmod", np.fmod, _between(-9, 9), _between(-3, -1), **_UNEQUAL),
    *(row
      for name, maker in [
          ("erf", floats), ("erfc", floats), ("erfcx", _between(-1, 9)), ("ndtr", floats),
          ("log_ndtr", _between(-6, 3)), ("erfinv", _between(-0.9, 0.9)), ("digamma", positive),
          ("erfcinv", _between(0.1, 1.9)), ("ndtri", _between(0.05, 0.95)),
      ]
      for row in elementwise(name, getattr(scipy.special, name), maker)),
    *elementwise("lgamma", np.vectorize(math.lgamma, [float]), positive),
    Row("polygamma", lambda F, n, x: F.polygamma(n, x), scipy.special.polygamma,
        [ints(3, 2, 3), positive(2, 3)], wrong=[[floats(2), positive(2)]]),
    *elementwise("zeta", lambda q: scipy.special.zeta(2.5, q), positive,
                 lambda F, q: F.zeta(2.5, q)),
    *(reduction(name, getattr(np, name), *case, wrong=[[ints(2, 2, 2, 2)]])
      for name in ("cumsum", "cumprod")
      for case in [((), None), ((2, 3), None), ((2, 7, 3), -2), ((0, 3), 0), ((5, 1), 1)]),
    *(reduction("prod", np.prod, *case) for case in [*_AXES[:4], ((0, 3), 0), ((2, 3, 2), 1)]),
    *(Row(f"{name}-zeros", lambda F, x, n=name: getattr(F, n)(x, 1),
          lambda x, n=name: getattr(np, n)(x, 1), [fixed([[2, 0, 3, 0.5], [0, 3, 0, 1]])])
      for name in ("prod", "cumprod")),
    Row("prod-keepdims", lambda F, x: F.prod(x, 0, True), lambda x: x.prod(0)[None],
        [floats(3, 2)]),
    *(Row(f"batch_l2_norm_squared-{n}", lambda F, x: F.batch_l2_norm_squared(x),
          lambda x: (x * x).sum((1, 2)), [floats(n, 2, 3)], wrong=[[floats(3)]],
          unlike_chainer="" if n else "It fails on an empty batch.") for n in (0, 2)),
]  # fmt: skip
