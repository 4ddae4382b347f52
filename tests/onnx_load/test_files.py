"""Files that keep their data elsewhere, and files that must be refused."""

import numpy as np
import onnx
import pytest

import kusari
from tests.onnx_load.models import assert_close, floats, parsed

W, X = np.arange(12, dtype="f").reshape(4, 3), np.ones((2, 4), "f")


def product(**more):
    return parsed("(float[N, 4] x) => (float[N, 3] y) { y = MatMul(x, W) }", W=W, **more)


def saved_apart(folder, location, **entries):
    model = product()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def linked(path, target):
    try:
        path.symlink_to(target)
        path.readlink()  # Wine 8 reports success, and makes none
    except OSError:
        pytest.skip("this user may not make links")


def test_external_data_is_read_from_the_models_folder(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"12345" + W.tobytes())
    path = saved_apart(tmp_path, "w.bin", offset=5, length=48)
    assert_close(kusari.onnx.load(path)(X), [X @ W])
    with pytest.raises(ValueError, match="Pass the model's path"):
        kusari.onnx.load(path.read_bytes())
    with pytest.raises(ValueError, match="which has 53 bytes"):
        kusari.onnx.load(saved_apart(tmp_path, "w.bin", offset=6))
    with pytest.raises(ValueError, match="not beside the model"):
        kusari.onnx.load(saved_apart(tmp_path, "v.bin"))


def test_external_data_elsewhere_is_not_read(tmp_path):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    for location in "../w.bin", tmp_path / "w.bin", "link.bin":
        if location == "link.bin":
            linked(tmp_path / "model" / location, tmp_path / "w.bin")
        with pytest.raises(ValueError, match="outside the model's folder"):
            kusari.onnx.load(saved_apart(tmp_path / "model", location))


def test_a_download_cache_links_both_files_into_one_folder(tmp_path):
    blob = saved_apart(tmp_path / "blobs", "w.bin")
    (blob.parent / "1f").write_bytes(W.tobytes())
    (tmp_path / "main").mkdir()
    linked(tmp_path / "main" / "model.onnx", blob)
    linked(tmp_path / "main" / "w.bin", blob.parent / "1f")
    assert_close(kusari.onnx.load(tmp_path / "main" / "model.onnx")(X), [X @ W])


def test_every_missing_operator_is_listed():
    text = """(float[2] x, bool c) => (float[2] y) { a = own.First(x) b = own.Known(a)
        y = If(c) <then_branch = t () => (float[2] p) { p = TfIdfVectorizer(b) },
                   else_branch = e () => (float[2] q) { q = Identity(b) }> }
        <domain: "own", opset_import: ["": 18]> Known (a) => (b) { b = Second(a) }"""
    with pytest.raises(ValueError, match=r"implemented: Second, TfIdfVectorizer, own\.First\."):
        kusari.onnx.load(parsed(text))


def on_x(body, functions="", opset=18, **weights):
    return parsed(f"(float[2, 4] x) => (float[] y) {{ {body} }} {functions}", opset, **weights)


def doubling(depth):
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    bodies = (
        f"F{i} (a) => (c) {{ b = own.F{i + 1}(a) c = own.F{i + 1}(b) }}" for i in range(depth)
    )
    return "".join(header + body for body in (*bodies, f"F{depth} (a) => (b) {{ b = Abs(a) }}"))


def claiming(*dims):
    model = product()
    model.graph.initializer[0].dims[:] = dims
    return model


REFUSED = {
    "cut short": lambda: product().SerializeToString()[:-30],
    "no ONNX model": lambda: b"",
    "Git LFS": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "'W' is damaged": lambda: claiming(4, 4),
    "raise max_bytes": lambda: claiming(2**30, 2**30),
    "its result would take": lambda: on_x("y = Expand(x, s)", s=np.int64([2**40, 2, 4])),
    "parts, over the limit": lambda: on_x("y = Split <num_outputs = 1000000000> (x)"),
    "nodes, over the limit": lambda: on_x("y = own.F0(x)", doubling(40)),
    "calls itself": lambda: on_x("y = own.F0(x)", doubling(1).replace("Abs", "own.F0")),
    "nothing before it gives the value 'z'": lambda: on_x("y = Add(x, z) z = Abs(y)"),
    r"MatMul 'y', the shapes \(2, 4\) and \(3, 4\)": lambda: on_x(
        "y = MatMul(x, V)", V=floats(3, 4)
    ),
    "the attribute odd=1": lambda: on_x("y = Elu <odd = 1> (x)"),
    "bfloat16 is not implemented": lambda: on_x("y = Cast <to = 16> (x)"),
    "opset 999": lambda: on_x("y = Abs(x)", opset=999),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_model_is_refused_with_its_cause(message):
    with pytest.raises(ValueError, match=message):
        kusari.onnx.load(REFUSED[message]())


def test_a_model_with_any_byte_changed_loads_or_is_refused():
    text = """(float[N, 2, 4] x) => (float[] y) { c = Conv <pads = [1, 1], strides = [2]> (x, K)
        s = Shape(c) r = Reshape(c, s) y = Softmax <axis = 1> (r) }"""
    data, rng = parsed(text, K=floats(1, 2, 2)).SerializeToString(), np.random.default_rng(0)
    refusals = 0
    for at in range(len(data)):
        try:
            kusari.onnx.load(data[:at] + rng.bytes(1) + data[at + 1 :])
        except ValueError:
            refusals += 1
    assert refusals > len(data) / 2


def test_an_opset_before_7_is_converted():
    model = onnx.parser.parse_model(
        '<ir_version: 3, opset_import: ["": 6]> g (float[2, 4] x, float[4] b) => (float[2, 4] y)'
        "{ y = Add <broadcast = 1> (x, b) }"
    )
    assert_close(kusari.onnx.load(model)(X, W[:, 0]), [X + W[:, 0]])
