"""Operations that move, choose and copy elements."""

import numpy as np

from tests.table.row import Row, fixed, floats, ints, spread


def like_numpy(name, shape, *args, maker=floats, **options):
    """A row for a function whose name and arguments are NumPy's."""
    return Row(
        f"{name}-{shape}-{args}",
        lambda F, x: getattr(F, name)(x, *args),
        lambda x: getattr(np, name)(x, *args),
        [maker(*shape)],
        **options,
    )


def _join_row(name, shapes, *axis, **options):
    return Row(
        f"{name}-{shapes[:3]}-{axis}",
        lambda F, *xs: getattr(F, name)(xs, *axis),
        lambda *xs: getattr(np, name.replace("concat", "concatenate"))(xs, *axis),
        [floats(*shape) for shape in shapes],
        wrong=[[floats(2, 3, 4), floats(3, 4, 5)], [floats(2, 2, 2), ints(2, 2, 2, 2)], []],
        **options,
    )


def _split_row(shape, cuts, axis, used=slice(None), **options):
    return Row(
        f"split_axis-{shape}-{cuts}-{axis}-{used}",
        lambda F, x: F.split_axis(x, cuts, axis)[used],
        lambda x: np.split(x, cuts, axis)[used],
        [floats(*shape)],
        **options,
    )


def _pad_row(mode, width=((1, 2), (5, 0)), shape=(3, 4), **keywords):
    return Row(
        f"pad-{mode}-{width}-{shape}-{keywords}",
        lambda F, x: F.pad(x, width, mode, **keywords),
        lambda x: np.pad(x, width, mode, **keywords),
        [spread(*shape)],
        wrong=[[ints(2, *shape)]],
        unlike_chainer="" if mode == "constant" else "Its gradient ignores the border.",
    )


def _depth2space(x):
    y = np.empty((2, 2, 4, 6))
    for (i, j), part in zip(np.ndindex(2, 2), np.split(x, 4, 1), strict=True):
        y[..., i::2, j::2] = part
    return y


_ORDER = fixed([1, 2, 0], np.int32)
_MASK = fixed([[True, False, True], [False, False, True]])

ROWS = [
    _join_row("concat", [(2, 3), (2, 0), (2, 1)], 1),
    _join_row("concat", [(0, 2, 3), (0, 2, 1)], -1),
    _join_row("concat", [(3,)], 0),
    _join_row("concat", [(2, 130, 64), (2, 1, 64)], -2),
    _join_row("stack", [(), (), ()], 0),
    _join_row("stack", [(2, 3), (2, 3)], -1),
    _join_row("stack", [(0, 3), (0, 3)], 1),
    *(_join_row(name, shapes) for name in ("hstack", "vstack", "dstack")
      for shapes in ([(), ()], [(3,), (3,)], [(2, 3), (2, 3)], [(2, 3, 1), (2, 3, 1)])),
    _split_row((2, 6), 3, 1, wrong=[[floats(2, 5)], [floats(6)]]),
    _split_row((2, 6), 3, -1, slice(1, 2)),
    _split_row((5, 2), [0, 2, 2, 5], 0, wrong=[[floats(4, 2)]]),
    _split_row((5, 2), np.array([1, -1]), 0),
    _split_row((0, 4), 2, 1),
    _split_row((6,), [4, 2], 0, unlike_chainer="Its gradient of overlapping pieces is too long."),
    Row("separate", lambda F, x: F.separate(x, -1), lambda x: list(x.T), [floats(2, 3)],
        wrong=[[floats()]]),
    Row("separate-one-used", lambda F, x: F.separate(x)[1], lambda x: x[1], [floats(3)]),
    like_numpy("expand_dims", (), 0),
    like_numpy("expand_dims", (2, 3), -2, wrong=[[floats()]]),
    like_numpy("squeeze", (1, 3, 1)),
    like_numpy("squeeze", (1, 0, 1), -1, wrong=[[floats(2)]], error="ValueError"),
    like_numpy("squeeze", (1, 1), (0, 1), wrong=[[floats(1)]]),
    like_numpy("swapaxes", (2, 3, 4), 0, -1),
    like_numpy("moveaxis", (2, 3, 4), 0, -1, wrong=[[floats()]]),
    like_numpy("moveaxis", (2, 3, 4), (0, 1), (2, 0)),
    *(like_numpy("rollaxis", (2, 3, 4), *args, wrong=[[floats()]])
      for args in [(2,), (0, 3), (0, -1), (-1, 1), (1, 1), (1, 2)]),
    like_numpy("flip", (2, 3), -1, wrong=[[floats()]]),
    like_numpy("fliplr", (2, 3, 2), wrong=[[floats(3)]]),
    like_numpy("flipud", (3,), wrong=[[floats()]]),
    *(Row(f"flatten-{shape}", lambda F, x: F.flatten(x), np.ravel, [floats(*shape)])
      for shape in [(), (0, 2), (2, 3)]),
    *(like_numpy("tile", *args)
      for args in [((), 3), ((2, 3), 2), ((2,), (3, 1, 2)), ((2, 3), (0, 2)), ((2,), ())]),
    *(like_numpy("repeat", *args)
      for args in [((), 2), ((2, 3), 2), ((2, 3), 3, 0), ((2, 3), (2, 0, 1), -1), ((0, 2), 2, 1)]),
    Row("where", lambda F, *xs: F.where(*xs), np.where, [_MASK, floats(2, 3), floats(3)],
        wrong=[[ints(2, 3), floats(3), floats(3)], [_MASK, floats(2), floats(2)]]),
    Row("where-large-condition", lambda F, *xs: F.where(*xs), np.where,
        [_MASK, floats(3), floats(3)]),
    Row("where-0d", lambda F, *xs: F.where(*xs), np.where, [fixed(False), floats(), floats()]),
    *(Row(f"select_item-{n}", lambda F, x, t: F.select_item(x, t),
          lambda x, t: x[np.arange(len(t)), t], [floats(n, 3), ints(3, n)],
          wrong=[[floats(2, 3), ints(3, 3)], [floats(2, 3), floats(2)], [floats(2), ints(1, 2)]])
      for n in (0, 4)),
    _pad_row("constant", 1),
    _pad_row("constant", (0, 2), (0, 2)),
    _pad_row("constant", constant_values=((1, 2), (3, 4))),
    *(_pad_row(mode) for mode in ("edge", "reflect", "symmetric", "wrap", "mean", "median")),
    *(_pad_row(mode, stat_length=(2, 3)) for mode in ("maximum", "minimum", "median", "mean")),
    *(_pad_row(mode, width, shape, reflect_type="odd") for mode in ("reflect", "symmetric")
      for width, shape in [((7, 9), (4,)), (2, (1, 2))]),
    _pad_row("linear_ramp", end_values=(1, -2)),
    *(Row(f"pad_sequence-{length}", lambda F, *xs, n=length: F.pad_sequence(xs, n, -1),
          lambda *xs, n=length or 3: np.array([[*x, *[[-1, -1]] * (n - len(x))] for x in xs]),
          [floats(1, 2), floats(3, 2), floats(0, 2)],
          wrong=[[floats(2, 2), floats(2, 3)], [floats()], []])
      for length in (None, 4)),
    Row("transpose_sequence", lambda F, *xs: F.transpose_sequence(xs),
        lambda *xs: [np.array([x[t] for x in xs if len(x) > t]) for t in range(3)],
        [floats(3, 2), floats(3, 2), floats(1, 2)], wrong=[[floats(1), floats(2)]]),
    *(like_numpy("diagonal", *args, wrong=[[floats(3)]])
      for args in [((3, 3),), ((2, 3, 4), 1, 2, 0), ((4, 3, 2), -1, 0, -2), ((2, 2), 5)]),
    Row("depth2space", lambda F, x: F.depth2space(x, 2), _depth2space, [floats(2, 8, 2, 3)],
        wrong=[[floats(1, 7, 1, 1)]], error="ValueError"),
    Row("space2depth", lambda F, x: F.space2depth(x, 2),
        lambda x: np.concatenate([x[..., i::2, j::2] for i, j in np.ndindex(2, 2)], 1),
        [floats(2, 3, 4, 2)], wrong=[[floats(1, 2, 3, 2)]], error="ValueError"),
    Row("permutate", lambda F, x, i: F.permutate(x, i, 1), lambda x, i: x[:, i],
        [floats(2, 3), _ORDER], wrong=[[floats(2, 3), floats(3)]], error="ValueError"),
    Row("permutate-inverse", lambda F, x, i: F.permutate(x, i, inv=True),
        lambda x, i: x[[2, 0, 1]], [floats(3, 2), _ORDER]),
    Row("scatter_add", lambda F, a, b: F.scatter_add(a, (slice(None), [0, 2, 0]), b),
        lambda a, b: a + b @ np.eye(4)[[0, 2, 0]], [floats(2, 4), floats(2, 3)],
        wrong=[[floats(2, 4), floats(3)]], error="ValueError"),
    Row("as_strided", lambda F, x: F.as_strided(x * 1, (3, 2), (-1, 2), 2),
        lambda x: x[np.array([[2, 4], [1, 3], [0, 2]])], [floats(6)],
        wrong=[[floats(4)]], error="ValueError"),
    Row("as_strided-of-a-view",
        lambda F, x: F.as_strided(F.broadcast_to((x * 1)[1:], (2, 3)), (2, 2), (1, 1)),
        lambda x: x[np.array([[1, 2], [2, 3]])], [floats(4)]),
    Row("copy", lambda F, x: F.copy(x, -1), np.copy, [floats(2, 3)]),
]  # fmt: skip
