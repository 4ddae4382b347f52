import io
import re
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import nnp
from kusari.graph import CaptureError, as_funcnode
from tests.nnp import files
from tests.nnp.models import MODELS, Model, arguments, trained_norm

STORED = Path(__file__).with_name("first_export.nnp")


def exported(model, args, **options):
    file = io.BytesIO()
    nnp.export(model, args, file, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("name", MODELS)
def test_an_export_is_right_at_another_batch_size(name):
    build, shapes, saved_at = MODELS[name]
    model, args = build(), arguments(shapes, 7)
    found = nnp.NnpLoader(exported(model, arguments(shapes, saved_at))).get_network()(*args)
    with kusari.using_config("train", False):
        wanted = model(*map(kusari.Variable, args))
    for key, y in (wanted if isinstance(wanted, dict) else {"Output_0": wanted}).items():
        np.testing.assert_allclose(found[key].array, y.array.astype("f"), atol=1e-5, strict=True)


def test_the_archive_is_as_nnabla_writes_it():
    frozen, fc = L.Linear(3, 3), L.Linear(3, 2, initial_bias=0.5)
    frozen.W.requires_grad = False
    model = Model(lambda x, a, bn, b: b(bn(a(x))) * np.float32([2, 3]), frozen, trained_norm(3), fc)
    with zipfile.ZipFile(exported(model, np.ones((4, 3), "f"), name="small")) as archive:
        assert archive.namelist() == ["nnp_version.txt", "network.nntxt", "parameter.h5"]
        text = " ".join(archive.read("network.nntxt").decode().split())
        weights = h5py.File(io.BytesIO(archive.read("parameter.h5")))
    np.testing.assert_array_equal(weights["2/W"], fc.W.array.T)
    np.testing.assert_array_equal(weights["mul/constant"], [[2, 3]])
    trains = [weights[name].attrs["need_grad"] for name in ("0/W", "0/b", "1/gamma", "1/avg_var")]
    assert trains == [False, True, True, False]
    for part in (
        'network { name: "small" batch_size: 4',
        'name: "Input_0" type: "Buffer" shape { dim: -1 dim: 3 }',
        'name: "Output_0" type: "Buffer" shape { dim: -1 dim: 2 }',
        'name: "2/W" type: "Parameter" shape { dim: 3 dim: 2 } initializer { type: "Normal" '
        "multiplier: 0.57735",
        'shape { dim: 2 } initializer { type: "Constant" multiplier: 0.5 }',
        'executor { name: "small" network_name: "small" data_variable { variable_name: "Input_0"',
    ):
        assert part in text
    functions = re.findall(r'function { name: "(.*?)"', text)
    assert len(set(functions)) == len(functions) == 4


def test_the_batch_axis_can_be_named():
    x = np.ones((4, 4, 3), "f")
    net = nnp.NnpLoader(exported(F.tanh, x, input_shapes=[(4, "batch", 3)])).get_network(None, 9)
    assert net.inputs["Input_0"].shape == (4, 9, 3)
    with pytest.raises(ValueError, match="only free length"):
        exported(F.tanh, x, input_shapes=[("time", "batch", 3)])


def test_tied_weights_stay_tied():
    build, shapes, _ = MODELS["tied"]
    assert list(nnp.NnpLoader(exported(build(), arguments(shapes, 4))).parameters) == ["0/W"]


def test_a_loaded_network_exports_under_its_own_names(rng):
    x = rng.randn(4, 3).astype("f")
    again = nnp.NnpLoader(exported(nnp.NnpLoader(files.project()).get_network(), {"x": x}))
    assert {n: p.shape for n, p in again.parameters.items()} == {
        name: np.shape(array) for name, array in files.WEIGHTS.items()
    }
    assert {"x", "h", "features", "y"} <= again.get_network().variables.keys()
    np.testing.assert_allclose(again.get_network()(x)["y"].array, files.logits(x), atol=1e-5)


@pytest.mark.parametrize(
    "compute, node",
    [
        (lambda x, fc: F.concat([fc(x), fc(x)], 0)[: len(x)] * 2, "/slice"),
        (lambda x, fc: F.matmul(fc(x), fc(x).T).reshape(1, len(x), len(x)), "/reshape"),
    ],
)
def test_what_nnp_cannot_say_is_refused_until_the_batch_is_fixed(compute, node, tmp_path, rng):
    model, x, path = Model(compute, L.Linear(3, 2)), rng.randn(4, 3).astype("f"), tmp_path / "a.nnp"
    path.write_text("earlier")
    with pytest.raises(CaptureError, match=f"node {node}.*variable_batch_size=False"):
        nnp.export(model, x, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]
    nnp.export(model, x, path, variable_batch_size=False)
    net = nnp.NnpLoader(path).get_network(batch_size=9)
    assert net.inputs["Input_0"].shape == (4, 3)
    np.testing.assert_allclose(net(x)["Output_0"].array, model(x).array, atol=1e-5)


def test_functions_that_nnabla_lacks_are_listed_together():
    own = as_funcnode("Own")(lambda x: x.array * 2)
    with pytest.raises(CaptureError, match=r"no function for Own in link /.*; DiGamma in link /"):
        exported(lambda x: F.digamma(own(x)), np.ones((4, 3), "f"))


def test_training_mode_keeps_dropout():
    file = exported(lambda x: F.dropout(x, 0.5), np.ones((4, 50), "f"), train=True)
    y = nnp.NnpLoader(file).get_network()(np.ones((2, 50)))["Output_0"]
    assert np.unique(y.array).tolist() == [0, 2]


def stored_model():
    """The model in `first_export.nnp`, which is never written again."""
    model = Model(
        lambda x, conv, norm, fc: {"y": F.softmax(fc(F.relu(norm(conv(x)))))},
        *(L.Convolution2D(1, 2, 2), L.BatchNormalization(2), L.Linear(8, 3)),
    )
    for k, (_, parameter) in enumerate(sorted(model.namedparams())):
        parameter.array[...] = np.sin(k + np.arange(parameter.size)).reshape(parameter.shape)
    return model


def test_a_file_from_the_first_release_still_loads(rng):
    x = rng.randn(5, 1, 3, 3).astype("f")
    with kusari.using_config("train", False):
        wanted = stored_model()(x)["y"].array
    net = nnp.NnpLoader(STORED).get_network("runtime")
    np.testing.assert_allclose(net(x)["y"].array, wanted, atol=1e-6)


def test_the_fine_tuning_example(tmp_path):
    from examples.nnp_fine_tuning import main

    assert main([str(tmp_path)]) > 0.85
    base, tuned = (nnp.NnpLoader(tmp_path / f"{n}.nnp").parameters for n in ("base", "tuned"))
    assert np.array_equal(base["conv/W"].array, tuned["body/conv/W"].array)
    assert not np.array_equal(base["hidden/W"].array, tuned["body/hidden/W"].array)
