"""The stand-in is worth only what it refuses."""

import numpy as np
import pytest

from tests.device.standin.rules import DeviceSynchronized, no_waiting


@pytest.mark.parametrize(
    "text",
    [
        "np.asarray(x)",
        "x + np.ones(3)",
        "np.ones(3) * x",
        "x + [1, 2, 3]",
        "cupy.exp(np.ones(3))",
        "cupy.sum([1.0])",
        "cupy.concatenate([x, np.ones(3)])",
        "x.__setitem__(..., np.ones(3))",
        "np.ones(3)[x.astype(int)]",
        "range(x.astype(int)[0])",
        "x.flags.writeable",
        "cupy.add.at(x.astype(int), [0], 2)",
        "cupy.zeros(1, object)",
        "x + elsewhere",
    ],
)
def test_it_refuses(text, standin):
    with standin.cuda.Device(1):
        elsewhere = standin.ones(3)
    with pytest.raises((TypeError, ValueError, AttributeError, NotImplementedError)):
        eval(text, {"np": np, "cupy": standin, "x": standin.ones(3), "elsewhere": elsewhere})


@pytest.mark.parametrize("text", ["x.get()", "bool(x.any())", "x[x > 0]", "x.nonzero()"])
def test_it_notices_waiting(text, standin):
    with no_waiting(), pytest.raises(DeviceSynchronized):
        eval(text, {"x": standin.ones(3)})


def test_it_wraps_indexes_and_has_no_scalars(standin):
    x = standin.arange(3)
    assert x[[4]].tolist() == [1]
    assert type(x.sum()) is type(x[0]) is standin.ndarray
