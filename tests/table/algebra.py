"""Contractions, linear algebra, Fourier transforms and sparse products."""

import importlib

import numpy as np

from tests.table.row import Row, floats


def _einsum_row(subscripts, *shapes, **options):
    return Row(
        f"einsum-{subscripts}-{shapes}",
        lambda F, *xs: F.einsum(subscripts, *xs),
        lambda *xs: np.einsum(subscripts, *xs),
        [floats(*shape) for shape in shapes],
        **options,
    )


def _invertible(*shape):
    return lambda rng: rng.uniform(-1, 1, shape) + 3 * np.eye(shape[-1])


def _fourier_row(name, shape, used=slice(None)):
    def reference(real, imag):
        n, sign = real.shape[-1], 1 if name == "ifft" else -1
        y = (real + 1j * imag) @ np.exp(sign * 2j * np.pi * np.outer(range(n), range(n)) / n)
        y = y / n if name == "ifft" else y
        return (y.real, y.imag)[used]

    return Row(
        f"{name}-{shape}-{used}",
        lambda F, *parts: getattr(F, name)(parts)[used],
        reference,
        [floats(*shape)] * 2,
        wrong=[[floats(2), floats(3)], [floats(), floats()]],
    )


def _sparse_row(batch, sparse_first, transa, transb):
    row, col = np.array([[0, 2, 2, -1], [1, 0, 2, 1]]), np.array([[1, 0, 1, -1], [0, 1, 1, 1]])
    row, col = (x.astype(np.int32) if batch else x[1].astype(np.int32) for x in (row, col))
    trans_sparse, trans_dense = (transa, transb) if sparse_first else (transb, transa)
    inner = 2 if sparse_first != trans_sparse else 3
    dense_shape = (inner, 4) if sparse_first != trans_dense else (4, inner)

    def call(F, data, dense):
        utils = importlib.import_module(F.__name__.replace("functions", "utils"))
        sparse = utils.CooMatrix(data.array, *map(data.xp.asarray, (row, col)), (3, 2))
        sparse.data = data
        return F.sparse_matmul(*(sparse, dense)[:: 1 if sparse_first else -1], transa, transb)

    def reference(data, dense):
        hits = (row[..., None, None] == np.arange(3)[:, None]) & (col[..., None, None] == [0, 1])
        a, b = ((hits * data[..., None, None]).sum(-3), dense)[:: 1 if sparse_first else -1]
        return (a.swapaxes(-1, -2) if transa else a) @ (b.swapaxes(-1, -2) if transb else b)

    return Row(
        f"sparse_matmul-{batch}-{sparse_first}-{transa}-{transb}",
        call,
        reference,
        [floats(*batch, 4), floats(*batch, *dense_shape)],
        wrong=[[floats(*batch, 4), floats(*batch, 5, 5)]],
    )


ROWS = [
    _einsum_row("ij,jk", (2, 3), (3, 4), wrong=[[floats(2, 3), floats(2, 2)]]),
    _einsum_row("ij,jk", (2, 0), (0, 4), wrong=[[floats(2, 3)]], error="ValueError"),
    _einsum_row("bhqd, bhkd -> bqhk", (2, 3, 2, 4), (2, 3, 5, 4)),
    _einsum_row("ba", (2, 3)),
    _einsum_row("ii", (3, 3), wrong=[[floats(2, 3)]]),
    _einsum_row("ijii->ji", (2, 3, 2, 2)),
    _einsum_row("i,j", (2,), (3,)),
    _einsum_row("ij,ij->ij", (2, 3), (2, 3)),
    _einsum_row(",", (), ()),
    _einsum_row("ij,k->j", (2, 3), (4,)),
    _einsum_row("...ij,j...->...i", (2, 3, 4, 5), (5, 2, 3)),
    _einsum_row("i...i", (2, 3, 2)),
    _einsum_row("bi,oij,bj->bo", (2, 3), (5, 3, 4), (2, 4)),
    _einsum_row("i,i,i,aA", (3,), (3,), (3,), (2, 4)),
    Row("einsum-lists", lambda F, a, b: F.einsum(a, [..., 1], b, [1, 0], [0, ...]),
        lambda a, b: (a @ b).T, [floats(2, 3), floats(3, 4)]),
    Row("einsum-lists-implicit", lambda F, a: F.einsum(a, [1, 0]), np.transpose, [floats(2, 3)]),
    *(Row(f"tensordot-{axes}", lambda F, a, b, axes=axes: F.tensordot(a, b, axes),
          lambda a, b, axes=axes: np.tensordot(a, b, axes), [floats(*a), floats(*b)],
          wrong=[[floats(2, 2, 2), floats(3, 3, 3)]] if axes else (), error="ValueError")
      for a, b, axes in [
          ((2, 3, 4), (3, 4, 2), 2), ((2,), (3,), 0), ((3,), (3,), 1), ((2, 3), (4, 2), (0, 1)),
          ((2, 3, 4), (3, 5, 4), ([2, 1], [2, 0])),
      ]),
    *(Row(name, lambda F, a, n=name: getattr(F, n)(a), getattr(np.linalg, name[-3:]),
          [_invertible(*shape)], wrong=[[floats(*shape[:-1], 2)], [floats(2, *shape)]])
      for name, shape in [
          ("inv", (3, 3)), ("det", (3, 3)), ("batch_inv", (2, 3, 3)), ("batch_det", (2, 3, 3))
      ]),
    Row("cholesky", lambda F, a: F.cholesky(a + a.T), lambda a: np.linalg.cholesky(a + a.T),
        [_invertible(3, 3)], wrong=[[floats(2, 2, 2)]]),
    *(_fourier_row(name, *case) for name in ("fft", "ifft")
      for case in [((2, 5),), ((0, 4),), ((4,), slice(1)), ((3,), slice(1, 2))]),
    *(_sparse_row(batch, *map(bool, flags))
      for batch in [(), (2,)] for flags in np.ndindex(2, 2, 2)),
]  # fmt: skip
