"""Elementary and special functions, and extrema."""

import numpy as np
import scipy.special

from tests.table.row import Row, elementwise, floats, ints, positive, spread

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


def _topk(x, k, axis, largest):
    order = np.take(np.argsort(-x if largest else x, axis), range(k), axis)
    return np.take_along_axis(x, order, axis), order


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
]  # fmt: skip
