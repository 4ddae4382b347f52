"""Every row of the table: values, dtypes, both derivatives, memory layouts and errors."""

import dataclasses

import numpy as np
import pytest

import kusari
import kusari.functions as F
from tests.table import all_rows
from tests.table.row import make

ROWS = all_rows()
TOLERANCE = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-9}


def rows(keep=lambda row: True):
    return pytest.mark.parametrize("row", list(filter(keep, ROWS)), ids=lambda row: row.name)


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def run(row, arrays):
    """Return the outputs and the float inputs, as Variables."""
    operands = [kusari.Variable(x) if x.dtype.kind == "f" else x for x in arrays]
    np.random.seed(0)
    outputs = as_list(row.call(F, *operands))
    return outputs, [x for x in operands if isinstance(x, kusari.Variable)]


def directions(values, seed):
    rng = np.random.RandomState(seed)
    return [np.asarray(rng.randint(-8, 9, x.shape) / 8 + 1 / 16, x.dtype) for x in values]


def gradients(row, arrays, recorded=False):
    """Return the gradient of a fixed projection of the outputs, and the float inputs."""
    outputs, inputs = run(row, arrays)
    outputs = [y for y in outputs if y.dtype.kind == "f"]
    grads = kusari.grad(outputs, inputs, directions(outputs, 1), enable_double_backprop=recorded)
    return or_zeros(grads, inputs), inputs


def or_zeros(grads, inputs):
    return [
        kusari.Variable(np.zeros_like(x.array)) if g is None else g
        for g, x in zip(grads, inputs, strict=True)
    ]


def project(values, onto):
    return sum(float((x.array * d).sum()) for x, d in zip(values, onto, strict=True))


def check_slopes(scalar_of, arrays, grads, slack):
    """Compare each input's gradient with a central difference along a random direction."""
    positions = [i for i, x in enumerate(arrays) if x.dtype.kind == "f"]
    for i, grad, direction in zip(positions, grads, directions(grads, 2), strict=True):
        ahead, behind = (
            scalar_of([*arrays[:i], np.asarray(arrays[i] + step * direction), *arrays[i + 1 :]])
            for step in (1e-5, -1e-5)
        )
        wanted = pytest.approx((ahead - behind) / 2e-5, rel=1e-5 * slack, abs=1e-6 * slack)
        assert project([grad], [direction]) == wanted, f"input {i}"


def assert_close(variables, wanted, tolerance):
    for got, want in zip(variables, map(np.asarray, wanted), strict=True):
        assert got.shape == want.shape
        scale = max(1, np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got.array, want, rtol=tolerance, atol=tolerance * scale)


def test_names_are_unique():
    assert len({row.name for row in ROWS}) == len(ROWS)


@rows()
def test_value_in_each_dtype(row):
    wanted = as_list(row.reference(*make(row.inputs)))
    for dtype in row.dtypes:
        arrays = make(row.inputs, dtype)
        outputs, inputs = run(row, arrays)
        assert_close(outputs, wanted, TOLERANCE[dtype] * row.slack)
        assert all(y.dtype == dtype for y in outputs if y.dtype.kind == "f" and inputs)
        for x, original in zip(arrays, make(row.inputs, dtype), strict=True):
            np.testing.assert_array_equal(x, original, "an input was changed")


@rows(lambda row: row.order >= 1)
def test_first_derivative(row):
    def projected(arrays):
        outputs = [y for y in run(row, arrays)[0] if y.dtype.kind == "f"]
        return project(outputs, directions(outputs, 1))

    arrays = make(row.inputs)
    exact = gradients(row, arrays)[0]
    check_slopes(projected, arrays, exact, row.slack)
    for dtype in row.dtypes:
        for recorded in (False, True)[: row.order]:
            grads = gradients(row, make(row.inputs, dtype), recorded)[0]
            assert all(g.dtype == dtype for g in grads)
            assert_close(grads, [g.array for g in exact], 4 * TOLERANCE[dtype] * row.slack)


@rows(lambda row: row.order >= 2)
def test_second_derivative(row):
    def bent(*operands, call=row.call):
        """Make the outputs' gradients depend on the inputs too, as they do inside a model."""
        return [y + F.tanh(y) if y.dtype.kind == "f" else y for y in as_list(call(*operands))]

    row = dataclasses.replace(row, call=bent)
    arrays = make(row.inputs)
    grads, inputs = gradients(row, arrays, recorded=True)
    onto = directions(grads, 3)
    second = or_zeros(kusari.grad(grads, inputs, onto), inputs)
    check_slopes(lambda moved: project(gradients(row, moved)[0], onto), arrays, second, row.slack)


@rows(lambda row: "float32" in row.dtypes)
def test_memory_layout_does_not_matter(row):
    def scrambled(x):
        view = np.asfortranarray(np.stack([x, x])[..., ::-1])[..., ::-1][0] if x.ndim else x.copy()
        view.flags.writeable = False
        return view

    arrays = make(row.inputs, "float32")
    views = list(map(scrambled, arrays))
    tolerance = TOLERANCE["float32"] * row.slack
    assert_close(run(row, views)[0], [y.array for y in run(row, arrays)[0]], tolerance)
    if row.order:
        wanted = [g.array for g in gradients(row, arrays)[0]]
        assert_close(gradients(row, views)[0], wanted, 4 * tolerance)


@rows(lambda row: row.order and "float32" in row.dtypes)
def test_gradients_share_no_memory(row):
    """The engine adds into, and hands out, the gradients of nodes that call theirs fresh."""
    outputs, inputs = run(row, make(row.inputs, "float32"))
    outputs = [y for y in outputs if y.dtype.kind == "f"]
    seeds = directions(outputs, 1)
    grads = [g.array for g in kusari.grad(outputs, inputs, seeds) if g is not None]
    for i, grad in enumerate(grads):
        others = *seeds, *(v.array for v in (*inputs, *outputs)), *grads[:i]
        assert grad.flags.writeable and grad.flags.c_contiguous
        assert not any(np.shares_memory(grad, other) for other in others)


@rows(lambda row: row.wrong)
def test_wrong_input_is_refused(row):
    for inputs in row.wrong:
        with pytest.raises(Exception) as caught:
            run(row, make(inputs, "float32"))
        assert row.error in [kind.__name__ for kind in caught.type.__mro__], caught.value
