"""Every row of the table gives on a GPU what it gives on the host, with both derivatives."""

import contextlib
import operator

import numpy as np
import pytest

import kusari
import kusari.functions as F
from tests.device.waiting import no_waiting
from tests.table import all_rows
from tests.table.row import make
from tests.test_operations import TOLERANCE, as_list, directions

# These read values on the host, as docs/gpu.md says.
WAITING = (
    "forget", "roi_", "sparse_matmul", "spatial_pyramid_pooling_2d-small", "split_axis",
    "get_item-4", "inv", "det", "batch_inv", "batch_det", "cholesky", "MultivariateNormal",
)  # fmt: skip
ROWS = [row for row in all_rows() if row.name != "copy"]  # which leaves the device


name_of = operator.attrgetter("name")


class Sending:
    """`F`, but the arrays that a row passes as constants go to the device first."""

    def __init__(self, device):
        self.device, self.__name__ = device, F.__name__

    def __getattr__(self, name):
        def send(value):
            if isinstance(value, tuple | list):
                return type(value)(map(send, value))
            return self.device.send(value) if isinstance(value, np.ndarray) else value

        def call(*args, **kwargs):
            return getattr(F, name)(*send(args), **{k: send(v) for k, v in kwargs.items()})

        return call


def results(row, dtype, order, device, guard=contextlib.nullcontext):
    """Return the arrays of the outputs and of their derivatives up to `order`."""
    arrays = device.send(make(row.inputs, dtype))
    operands = [kusari.Variable(x) if x.dtype.kind == "f" else x for x in arrays]
    inputs = [x for x in operands if isinstance(x, kusari.Variable)]
    np.random.seed(0)
    with guard():
        found = latest = as_list(row.call(Sending(device), *operands))
        for step in range(order):
            latest = [y for y in latest if y is not None and y.dtype.kind == "f"]
            onto = device.send(directions(latest, step))
            latest = kusari.grad(latest, inputs, onto, enable_double_backprop=step + 1 < order)
            found = found + latest
    return [None if y is None else y.array for y in found]


def check(row, dtype, order, gpu):
    guard = contextlib.nullcontext if row.name.startswith(WAITING) else no_waiting
    wanted = results(row, dtype, order, kusari.get_device(-1))
    is_random = np.random.rand() != np.random.RandomState(0).rand()
    for got, want in zip(results(row, dtype, order, gpu, guard), wanted, strict=True):
        if want is None or got is None:
            assert want is got
            continue
        assert gpu.is_array_supported(got) and (got.shape, got.dtype) == (want.shape, want.dtype)
        if not is_random:
            scale = max(1, np.abs(want[np.isfinite(want)]).max(initial=0))
            tolerance = 4 * TOLERANCE[dtype] * row.slack
            np.testing.assert_allclose(got.get(), want, rtol=tolerance, atol=tolerance * scale)


@pytest.mark.parametrize("row", ROWS, ids=name_of)
def test_row(row, gpu):
    for dtype in row.dtypes:
        check(row, dtype, row.order if dtype == "float64" else min(row.order, 1), gpu)


@pytest.mark.parametrize("row", [row for row in ROWS if "float32" in row.dtypes], ids=name_of)
def test_row_on_the_fast_paths(row, gpu, fast_paths):
    check(row, "float32", min(row.order, 1), gpu)


def test_functions_without_a_row(gpu):
    def values(y, t):
        return [*F.classification_summary(y, t), F.cast(y, np.float16)]

    y, t = np.random.randn(20, 3), np.random.randint(-1, 3, 20)
    for got, want in zip(values(*gpu.send((y, t))), values(y, t), strict=True):
        np.testing.assert_allclose(got.array.get(), want.array, strict=True)
