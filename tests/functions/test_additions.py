"""What the table cannot say about numbers, masks, `detach` and softened targets."""

import numpy as np
import onnxruntime
import pytest

import kusari
import kusari.functions as F
from kusari.graph import capture, passes
from kusari.utils.type_check import InvalidType


def test_a_variable_of_one_element_is_a_number():
    loss = F.sum(np.float32([0.25, 1]))
    assert (float(loss), f"{loss:.3f}", f"{loss}") == (1.25, "1.250", "variable(1.25)")
    assert f"{F.argmax(np.arange(3.0)):02d}" == "02"
    for convert in float, "{:.3f}".format:
        with pytest.raises(TypeError, match=r"shape \(2,\)"):
            convert(kusari.Variable(np.zeros(2)))


def test_detach_shares_the_array_and_stops_the_gradient_also_in_a_replay():
    def model(x):
        return x * (x * 2).detach()

    x = kusari.Variable(np.float32([3]))
    assert x.detach().array is x.array and x.detach().creator is None
    for run in model, capture(model, x):
        x.cleargrad()
        run(x).backward()
        assert x.grad.tolist() == [6]


def test_a_number_that_would_become_infinite_is_refused():
    with pytest.raises(InvalidType, match="float16"):
        F.where(np.array([True]), np.float16([1]), -1e9)
    assert F.compare(np.float16([np.inf, 1]), ">", 1e9).array.tolist() == [True, False]


def test_the_variance_keeps_its_digits_far_from_zero():
    assert float(F.var(np.float32([1e6 - 1, 1e6 + 1]))) == 1
    assert float(F.var(np.float16([-300] + [0] * 99))) == pytest.approx(891, abs=1)


def test_ignored_positions_may_hold_anything():
    x = kusari.Variable(np.array([[0.0, 0], [np.nan, np.inf]]))
    for loss in (
        F.softmax_cross_entropy(x, np.array([1, 7]), ignore_label=7, label_smoothing=0.1),
        F.sigmoid_cross_entropy(x, np.array([[0.3, 1], [-1, -1]])),
    ):
        (grad,) = kusari.grad([loss], [x])
        assert float(loss) == pytest.approx(np.log(2)) and grad.array[1].tolist() == [0, 0]


def test_masks_gathers_and_variances_export_with_free_lengths():
    def model(x, ids):
        taken = F.take_along_axis(x, ids[:, :, None], axis=1)
        return F.var(F.where(F.compare(ids, ">=", 1)[:, :, None], taken, 0.5), 1, ddof=1)

    def arguments(batch, steps):
        rng = np.random.RandomState(0)
        return rng.rand(batch, steps, 3).astype("f"), rng.randint(-2, 2, (batch, steps))

    graph = capture(model, arguments(2, 4), shapes=[("n", "t", 3), ("n", "t")])
    session = onnxruntime.InferenceSession(kusari.onnx.export_graph(graph).SerializeToString())
    x, ids = arguments(5, 7)
    ids3 = ids[:, :, None]
    wanted = np.where(ids3 >= 1, np.take_along_axis(x, ids3, 1), 0.5).var(1, ddof=1)
    for y in (
        passes.decomposed(graph)(x, ids).array,
        *session.run(None, {"Input_0": x, "Input_1": ids}),
    ):
        np.testing.assert_allclose(y, wanted, atol=1e-6)


def test_a_compiled_loss_still_checks_its_soft_targets():
    loss, x = kusari.compile(F.sigmoid_cross_entropy), np.zeros(2, "f")
    for t in 0, 0.5, 1:
        assert float(loss(x, x + t)) == pytest.approx(np.log(2))
    with pytest.raises(ValueError, match="no probability"):
        loss(x, x + 7)


def test_a_compiled_function_reads_a_number_anew():
    squared = kusari.compile(lambda x: F.sum(x) * float(F.sum(x)))
    assert [float(squared(np.float32([n]))) for n in range(4)] == [0, 1, 4, 9]
