"""A verified file gives its model's results, also far from the example."""

import math
import types

import numpy as np
import onnxruntime
import pytest

import kusari.functions as F
from kusari.graph import capture, probes
from kusari.onnx import CaptureError, export
from tests.graph.models import floats
from tests.onnx_export.test_export import assert_matches, run

pytestmark = pytest.mark.filterwarnings("error")

SMALL = [0, *(sign * 10.0**-k for k in (1, 3, 6, 9, 20) for sign in (1, -1)), 0.49, -0.51, 3, 60]
TAILS = [*np.linspace(-9, 9, 145), math.inf, -math.inf]


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize(
    "function, reference, points",
    [
        (F.log1p, math.log1p, [*SMALL, math.inf]),
        (F.expm1, math.expm1, [*SMALL, -200, -math.inf]),
        (F.erfc, math.erfc, TAILS),
        (F.ndtr, lambda x: math.erfc(-x / math.sqrt(2)) / 2, TAILS),
    ],
)
def test_small_results_keep_their_digits(function, reference, points, dtype, tolerance):
    x = np.array(points, dtype)
    (y,) = run(export(function, np.array([0.5, 1], dtype)), x)
    np.testing.assert_allclose(y, [reference(float(n)) for n in x], tolerance)


def test_a_causal_mask_holds_beside_the_lowest_additive_one():
    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask, causal=True)

    x, mask = floats(1, 4, 2), np.zeros((1, 1, 4), "f")
    proto = export(attend, (x, mask), variable_batch_size=False)
    mask[..., :2] = np.finfo("f").min
    np.testing.assert_allclose(run(proto, x, mask)[0][0, 0], x[0, 0], 1e-5)
    mask[..., :2] = -np.inf
    assert not run(proto, x, mask)[0][0, :2].any()


SETTINGS = types.SimpleNamespace(limits={"longest": 5000})


def capped(length):
    return min(length, SETTINGS.limits["longest"])


@pytest.mark.parametrize(
    "model",
    [
        lambda x: F.mean(x[:, -64:] if x.shape[1] > 64 else x, 1),
        lambda x: F.mean(x[:, : min(x.shape[1], 128)], 1),
        lambda x: F.sum(x, 1) / max(x.shape[1], 8),
        lambda x: F.sum(x, 1) / capped(x.shape[1]),
        lambda x: x * (2 if x.shape[1] == 77 else 1),
        lambda x: x * (2 if x.shape[1] in {77, 300} else 1),
        lambda x: x * (2 if x[:, ::16].shape[1] > 100 else 1),
    ],
)
def test_a_condition_on_a_free_length_is_not_frozen(model):
    with pytest.raises(CaptureError, match="something else where time is"):
        export(model, floats(1, 16, 2), input_shapes=(1, "time", 2))


def test_a_condition_on_the_batch_size_keeps_it_fixed():
    with pytest.warns(UserWarning, match="something else where batch is .* stay fixed"):
        export(lambda x: x / min(len(x), 32), floats(4, 3))


def test_a_limit_that_the_model_refuses_to_pass_is_no_obstacle():
    def model(x):
        if x.shape[1] > 64:
            raise ValueError("too long")
        return F.squeeze(F.mean(x, 1))

    proto = export(model, floats(2, 16, 2), input_shapes=("n", "time", 2))
    assert_matches(proto, model, floats(3, 64, 2))


def test_a_limit_that_is_too_costly_to_reach_is_reported(monkeypatch):
    monkeypatch.setattr(probes, "MOST_WORK", 4000)
    with pytest.warns(UserWarning, match=r"too large to try .*\[5000\]"):
        capture(lambda x: x / capped(x.shape[1]), floats(1, 16), shapes=[(1, "time")])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_quotients_are_exact_in_a_file(dtype):
    x = (41 * np.arange(-6, 7)).astype(dtype)
    (y,) = run(export(lambda x: x // 41, x), x)
    np.testing.assert_array_equal(y, np.arange(-6, 7, dtype=dtype), strict=True)
    (y,) = run(export(lambda x: (x + 1) // -41, x), x)
    np.testing.assert_array_equal(y, (x + 1) // -41, strict=True)


def test_zoneout_draws_anew_in_a_graph_and_in_a_file():
    h, x = np.zeros((4, 500), "f"), np.ones((4, 500), "f")

    def model(h, x):
        return F.zoneout(h, x, 0.25)

    graph = capture(model, (h, x), train=True)
    file = export(model, (h, x), train=True).SerializeToString()
    session = onnxruntime.InferenceSession(file, disabled_optimizers=["EliminateDropout"])
    (in_file,) = session.run(None, {"Input_0": h, "Input_1": x})
    draws = [graph(h, x).array, graph(h, x).array, in_file]
    assert (draws[0] != draws[1]).any() and all(0.7 < y.mean() < 0.8 for y in draws)
