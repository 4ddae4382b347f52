import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.graph import trace
from tests.graph.models import Net, floats


def test_it_is_one_real_call():
    calls, x = [], kusari.Variable(floats(4, 3))
    model = Net(lambda m, x: calls.append(x) or m.bn(x * 2), bn=L.BatchNormalization(3))
    graph, y = trace(model, x)
    assert len(calls) == 1 and [node.op for node in graph.nodes] == ["mul", "batch_norm_training"]
    np.testing.assert_allclose(model.bn.avg_mean, 0.2 * x.array.mean(0), 1e-5)
    F.sum(y[0]).backward()
    assert x.grad.any()


def test_weights_are_live_even_if_that_call_made_them():
    model, x = L.Linear(2), floats(4, 3)
    graph, _ = trace(model, x)
    assert graph.parameters["/W"].parameter is model.W
    model.W.array = np.ones((2, 3), "f")
    np.testing.assert_allclose(graph(x).array[:, 0], x.sum(1), 1e-5, 1e-6)


def test_one_array_given_twice_is_two_inputs():
    x, ones = kusari.Variable(floats(3)), np.ones(3, "f")
    graph, out = trace(lambda a, scale, b: {"y": a - b * scale + x}, x, 2, b=x)
    assert [value.name for value in graph.inputs] == ["Input_0", "b"] and list(out) == ["y"]
    np.testing.assert_allclose(graph(5 * ones, ones)["y"].array, 3 + x.array)


@pytest.mark.parametrize("wrap", [lambda f: f, kusari.as_funcnode("Reads")])
def test_reads_during_and_after_a_trace_are_in_c_order_and_stay_in_the_graph(wrap, rng):
    conv, orders = L.Convolution2D(8, 8, 3, pad=1), []

    def reads(h):
        orders.append(h.array.flags.c_contiguous)
        return h * 2

    def model(x):
        h = conv(x)
        rows = h[:, 1:5]
        return conv(wrap(reads)(h) + h), rows + kusari.Variable(rows.array)

    x, other = rng.rand(2, 2, 8, 6, 6).astype("f")
    graph, results = trace(model, x)
    assert orders == [True] and results[0].array.flags.c_contiguous
    for found, wanted in zip(graph(other), model(other), strict=True):
        np.testing.assert_allclose(found.array, wanted.array, atol=1e-5)
