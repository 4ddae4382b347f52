"""What can be done with a loaded link."""

import pickle

import numpy as np
import onnx
import pytest

import kusari
import kusari.functions as F
from kusari.cli import main
from kusari.utils.type_check import InvalidType
from tests.onnx_load.models import assert_close, floats, in_onnxruntime, kinds, parsed


@pytest.fixture
def model():
    np.random.seed(0)
    text = """(float[N, 2, H, W] image, int64[N] kind) => (float[N, 3] scores, float[N, 4] pooled) {
        c = Conv <pads = [1, 1, 1, 1]> (image, K) var = Identity(gamma)
        n = BatchNormalization(c, gamma, beta, mean, var) gate = Sigmoid(n) a = Mul(n, gate)
        u = Resize(a, "", scales) p = GlobalAveragePool(u) pooled = Flatten(p)
        m = MatMul(pooled, M) e = Gather(table, kind) s = Add(m, e) scores = Mul(s, half) }"""
    shapes = {"K": (4, 2, 3, 3), "beta": (4,), "mean": (4,), "M": (4, 3), "table": (5, 3)}
    weights = {name: floats(*shape) for name, shape in shapes.items()}
    settings = {"scales": np.float32([1, 1, 2, 2]), "half": np.float32(0.5)}
    return parsed(text, gamma=np.ones(4, "f"), **weights, **settings)


@pytest.fixture
def inputs():
    return floats(3, 2, 5, 4), np.int64([0, 4, 1])


def test_weights_train_but_statistics_and_settings_do_not(model, inputs):
    link = kusari.onnx.load(model)
    assert set(dict(link.namedparams())) == {"/K", "/gamma", "/beta", "/M", "/table"}
    assert set(link.graph.buffers) == {"mean", "var"}
    optimizer, labels = kusari.optimizers.Adam(0.05).setup(link), np.int32([0, 1, 2])

    def loss():
        return F.softmax_cross_entropy(link(*inputs)[0], labels)

    before = loss().item()
    for _ in range(20):
        optimizer.update(loss)
    assert loss().item() < before / 3 and (link.graph.buffers["var"].array == 1).all()
    assert_close(link(*inputs), in_onnxruntime(kusari.onnx.export(link, inputs), *inputs))
    assert_close(kusari.onnx.load(model)(*inputs), in_onnxruntime(model, *inputs))


@pytest.mark.parametrize(
    "opset, call", [(9, "Upsample(x, s)"), (10, "Resize(x, s)"), (11, "Resize(x, roi, s)")]
)
def test_settings_do_not_train_in_opsets_that_do_not_mark_them(opset, call):
    stored = {"s": np.float32([1, 1, 2, 2]), "roi": np.float32([0] * 4 + [1] * 4)}
    model = parsed(f"(float[1,1,2,2] x) => (float[1,1,4,4] y) {{ y = {call} }}", opset, **stored)
    link, x = kusari.onnx.load(model), floats(1, 1, 2, 2)
    assert not list(link.params())
    assert_close(link(x), [x.repeat(2, 2).repeat(2, 3)])


def test_inputs_go_by_position_or_name_and_are_checked(model, inputs):
    link, (image, kind) = kusari.onnx.load(model.SerializeToString()), inputs
    assert_close(link(image, kind=kind.astype(np.int32)), in_onnxruntime(model, *inputs))
    with pytest.raises(TypeError, match="'image', 'kind'"):
        link(image)
    with pytest.raises(ValueError, match=r"image must have shape \(N, 2, H, W\)"):
        link(image[:, :1], kind)
    with pytest.raises(InvalidType, match="kind must be int64, not float32"):
        link(image, floats(3))


def test_saved_pickled_and_copied_links_keep_their_weights(model, inputs, tmp_path):
    link, other = kusari.onnx.load(model), kusari.onnx.load(model)
    for param in link.params():
        param.array *= 2
    kusari.serializers.save_npz(tmp_path / "w.npz", link)
    kusari.serializers.load_npz(tmp_path / "w.npz", other)
    wanted = [y.array for y in kusari.pick(link, ["scores", "gate"])(*inputs)]
    for twin in other, pickle.loads(pickle.dumps(link)), link.copy("copy"):
        assert_close(kusari.pick(twin, ["scores", "gate"])(*inputs), wanted)


def test_any_value_can_be_picked_even_inside_a_recognized_layer(model, inputs):
    link, names = kusari.onnx.load(model), ["c", "gate", "a", "m"]
    assert "silu" in kinds(link) and "sigmoid" not in kinds(link)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    wanted = in_onnxruntime(model, *inputs)[2:]
    assert_close(kusari.pick(link, names)(*inputs), wanted)
    assert_close(kusari.pick(kusari.Sequential(link), "0/gate")(*inputs), wanted[1:2])
    assert_close(link.up_to("gate", "m")(*inputs), wanted[1::2])
    assert link.up_to("gate").count_params() == 72 + 8
    # It stops before the table, which has no row 9.
    assert_close(kusari.pick(link, "gate")(inputs[0], inputs[1] + 9), wanted[1:2])


def test_hooks_summaries_and_saliency(model, inputs):
    link, seen = kusari.onnx.load(model), []

    class Hook(kusari.LinkHook):
        def forward_postprocess(self, args):
            seen.append(args.out.shape)

    assert "pooled" in str(kusari.summary(link, *inputs))
    for layer in "a", "gate":
        heat = kusari.saliency.grad_cam(link, inputs, lambda ys: ys[0][:, 0], layer=layer)
        assert heat.shape == (3, 5, 4) and np.isfinite(heat).all()
    link["gate"].add_hook(Hook())
    link["pooled"].add_hook(Hook())
    assert_close(link(*inputs), in_onnxruntime(model, *inputs))
    assert seen == [(3, 4, 5, 4), (3, 4)]


def test_convert_writes_onnx_and_nnp(model, inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "in.onnx")
    wanted = in_onnxruntime(model, *inputs)
    assert main(["convert", "in.onnx", "out.onnx", "--opset", "13", "--up-to", "pooled"]) == 0
    assert_close(in_onnxruntime(onnx.load("out.onnx"), *inputs), wanted[1:])
    assert main(["convert", "in.onnx", "out.nnp"]) == 1
    assert "--shape image=batch,2,16,16" in capsys.readouterr().err
    assert main(["convert", "in.onnx", "out.nnp", "--shape", "image=batch,2,5,4"]) == 0
    network = kusari.nnp.NnpLoader("out.nnp").get_network()
    assert_close(network({"image": inputs[0], "kind": inputs[1]})["scores"], wanted[:1])


def test_masks_are_no_weights_and_constant_nodes_can_be():
    text = "(float[3, 3] x) => (float[] y) { a = Mul(x, seen) b = Add(a, hidden) y = Add(b, W) }"
    masks = {"seen": np.tri(3, dtype="f"), "hidden": np.float32([0, 0, -np.inf])}
    link = kusari.onnx.load(parsed(text, W=np.zeros((3, 3), "f"), **masks))
    assert list(link.graph.parameters) == ["W"]
    text = """(float[1, 2] x) => (float[1, 1] y) { W = Constant <value = float[2, 1] {1, 2}> ()
        two = Constant <value = float {2}> () h = Gemm(x, W) y = Mul(h, two) }"""
    assert list(kusari.onnx.load(parsed(text)).graph.parameters) == ["W"]
