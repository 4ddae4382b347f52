import re
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest

import kusari.links as L
from kusari import serializers
from kusari.cli import main
from tests.nnp import files
from tests.nnp.cases import CASES, RECORDED
from tests.nnp.files import archive, buffer, dims, layer, network

X = np.cos(np.arange(21, dtype=np.float32)).reshape(7, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.nnp").write_bytes(files.project().getvalue())
    return tmp_path


def converted(*options):
    assert main(["convert", "in.nnp", "out.onnx", *options]) == 0
    return onnxruntime.InferenceSession("out.onnx")


def shapes(values):
    return {value.name: value.shape for value in values}


def test_convert_takes_the_executors_network_and_keeps_names_and_the_batch_axis():
    session = converted()
    assert shapes(session.get_inputs() + session.get_outputs()) == {
        "x": ["batch", 3],
        "y": ["batch", 2],
    }
    np.testing.assert_allclose(session.run(None, {"x": X})[0], files.logits(X), atol=1e-5)
    graph = onnx.load("out.onnx").graph
    assert {tensor.name for tensor in graph.initializer} == set(files.WEIGHTS)
    assert [node.output[0] for node in graph.node] == ["h", "normal", "features", "y"]


def test_convert_takes_a_network_a_cut_and_a_batch_size():
    assert list(shapes(converted("--network", "Main").get_inputs())) == ["x", "t"]
    session = converted("--up-to", "features", "--batch-size", "7")
    assert shapes(session.get_outputs()) == {"features": [7, 4]}


def test_a_constant_generator_becomes_an_optional_input(folder):
    graph = network(buffer("x", -1, 3), buffer("g", -1, 3), layer("Concatenate", "x g", "y"))
    generator = 'generator_variable { variable_name: "g" type: "Constant" multiplier: 2 }'
    text = f'{graph} executor {{ network_name: "net" {generator} }}'
    (folder / "in.nnp").write_bytes(archive(text).getvalue())
    session = converted()
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], np.vstack([X, 0 * X + 2]))
    np.testing.assert_array_equal(session.run(None, {"x": X, "g": -X})[0], np.vstack([X, -X]))


def test_a_random_augmentation_must_be_removed(folder, capsys):
    ranges = "image_augmentation_param { min_scale: 1 max_scale: 2 aspect_ratio: 1 contrast: 1 }"
    parts = layer("ImageAugmentation", "x", "moved", ranges), layer("Tanh", "moved", "y")
    (folder / "in.nnp").write_bytes(archive(network(buffer("x", -1, 1, 3, 3), *parts)).getvalue())
    assert main(["convert", "in.nnp", "out.onnx"]) == 1
    assert re.search("function 'moved'.*--remove", capsys.readouterr().err)
    assert shapes(converted("--remove", "moved").get_outputs()) == {"y": ["batch", 1, 3, 3]}


def test_a_network_that_is_tied_to_its_batch_size_converts_with_a_warning(folder):
    ones = layer("Constant", "", "c", f"constant_param {{ val: 1 shape {dims(4, 3)} }}")
    graph = network(buffer("x", -1, 3), ones, layer("Add2", "x c", "y"))
    (folder / "in.nnp").write_bytes(archive(graph).getvalue())
    with pytest.warns(UserWarning, match="only runs at a batch of 4"):
        assert shapes(converted().get_inputs()) == {"x": [4, 3]}


@pytest.mark.parametrize("name", ["recurrence", "GRU-1", "TopNError-0", "BinaryTanh-0"])
def test_conversions_give_nnablas_results(name, folder):
    (folder / "in.nnp").write_bytes(CASES[name].file().getvalue())
    session, inputs = converted(), CASES[name].inputs()
    labels = [x.name for x in session.get_inputs() if "int" in x.type]
    found = session.run(None, inputs | {key: inputs[key].astype("i") for key in labels})
    with np.load(RECORDED) as recorded:
        for output, y in zip(session.get_outputs(), found, strict=True):
            np.testing.assert_allclose(y, recorded[f"{name}/out/{output.name}"], atol=1e-5)


@pytest.mark.parametrize(
    "command, message",
    [
        ("convert in.nnp out.onnx --network Other", "no network 'Other'"),
        ("convert in.nnp out.onnx --max-functions 1", "--max-functions"),
        ("convert cut.nnp out.onnx", "cut.nnp: the file is damaged"),
        ("convert none.nnp out.onnx", "none.nnp"),
        ("convert in.nnp in.nnp", "must end in .onnx"),
        ("inspect cut.nnp", "damaged"),
        ("inspect in.nnp --draw out.png", "must end in .dot or .svg"),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_file(command, message, folder, capsys):
    (folder / "cut.nnp").write_bytes(files.project().getvalue()[:900])
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(each.name for each in folder.iterdir()) == ["cut.nnp", "in.nnp"]


def shown(capsys, *arguments):
    capsys.readouterr()
    assert main(["inspect", *arguments]) == 0
    return " ".join(capsys.readouterr().out.split())


def test_inspect_shows_graphs(capsys):
    converted()
    for name, row in ("in.nnp", "h Affine () 16"), ("out.onnx", "Gemm 16"):
        text = shown(capsys, name)
        for part in (
            "40 parameters in 7 arrays",
            "input: x (batch, 3)",
            "output: y",
            row,
            "4 layers",
        ):
            assert part in text
    assert "network Main" not in shown(capsys, "in.nnp", "--network", "Runtime")


def test_inspect_tells_why_a_network_would_not_load(folder, capsys):
    (folder / "bare.nntxt").write_text(files.PROJECT.replace("Tanh", "Novel"))
    text = shown(capsys, "bare.nntxt")
    assert "unsupported functions: 'Novel'" in text
    assert "missing weights: 'fc1/W'" in text


@pytest.mark.parametrize("form", ["npz", "hdf5", "safetensors"])
def test_inspect_shows_weights_whatever_the_files_name(form, capsys):
    getattr(serializers, f"save_{form}")("weights", L.Linear(3, 2))
    text = shown(capsys, "weights")
    assert "8 parameters in 2 arrays" in text
    assert re.search(r"W \w+32 \(2, 3\) 6", text)


def test_inspect_survives_damage_to_any_format(folder, rng, capsys):
    converted()
    for form in "npz", "hdf5", "safetensors":
        getattr(serializers, f"save_{form}")(f"weights.{form}", L.Linear(3, 2))
    for path in sorted(folder.iterdir()):
        whole = path.read_bytes()
        for _ in range(15):
            altered = bytearray(whole)
            altered[rng.randint(len(whole))] ^= 1 << rng.randint(8)
            path.write_bytes(altered[: rng.choice([len(whole), rng.randint(len(whole))])])
            assert main(["inspect", path.name]) == len(capsys.readouterr().err.splitlines())


def test_names_stay_plain_text_in_drawings(folder, capsys):
    written, plain = r"<b>&amp;\"]{|}\\N\033", '<b>&amp;"]{|}\\N\\x1b'
    graph = network(
        buffer(written, -1, 3), layer("Tanh", written, "h"), layer("Add2", f"h {written}", "y")
    )
    (folder / "in.nnp").write_bytes(archive(graph).getvalue())
    assert plain in shown(capsys, "in.nnp", "--draw", "out.svg")
    svg = ElementTree.parse("out.svg")
    assert svg.find("{*}text").text == plain
    assert len(svg.findall("{*}g/{*}path")) == 4
    shown(capsys, "in.nnp", "--draw", "out.dot")
    assert r'label="<b>&amp;amp;\"]{|}\\N\\x1b\n(batch, 3)"' in (folder / "out.dot").read_text()
