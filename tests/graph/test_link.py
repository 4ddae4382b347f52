import copy
import pickle

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.graph import GraphLink, capture, name_value
from tests.graph.models import Net, floats


def body(m, x):
    h = name_value(F.relu(m.bn(m.fc(x))), "features")
    best, places = F.topk(m.out(m.tied(m.tied(h))), 2)
    return {"best": best, "places": places}


def make():
    return Net(
        body, fc=L.Linear(3, 4), bn=L.BatchNormalization(4), tied=L.Linear(4, 4), out=L.Linear(4, 5)
    )


@pytest.fixture
def model():
    return make()


@pytest.fixture
def link(model):
    return GraphLink(capture(model, {"x": floats(4, 3)}, train=True)).copy("copy")


def assert_alike(a, b):
    x = floats(7, 3)
    np.testing.assert_allclose(a(x)["best"].array, b(x)["best"].array, 1e-5, 1e-6)


def test_inputs_go_by_position_or_by_name(link, model):
    assert_alike(link, model)
    assert_alike(lambda x: link(x=x), model)
    with pytest.raises(TypeError, match=r"The inputs are \['x'\]"):
        link(y=floats(2, 3))


def test_it_trains_as_the_model_does_and_saves_under_its_names(link, model, tmp_path):
    x = floats(6, 3)
    for each in link, model:
        optimizer = kusari.optimizers.MomentumSGD(0.01).setup(each)
        for _ in range(3):
            optimizer.update(lambda each=each: F.sum(each(x)["best"] ** 2))
    assert dict(link.namedparams()).keys() == dict(model.namedparams()).keys()
    kusari.serializers.save_npz(tmp_path / "link.npz", link)
    kusari.serializers.load_npz(tmp_path / "link.npz", loaded := make(), strict=False)
    np.testing.assert_allclose(loaded.bn.avg_mean, model.bn.avg_mean, 1e-5)
    assert_alike(loaded, model)
    kusari.serializers.save_npz(tmp_path / "model.npz", other := make())
    kusari.serializers.load_npz(tmp_path / "model.npz", link)
    assert_alike(link, other)


def test_pick_takes_the_names_of_values_and_stops_early(link, model):
    called, x = [], floats(5, 3)

    class Log(kusari.LinkHook):
        def forward_preprocess(self, args):
            called.append(args.link.name)

    with Log():
        y = kusari.pick(link, "features")(x)
    assert called == [None, "fc/linear", "bn/batch_norm_training", "features"]
    np.testing.assert_allclose(y.array, F.relu(model.bn(model.fc(x))).array, 1e-5, 1e-6)
    assert (kusari.pick(link, "places")(x).array == model(x)["places"].array).all()


def test_up_to_shares_the_weights_that_it_needs(link):
    base, own = link.up_to("features"), dict(link.namedparams())
    assert [n for n, p in base.namedparams() if p is own[n]] == [
        *("/fc/W", "/fc/b", "/bn/beta", "/bn/gamma")
    ]
    assert base(floats(2, 3)).shape == (2, 4)
    with pytest.raises(ValueError, match="features"):
        link.up_to("feature")


def test_a_hook_changes_one_result(link):
    class Zero(kusari.LinkHook):
        def forward_postprocess(self, args):
            args.out = args.out * 0

    link["out/linear"].add_hook(Zero())
    assert not link(floats(2, 3))["best"].array.any()


def test_summary(link):
    table = kusari.summary(link, floats(2, 3))
    first = table.rows[0]
    assert (first.path, first.parameters, first.output_shapes) == ("/fc/linear", 16, ((2, 4),))
    assert table.total.multiply_adds == 2 * (12 + 2 * 16 + 20)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(link, model, twin_of):
    twin = twin_of(link)
    for parameter in link.params():
        parameter.array[...] = 0
    assert_alike(twin, model)


def test_a_shared_copy_has_gradients_of_its_own(link):
    link.cleargrads()
    F.sum((twin := link.copy())(floats(4, 3))["best"]).backward()
    assert all(p.grad is None for p in link.params())
    assert all(p.grad is not None for p in twin.params())


def test_it_exports_with_the_weights_that_it_has_now(link):
    kusari.optimizers.SGD().setup(link).update(lambda: F.sum(link(floats(4, 3))["best"]))
    assert_alike(link.graph, link)
    names = {x.name for x in kusari.onnx.export(link, floats(4, 3)).graph.initializer}
    assert "param_fc_W" in names
