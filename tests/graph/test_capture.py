import copy

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.graph import CaptureError, Dim, capture, name_value
from tests.graph.models import MODELS, Net, floats, ids, predicted


def assert_replays(graph, model, args):
    for y, wanted in zip(graph.run(args), predicted(model, args), strict=True):
        np.testing.assert_allclose(y.array, wanted, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("name", MODELS)
def test_batch_axis_is_found(name, size):
    make, arguments, axes = MODELS[name]
    model = make()
    graph = capture(model, arguments(size))
    found = [x.shape.index(Dim()) if Dim() in x.shape else None for x in graph.inputs]
    assert found == axes
    for other in 1, 7, 20:
        assert_replays(graph, model, arguments(other))


def test_several_free_lengths():
    model = MODELS["tagger"][0]()
    graph = capture(model, ids(2, 6), shapes=[("n", "time")])
    assert graph.outputs[0].shape == (Dim(("n",)), Dim(("time",)), 5)
    assert_replays(graph, model, (ids(3, 11),))


def test_free_image_size_through_strides():
    def body(m, x):
        h = m.conv(x)
        pooled = F.average_pooling_2d(h, h.shape[2:])
        return F.resize_images(h * pooled, x.shape[2:])

    model = Net(body, conv=L.Convolution2D(2, 3, 3, 2))
    graph = capture(model, floats(1, 2, 12, 12), shapes=[("n", 2, "h", "w")])
    assert_replays(graph, model, (floats(2, 2, 9, 16),))


def test_a_slice_that_cuts_only_longer_inputs():
    def model(x):
        kept = x[:, :20]
        return F.sum(kept, 1) / kept.shape[1]

    assert_replays(capture(model, floats(2, 4), shapes=[("n", "time")]), model, (floats(3, 50),))


def test_the_current_observation_is_left_alone():
    model, reporter = L.Classifier(L.Linear(3, 9)), kusari.Reporter()
    reporter.add_observer("main", model)
    with reporter:
        capture(model, (floats(2, 3), ids(2)))
    assert not reporter.observation


def test_names_follow_link_paths():
    make, arguments, _ = MODELS["convolutional"]
    graph = capture(make(), arguments(2))
    assert list(graph.parameters) == [
        "/conv/W",
        "/conv/b",
        "/bn/gamma",
        "/bn/beta",
        "/fc/W",
        "/fc/b",
    ]
    assert list(graph.buffers) == ["/bn/avg_mean", "/bn/avg_var"]
    assert [node.name for node in graph.nodes[:3]] == ["/conv/conv", "/bn/batch_norm", "/relu"]
    assert str(capture(make(), arguments(3))) == str(graph)


def test_dicts_name_inputs_and_outputs():
    def model(a, b, scale):
        total = name_value(a + b, "total")
        return {"y": total * scale, "same": a, "nothing": None}

    graph = capture(model, {"a": floats(2), "b": floats(2), "scale": 3})
    assert [v.name for v in graph.inputs + graph.outputs] == ["a", "b", "y", "same"]
    assert graph.nodes[0].outputs[0].name == "total"
    out = graph(np.ones(3, "f"), np.ones(3, "f"))
    assert out["y"].array.tolist() == [6, 6, 6] and out["nothing"] is None
    with pytest.raises(ValueError, match=r"b must have shape \(batch\)"):
        graph(floats(3), floats(4))


def test_replay_trains_the_models_parameters():
    model, x = L.Linear(3, 2), floats(5, 3)
    model.cleargrads()
    F.sum(capture(model, x[:2])(x)).backward()
    np.testing.assert_allclose(model.W.grad, [x.sum(0)] * 2, 1e-5)


def test_what_the_tape_misses_is_recorded():
    def model(x):
        with kusari.no_backprop_mode():
            h = F.exp(x)
        h = F.forget(F.tanh, h)
        h.unchain()
        return F.floor(F.sin(h.array) * 9)

    assert_replays(capture(model, floats(2, 3)), model, (floats(5, 3),))


def test_nothing_is_changed():
    model = Net(
        lambda m, x: m.lstm(F.dropout(m.bn(x))), bn=L.BatchNormalization(3), lstm=L.LSTM(3, 2)
    )
    x = kusari.Variable(floats(4, 3))
    model(x)
    before, h, values = copy.deepcopy(model), model.lstm.h, x.array.copy()
    np.random.seed(1)
    assert capture(model, x, train=True, variable_batch_size=False).is_random
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert model.lstm.h is h and (x.array == values).all() and x.name is None
    assert (model.bn.avg_mean == before.bn.avg_mean).all()


def scribbling(m, x):
    h = F.exp(x)
    h.array[:, 0] = 0
    return h * 2


@pytest.mark.parametrize("example", [floats, lambda *shape: np.zeros(shape, "f")])
@pytest.mark.parametrize(
    "body, message",
    [
        (lambda m, x: x - x.array.mean(), "in link /inner .* would freeze"),
        (lambda m, x: x * (x.array > 0), "in link /inner .* would freeze"),
        (lambda m, x: x + floats(3), "at random"),
        (lambda m, x: F.relu(x) if x.array.sum() > 0 else F.tanh(x), "/inner .* control flow"),
        (lambda m, x: x / 255 if x.array.max() > 3 else x / 1, "would freeze"),
        (scribbling, "in place"),
    ],
)
def test_wrong_graphs_are_refused(body, message, example):
    np.random.seed(0)
    with pytest.raises(CaptureError, match=message):
        capture(Net(lambda m, x: m.inner(x), inner=Net(body)), example(4, 3))


def test_a_padding_mask_from_array_is_refused_though_the_example_has_no_padding():
    with pytest.raises(CaptureError, match="would freeze"):
        capture(lambda t: F.cast(t, "f") * (t.array != 0), ids(2, 6) + 5)


def test_a_cut_at_the_longest_length_is_refused():
    with pytest.raises(CaptureError, match="would freeze"):
        capture(lambda x, n: x[:, : n.array.max()], (floats(20, 9), np.full(20, 7)))


def test_a_fixed_batch_size_is_reported():
    model = Net(lambda m, x: m.fc(x.reshape(4, 6)), fc=L.Linear(6, 2))
    with pytest.raises(CaptureError, match="variable_batch_size=False"):
        capture(model, floats(4, 2, 3))
    with pytest.warns(UserWarning, match="stay fixed"):
        assert not capture(model, floats(4, 2, 3), variable_batch_size=None).symbols


def test_a_subclass_that_computes_something_else_is_custom():
    class Doubled(type(F.relu(floats(1)).creator)):
        def forward_cpu(self, inputs):
            return (2 * inputs[0],)

    graph = capture(lambda x: Doubled().apply((x,))[0], floats(2))
    assert [node.foreign.name for node in graph.nodes] == ["Doubled"]


def test_depth_needs_no_recursion():
    def model(x):
        for _ in range(3000):
            x = F.sin(x)
        return x

    assert len(capture(model, floats(2), variable_batch_size=False).nodes) == 3000
