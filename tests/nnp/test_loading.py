import copy
import io
import pickle
import zipfile

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari import optimizer_hooks, optimizers, serializers
from kusari.nnp import NnpError, NnpLoader, NnpNetworkPass
from tests.nnp import files
from tests.nnp.files import PROJECT, WEIGHTS, archive, buffer, dims, layer, network, parameter

X = np.cos(np.arange(15, dtype=np.float32)).reshape(5, 3)
T = np.array([[0], [1], [1], [0], [1]])


def close(y, wanted):
    np.testing.assert_allclose(kusari.as_array(y), wanted, atol=1e-5)


def edited(edit, name="Runtime", loader=None):
    callback = NnpNetworkPass()
    edit(callback)
    return (loader or NnpLoader(files.project())).get_network(name, callback=callback)


def train(net, steps=20):
    optimizer = optimizers.SGD(0.3).setup(net)
    optimizer.add_hook(optimizer_hooks.WeightDecay(0.01))
    for _ in range(steps):
        optimizer.update(lambda: F.mean(net({"x": X, "t": T})["loss"]))


def test_a_network_runs_at_any_batch_size_and_describes_itself():
    loader = NnpLoader(files.project())
    assert loader.get_network_names() == ["Main", "Runtime"]
    for size, shown in (None, 4), (9, 9), (1, 1):
        net = loader.get_network("Runtime", size)
        assert (net.inputs["x"].shape, net.outputs["y"].shape) == ((shown, 3), (shown, 2))
        assert net.variables["h"].shape == (shown, 4)
        for y in net({"x": X}), net(x=X), net(X.astype(float)), net(kusari.Variable(X)):
            assert list(y) == ["y"]
            close(y["y"], files.logits(X))
    assert [x.dtype for x in loader.get_network("Main").inputs.values()] == ["float32", "int32"]


def test_networks_share_weights_and_honour_need_grad():
    loader = NnpLoader(files.project(fixed=["fc1/b"]))
    runtime, main = loader.get_network(), loader.get_network("Main")
    assert dict(main.namedparams()).keys() == {"/fc1/W", "/fc2/W", "/bn/beta", "/bn/gamma"}
    before = F.softmax_cross_entropy(runtime(X)["y"], T[:, 0]).array
    train(main)
    assert F.softmax_cross_entropy(runtime(X)["y"], T[:, 0]).array < before / 2
    close(loader.parameters["fc1/b"], WEIGHTS["fc1/b"])
    assert not np.allclose(runtime.variables["bn/mean"].value, WEIGHTS["bn/mean"])


def test_evaluating_uses_batch_statistics_but_stores_none():
    main = NnpLoader(files.project()).get_network("Main")
    with kusari.using_config("train", False):
        loss = main(X, T)["loss"]
    close(main.variables["bn/mean"].value, WEIGHTS["bn/mean"])
    close(loss, main(X, T)["loss"].array)


def test_a_fine_tuned_network_saves_again(tmp_path):
    loader = NnpLoader(files.project(fixed=["fc1/b"]))
    train(loader.get_network("Main"))
    loader.get_network().save(tmp_path / "tuned.nnp")
    again = NnpLoader(tmp_path / "tuned.nnp")
    close(again.get_executor()({"data": X})["y'"], loader.get_network()(X)["y"].array)
    assert again.get_network().variables.keys() == loader.get_network().variables.keys()
    fixed = {name for name, each in again.parameters.items() if not each.requires_grad}
    assert fixed == {"fc1/b", "bn/mean", "bn/var"}


def test_a_network_copies_and_serializes_like_any_link(tmp_path):
    main = NnpLoader(files.project()).get_network("Main")
    twins = [copy.deepcopy(main), pickle.loads(pickle.dumps(main)), main.copy("init")]
    train(main, 2)
    serializers.save_npz(tmp_path / "weights.npz", main)
    for twin in twins:
        assert not np.allclose(twin(X, T)["loss"].array, main(X, T)["loss"].array)
        serializers.load_npz(tmp_path / "weights.npz", twin)
        close(twin(X, T)["loss"], main(X, T)["loss"].array)


def test_weights_may_have_the_names_of_methods():
    graph = network(
        parameter("forward", 1), parameter("name", 1), layer("Add2", "forward name", "y")
    )
    net = NnpLoader(archive(graph, {"forward": [1], "name": [2]})).get_network()
    close(net()["y"], [3])


def generating(kind, more=""):
    graph = network(buffer("x", -1, 3), buffer("g", -1, 3), layer("Add2", "x g", "y"))
    return NnpLoader(
        archive(f"""{graph} executor {{ network_name: "net" {more}
        data_variable {{ variable_name: "x" }} output_variable {{ variable_name: "y" }}
        generator_variable {{ variable_name: "g" type: "{kind}" multiplier: 2 }} }}""")
    )


def test_generators_fill_the_inputs_that_are_left_out():
    close(generating("Constant").get_network()(X)["y"], X + 2)
    close(generating("Range").get_network()(X)["y"], X + np.array([0, 2, 4]))
    close(generating("Normal").get_network()(X, X)["y"], 2 * X)
    for kind, deviation in ("Normal", 2), ("Uniform", 2 / 3**0.5):
        y = generating(kind).get_network()(np.zeros((2000, 3)))["y"].array
        assert (y.mean(), y.std()) == pytest.approx((0, deviation), abs=0.1)


@pytest.mark.parametrize("how, mean, spread", [("mean", 0, 0.2), ("last", 0, 2), ("std", 2, 0.14)])
def test_an_executor_combines_its_evaluations(how, mean, spread):
    loader = generating("Normal", f'num_evaluations: 100 repeat_evaluation_type: "{how}"')
    y = loader.get_executor()({"x": np.zeros((500, 3))})["y"].array
    assert y.mean() == pytest.approx(mean, abs=0.2)
    assert y.std() == pytest.approx(spread, rel=0.1)


def test_an_executor_may_feed_two_inputs_from_one_name():
    loader = generating("Normal", 'data_variable { variable_name: "g" data_name: "x" }')
    close(loader.get_executor()({"x": X})["y"], 2 * X)


def test_an_executors_output_may_also_be_read():
    text = PROJECT.replace('{ variable_name: "y"', '{ variable_name: "features"')
    assert list(NnpLoader(files.project(text)).get_network().outputs) == ["y", "features"]


def as_protobuf_text(name, array):
    values = " ".join(f"data: {x}" for x in np.ravel(array))
    return f'parameter {{ variable_name: "{name}" shape {dims(*np.shape(array))} {values} }}'


def as_protobuf(name, array):
    def field(key, contents):
        return key + bytes([len(contents)]) + contents

    shape, values = field(b"\n", bytes(np.shape(array))), np.asarray(array, "<f4").tobytes()
    parts = field(b"\n", name.encode()), field(b"\xa2\x01", shape), field(b"\xa2\x06", values)
    return field(b"\xc2\x0c", b"".join(parts))


H5 = files.hdf5(WEIGHTS)
UNKNOWN = 'novel { a: -1 b { c: "}" } d: [1, 2] }\n'
FORMS = {
    "CRLF and a mark": {"n.nntxt": "\ufeff" + PROJECT.replace("\n", "\r\n"), "p.h5": H5},
    "UTF-16": {"n.nntxt": PROJECT.encode("utf-16"), "p.h5": H5},
    "a code page": {"n.nntxt": f'dataset {{ uri: "データ" }}{PROJECT}'.encode("cp932"), "p.h5": H5},
    "unknown fields": {
        "n.nntxt": UNKNOWN + PROJECT.replace("input:", UNKNOWN + "input:"),
        "p.h5": H5,
    },
    "folders": {
        "model/": "",
        "model/README": "",
        "model/P.H5": H5,
        "model/n.prototxt": PROJECT,
        "model/adam.h5.optimizer": "?",
        "__MACOSX/model/._n.prototxt": b"\0\5\x16\7",
    },
    "weights as text": {
        "n.nntxt": PROJECT + "".join(map(as_protobuf_text, WEIGHTS, WEIGHTS.values()))
    },
    "weights as protobuf": {
        "n.nntxt": PROJECT,
        "p.protobuf": b"".join(map(as_protobuf, WEIGHTS, WEIGHTS.values())),
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_files_load_as_people_save_them(form):
    loader = NnpLoader(files.zipped(FORMS[form], zipfile.ZIP_DEFLATED))
    close(loader.get_network()(X)["y"], files.logits(X))


@pytest.mark.parametrize("written", ["層é", r"\345\261\244\303\251"])
def test_names_need_not_be_ascii(written):
    weights = {name.replace("fc1", "層é"): array for name, array in WEIGHTS.items()}
    saved = io.BytesIO()
    NnpLoader(archive(PROJECT.replace("fc1", written), weights)).get_network().save(saved)
    net = NnpLoader(io.BytesIO(saved.getvalue())).get_network()
    assert "/層é/W" in dict(net.namedparams())
    close(net(X)["y"], files.logits(X))


def test_functions_may_stand_in_any_order():
    parts = buffer("x", -1, 3), layer("Exp", "h", "y"), layer("Tanh", "x", "h")
    close(NnpLoader(archive(network(*parts))).get_network()(X)["y"], np.exp(np.tanh(X)))


def test_a_bare_graph_takes_its_weights_from_another_file(tmp_path):
    (tmp_path / "net.nntxt").write_text(PROJECT)
    (tmp_path / "weights.h5").write_bytes(H5)
    loader = NnpLoader(tmp_path / "net.nntxt", parameters=tmp_path / "weights.h5")
    close(loader.get_network()(X)["y"], files.logits(X))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "kind, fan",
    [
        ("Normal", 2),
        ("Uniform", 6),
        ("NormalAffineHe", 60),
        ("NormalAffineGlorot", 660),
        ("NormalConvolutionHeForward", 600),
        ("NormalConvolutionHeBackward", 900),
        ("UniformConvolutionGlorot", 1500),
        ("NormalCLConvHeBackward", 7200),
    ],
)
def test_missing_weights_are_made_only_on_request(kind, fan):
    described = f'initializer {{ type: "{kind}" multiplier: 3 }}'
    graph = network(parameter("W", 60, 40, 3, 5, more=described), layer("Identity", "W", "y"))
    with pytest.raises(NnpError, match=r"no weights for 'W'.*initialize_missing"):
        NnpLoader(archive(graph)).get_network()
    loader = NnpLoader(archive(graph), initialize_missing=True)
    first, second = (loader.get_network()()["y"].array for _ in range(2))
    assert first.var() == pytest.approx(9 * 2 / fan, rel=0.03)
    assert first is second


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"x": X}, "lacks 't'"),
        ({"x": X, "t": T, "z": T}, "takes the inputs 'x', 't', but got 'x', 't', 'z'"),
        ({"x": X.T, "t": T}, r"'x' has the shape \(3, 5\), but the network takes \(3, 3\)"),
        ({"x": X, "t": T[:1]}, r"takes \(5, 1\), at the batch size of 'x'"),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(NnpError, match=message):
        NnpLoader(files.project()).get_network("Main")(inputs)


@pytest.mark.parametrize("edit", [lambda c: c.use_up_to("y"), lambda c: c.drop_function("loss")])
def test_dropping_the_loss_drops_the_labels(edit):
    net = edited(lambda c: (edit(c), c.set_batch_normalization_batch_stat_all(False)), "Main")
    assert (list(net.inputs), list(net.outputs)) == (["x"], ["y"])
    close(net(X)["y"], files.logits(X))


def test_a_cut_leaves_later_weights_out_and_the_loader_alone():
    loader = NnpLoader(files.project())
    net = edited(lambda c: c.use_up_to("h", "features"), loader=loader)
    close(net(X)["features"], files.features(X))
    assert list(net.outputs) == ["h", "features"]
    assert "fc2/W" not in net.variables
    close(loader.get_network()(X)["y"], files.logits(X))


def test_replacing_variables():
    h = kusari.Variable(np.ones((7, 4), "f"))
    net = edited(lambda c: c.set_variable("features", h))
    assert {name: x.shape for name, x in net.inputs.items()} == {"features": (7, 4)}
    F.sum(net()["y"]).backward()
    close(h.grad[0], WEIGHTS["fc2/W"].sum(1))
    close(net(files.features(X))["y"], files.logits(X))
    head = kusari.Parameter(np.ones((4, 6), "f"))
    for W in head.array, head:
        net = edited(lambda c, W=W: c.set_variable("fc2/W", W))
        close(net(X)["y"], files.features(X) @ head.array)
    assert dict(net.namedparams())["/fc2/W"] is head


def test_rewiring_and_fixing():
    net = edited(lambda c: (c.remove_and_rewire("normal"), c.fix_parameters("fc1/W")))
    close(net(X)["y"], np.tanh(X @ WEIGHTS["fc1/W"] + WEIGHTS["fc1/b"]) @ WEIGHTS["fc2/W"])
    assert dict(net.namedparams()).keys() == {"/fc1/b", "/fc2/W"}
    assert not list(edited(lambda c: c.fix_parameters()).params())
    close(edited(lambda c: c.remove_and_rewire("y"))(X)["features"], files.features(X))


def test_pooling_is_made_global_for_larger_images(rng):
    window = f"average_pooling_param {{ kernel {dims(2, 2)} ignore_border: true }}"
    graph = network(buffer("x", -1, 1, 2, 2), layer("AveragePooling", "x", "y", window))
    loader, x = NnpLoader(archive(graph)), rng.randn(3, 1, 5, 4).astype("f")
    edited(lambda c: c.check_average_pooling_global("y"), "net", loader)
    callback = NnpNetworkPass()
    callback.set_variable("x", x)
    callback.check_average_pooling_global("AveragePooling", by_type=True)
    with pytest.raises(NnpError, match=r"kernel \(2, 2\) for an image of \(5, 4\)"):
        loader.get_network(callback=callback)
    callback.force_average_pooling_global("y")
    close(loader.get_network(callback=callback)(x)["y"], x.mean((2, 3), keepdims=True))


def test_hooks_edit_messages_and_weights():
    callback, seen = NnpNetworkPass(), []

    @callback.on_generate_variable("x")
    def widen(variable):
        variable.proto.shape.dim[:] = [-1, 1, 3]
        return variable

    @callback.on_generate_function_by_type("Tanh")
    def rectify(function):
        function.proto.type = "LeakyReLU"
        function.proto.leaky_relu_param.alpha = 1
        return function

    @callback.on_function_pass_by_name("y")
    def new_head(function, variables, scope):
        function.inputs[1].proto.shape.dim[:] = [4, 4]
        scope[function.inputs[1].name] = np.eye(4)

    callback.on_function_pass_by_type("Affine")(lambda function, *_: seen.append(function.name))
    net = NnpLoader(files.project()).get_network(callback=callback)
    close(F.tanh(net(X[:, None])["y"]), files.features(X))
    assert seen == ["h", "y"]


@pytest.mark.parametrize(
    "edit", ["use_up_to", "drop_function", "remove_and_rewire", "fix_parameters"]
)
def test_an_edit_of_a_wrong_name_is_an_error(edit):
    with pytest.raises(NnpError, match=r"no \w+ 'feature'.*'features'"):
        edited(lambda callback: getattr(callback, edit)("feature"))
