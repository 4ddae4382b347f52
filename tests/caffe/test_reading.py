import copy
import pickle
import re

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.cli import main
from kusari.compat import caffe_function as private
from kusari.links.caffe import CaffeFunction, schema
from kusari.links.caffe.function import OWN_SETUPS
from kusari.links.caffe.layers import READERS
from kusari.utils.files import DamagedFileError
from tests.caffe.files import layer, write
from tests.caffe.nets import NETS, conv, softmax

OLD = {new: old for old, new in schema.OLD_TYPES}
X = np.random.RandomState(0).randn(3, 2, 4, 4).astype("f")
W, B, V = (np.random.RandomState(1).randn(*s).astype("f") for s in [(3, 2, 3, 3), (3,), (5, 12)])
BODY = (
    layer("Convolution", "conv", "data", None, "convolution_param {num_output: 3 kernel_size: 3}")
    + layer("ReLU", "relu", "conv", "conv")
    + layer("Dropout", "drop", "conv", "conv")
    + layer("InnerProduct", "fc", "conv", None, "inner_product_param {bias_term: false}")
)
TRAINING = (
    layer("Data", "data", "", "data label")
    + BODY
    + layer("Split", "split", "fc", "fc_0 fc_1")
    + layer("SoftmaxWithLoss", "loss", "fc_0 label")
    + layer("Accuracy", "accuracy", "fc_1 label")
)
DEPLOY = 'input: "data" input_shape { dim: [1, 2, 4, 4] }\n' + BODY + layer("Softmax", "prob", "fc")
FEATURES = np.maximum(conv(X, W, B), 0)
SCORES = FEATURES.reshape(3, -1) @ V.T


@pytest.fixture(autouse=True)
def _test_mode():
    with kusari.using_config("train", False):
        yield


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "net.caffemodel", TRAINING, conv=[W, B], fc=[V])


@pytest.fixture
def deploy(tmp_path):
    (tmp_path / "deploy.prototxt").write_text(DEPLOY)
    return tmp_path / "deploy.prototxt"


def close(y, wanted):
    np.testing.assert_allclose(y.array, wanted, rtol=1e-4, atol=1e-5, strict=False)
    assert y.shape == np.shape(wanted)


def test_every_type_has_a_net():
    assert {net.type for net in NETS.values()} == set(READERS)


@pytest.mark.parametrize("name", NETS)
def test_a_layer_computes_what_caffe_defines(name, tmp_path):
    net = NETS[name]
    xs, blobs = net.arrays()
    has_old_form = net.type in OLD and len(net.shapes[0]) == 4
    for old_type in {None, OLD[net.type] if has_old_form else None}:
        path = write(tmp_path / "net.caffemodel", net.text(old_type), it=blobs)
        inputs = {f"x{i}": x for i, x in enumerate(xs)}
        ys = CaffeFunction(path)(inputs, [f"y{i}" for i in range(net.tops)])
        wanted = net.reference(*xs, *blobs)
        for pair in zip(ys, wanted if net.tops > 1 else [wanted], strict=True):
            close(*pair)


def test_only_load_keeps_groups(tmp_path):
    net = NETS["convolution in groups"]
    (x,), blobs = net.arrays()
    path = write(tmp_path / "a", net.text(), it=blobs)
    link = kusari.caffe.load(path, shapes=x.shape)
    close(link(x), net.reference(x, *blobs))
    assert (CaffeFunction(path).it.W.shape, link.count_params()) == ((6, 4, 3, 2), 6 * 2 * 3 * 2)


def test_a_training_net_runs_as_far_as_its_inputs_reach(model):
    net = CaffeFunction(model)
    features, scores = net({"data": X}, ["conv", "fc"])
    close(features, FEATURES)
    close(scores, SCORES)
    with pytest.raises(KeyError, match="'loss': the inputs lack 'label'"):
        net({"data": X}, ["loss"])
    with pytest.raises(KeyError, match=r"no blob 'prob'.*'fc'"):
        net({"data": X}, ["prob"])
    (loss,) = net({"data": X, "label": np.float32([[0], [1], [4]])}, ["loss"])
    close(loss, -np.log(softmax(SCORES)[range(3), [0, 1, 4]]).mean())
    net.cleargrads()
    loss.backward()
    assert all(np.isfinite(param.grad).all() for param in net.params())
    close(net({"data": X}, ["conv"], disable=["relu", "fc"])[0], conv(X, W, B))
    with kusari.using_config("train", True):
        assert not np.allclose(net({"data": X}, ["fc"])[0].array, SCORES)


@pytest.mark.parametrize(
    "twin_of", [lambda net: net.copy(), copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_a_copy_calls_its_own_children(model, twin_of):
    net = CaffeFunction(model)
    twin = twin_of(net)
    twin.fc = L.Linear(2)
    assert [each({"data": X}, ["fc"])[0].shape for each in (net, twin)] == [(3, 5), (3, 2)]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_batch_norm_learns_unless_it_uses_global_statistics(tmp_path, is_frozen):
    options = "batch_norm_param { use_global_stats: true }" * is_frozen
    text, blobs = layer("BatchNorm", "bn", "x", None, options), [B[:2], B[:2] ** 2, np.ones(1)]
    net = CaffeFunction(write(tmp_path / "a", text, bn=blobs))
    with kusari.using_config("train", True):
        net({"x": X}, ["bn"])
    assert np.array_equal(net.bn.avg_mean, B[:2]) == is_frozen


def test_an_unknown_layer_that_works_in_place_is_not_passed_over(tmp_path):
    text = layer("TanH", "a", "x") + layer("Swish", "odd", "a", "a") + layer("AbsVal", "b", "a")
    path = write(tmp_path / "a", text)
    with pytest.warns(UserWarning, match="'odd' is of the unsupported type Swish"):
        net = CaffeFunction(path)
    with pytest.raises(KeyError, match="'b': the layer 'odd'"):
        net({"x": X}, ["b"])
    with pytest.raises(ValueError, match="'odd' is of"):
        kusari.caffe.load(path, shapes=X.shape)
    close(net({"x": X}, ["b"], disable=["odd"])[0], abs(np.tanh(X)))
    net.forwards["odd"] = F.square
    close(net({"x": X}, ["b"])[0], np.tanh(X) ** 2)


def test_names_that_are_taken_and_writes_to_a_split(tmp_path):
    text = layer("Split", "s", "x", "a b") + layer("ReLU", "r", "a", "a")
    text += layer("Bias", "params", "a", "c") + layer("Eltwise", "r", "c b", "y")
    net = CaffeFunction(write(tmp_path / "a", text, params=[B[:2]]))
    close(net({"x": X}, ["y"])[0], np.maximum(X, 0) + B[:2, None, None] + X)


def test_a_prototxt_gives_the_layers(model, deploy):
    extra = layer("Python", "augment", "data", "data", "include { phase: TRAIN } python_param {}")
    deploy.write_bytes(("\ufeff# résumé\n" + extra + DEPLOY).replace("\n", "\r\n").encode())
    close(CaffeFunction(model, deploy)({"data": X}, ["prob"])[0], softmax(SCORES))
    deploy.write_text(DEPLOY.replace("kernel_size: 3", "kernel_size: 3 hole: 2"))
    with pytest.raises(DamagedFileError, match="hole"):
        CaffeFunction(model, deploy)
    deploy.write_text(DEPLOY.replace("num_output: 3", "num_output: 4"))
    with pytest.raises(DamagedFileError, match=r"'conv'.*num_output is 4"):
        CaffeFunction(model, deploy)


def test_a_forks_options_warn(tmp_path):
    options = "pooling_param { kernel_size: 2 round_mode: CEIL }"  # the bytes of ceil_mode: false
    with pytest.warns(UserWarning, match=r"\['pool'\].*fork"):
        CaffeFunction(write(tmp_path / "a", layer("Pooling", "pool", "x", None, options)))


@pytest.mark.filterwarnings("ignore")
def test_damage_gives_a_value_error(model, deploy, rng):
    whole = model.read_bytes()
    for content in b"", whole[:200], deploy.read_bytes():
        model.write_bytes(content)
        with pytest.raises(DamagedFileError, match="Caffe's binary"):
            CaffeFunction(model)
    for _ in range(300):
        altered = bytearray(whole)
        altered[rng.randint(len(whole))] = rng.randint(256)
        model.write_bytes(altered)
        try:
            assert CaffeFunction(model).count_params() <= W.size + B.size + V.size
        except DamagedFileError as error:
            assert str(model) in str(error)


def test_load_gives_a_link_that_picks_and_trains(model, deploy):
    link = kusari.caffe.load(model, deploy)
    close(link(X), softmax(SCORES))
    close(kusari.pick(link, "conv")(X), FEATURES)
    assert sorted(dict(link.namedparams())) == ["/conv/W", "/conv/b", "/fc/W"]
    link.cleargrads()
    F.sum(link(data=X)[:, 0]).backward()
    assert all(np.abs(param.grad).max() > 0 for param in link.params())


def test_load_takes_shapes_and_outputs(model):
    with pytest.raises(ValueError, match="shape of the input 'data'"):
        kusari.caffe.load(model)
    with pytest.raises(ValueError, match=r"no blobs \['prob'\]"):
        kusari.caffe.load(model, shapes=X.shape, outputs="prob")
    close(kusari.caffe.load(model, shapes=(1, 2, 4, 4))(X), SCORES)
    close(kusari.caffe.load(model, shapes={"data": X.shape}, outputs="conv")(X), FEATURES)


def test_inspect(model, deploy, capsys):
    assert main(["inspect", str(model)]) == main(["inspect", str(deploy)]) == 0
    out = capsys.readouterr().out
    assert "Caffe, 117 parameters in 3 arrays" in out and "input: data (1, 2, 4, 4)" in out
    assert "output: prob" in out and "unsupported" not in out


def test_convert(model, deploy, tmp_path, capsys):
    target = str(tmp_path / "net.onnx")
    assert main(["convert", str(model), target]) == main(["convert", str(deploy), target]) == 1
    assert re.search(r"--shape data=batch.*\n.*--prototxt", capsys.readouterr().err)
    for options, wanted in (
        (["--prototxt", str(deploy)], softmax(SCORES)),
        (["--shape", "data=batch,2,4,4", "--up-to", "conv"], FEATURES),
    ):
        assert main(["convert", str(model), target, *options]) == 0
        (y,) = pytest.importorskip("onnxruntime").InferenceSession(target).run(None, {"data": X})
        np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-5)
    assert main(["convert", str(model), str(tmp_path / "a.nnp"), "--prototxt", str(deploy)]) == 0


def test_a_subclass_registers_a_layer_as_in_chainer(tmp_path, monkeypatch):
    monkeypatch.setitem(OWN_SETUPS, "Gain", None)  # so that it is removed afterwards

    class Net(CaffeFunction):
        @private._layer("Gain", None)
        def _setup_gain(self, layer):
            link = L.Scale(1, (private._get_num(layer.blobs[0]),))
            link.W.array[:] = layer.blobs[0].data
            self.add_link(layer.name, link)
            self.forwards[layer.name] = private._CallChildLink(self, layer.name)
            self._add_layer(layer)

    net = Net(write(tmp_path / "a", layer("Gain", "y", "x"), y=[B[:2]]))
    close(net({"x": X}, ["y"])[0], X * B[:2, None, None])


def test_old_weights_fit_a_new_prototxt(tmp_path, deploy):
    text = 'layers { name: "conv" type: CONVOLUTION } layers { name: "fc" type: INNER_PRODUCT }'
    path = write(tmp_path / "old.caffemodel", text, conv=[W, B], fc=[V])
    close(kusari.caffe.load(path, deploy)(X), softmax(SCORES))
