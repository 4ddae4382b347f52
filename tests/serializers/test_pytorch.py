"""State dicts under PyTorch's names."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import cli
from kusari.serializers import load_pytorch, load_safetensors

SHAPES = {
    "token": (2,),
    "net.0.weight": (4, 3),
    "net.0.bias": (4,),
    **{f"net.1.{name}": (4,) for name in ("weight", "bias", "running_mean", "running_var")},
    "net.3.weight": (4, 4),
    "net.4.weight": (2, 4),
}


def lazy_model():
    linear = [L.Linear(None, n, nobias=True) for n in (4, 2)]
    model = kusari.Chain(
        net=kusari.Sequential(L.Linear(4), L.BatchNormalization(axis=0), F.relu, *linear)
    )
    model.add_param("token", 2, initializer=0)
    return model


def arrays_of(model):
    first, norm, _, second, third = model.net
    held = model.token, first.W, first.b, norm.gamma, norm.beta, norm.avg_mean, norm.avg_var
    return [kusari.as_array(x) for x in (*held, second.W, third.W)]


@pytest.fixture
def state(rng):
    return {name: rng.uniform(0, 1, shape).astype(np.float16) for name, shape in SHAPES.items()}


def assert_loaded(model, state):
    for found, wanted in zip(arrays_of(model), state.values(), strict=True):
        np.testing.assert_array_equal(found, wanted.astype("f"), strict=True)


def test_names_positions_dtypes_and_lazy_sizes(state, tmp_path):
    stored = {f"module.{name}": x for name, x in state.items()}
    stored |= {"module.net.1.num_batches_tracked": np.array(3), "ema": np.zeros(1)}
    save_file(stored, tmp_path / "a.safetensors")
    load_pytorch(tmp_path, model := lazy_model(), lambda name: name[7:] or None)
    assert_loaded(model, state)


def test_shards(state, tmp_path):
    homes = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(state)}
    for file in set(homes.values()):
        save_file({name: x for name, x in state.items() if homes[name] == file}, tmp_path / file)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": homes}))
    for path in tmp_path, str(index):
        load_pytorch(path, model := lazy_model())
        assert_loaded(model, state)
    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="model-1"):
        load_pytorch(index, model)
    index.write_text(json.dumps({"weight_map": {"token": "../other.safetensors"}}))
    with pytest.raises(ValueError, match="not beside the index"):
        load_pytorch(index, model)


def test_every_mismatch_is_listed_and_nothing_is_loaded(state, tmp_path):
    path, model = tmp_path / "a.safetensors", lazy_model()
    save_file({**state, "net.4.weight": np.zeros((5, 4)), "extra": np.zeros(1)}, path)
    with pytest.raises(ValueError) as caught:
        load_pytorch(path, model, lambda name: None if name == "net.0.bias" else name)
    assert str(caught.value).splitlines()[1:-1] == [
        "Of another shape (1):",
        "  net.4.weight: (5, 4) in the file, (2, 4) in the model",
        "Only in the model (1):",
        "  net.0.bias",
        "Only in the file (1):",
        "  extra",
    ]
    with pytest.raises(ValueError, match="Both"):
        load_pytorch(path, model, lambda name: "token")
    with pytest.warns(UserWarning, match="Nothing was loaded"):
        load_pytorch(path, model, str.upper, strict=False)
    save_file({**state, "net.4.weight": np.full((2, 4), 1e300)}, path)
    with pytest.raises(ValueError, match="does not fit in float32"):
        load_pytorch(path, model)
    assert not model.token.array.any() and model.net[0].W.array is model.net[1].avg_var is None
    load_pytorch(path, model, lambda name: None if "net.4" in name else name, strict=False)
    assert model.token.array.any() and model.net[4].W.array is None


def test_a_tied_weight_is_stored_once(tmp_path):
    model = kusari.Chain(embed=L.EmbedID(3, 2), head=L.Linear(2, 3, nobias=True))
    model.head.W = model.embed.W
    save_file({"head.weight": np.ones((3, 2), "f")}, tmp_path / "a.safetensors")
    load_pytorch(tmp_path, model)
    assert (model.embed.W.array == 1).all()


def test_every_bfloat16_widens_exactly(tmp_path):
    bits = np.arange(2**16, dtype="<u2").reshape(256, 256)
    path = tmp_path / "a.safetensors"
    save_file({"W": bits, "b": np.ones(256, "f")}, path)
    path.write_bytes(path.read_bytes().replace(b'"dtype":"U16"', b'"dtype":"BF16"', 1))
    data = path.read_bytes()
    path.write_bytes((int.from_bytes(data[:8], "little") + 1).to_bytes(8, "little") + data[8:])
    for load in load_safetensors, load_pytorch:
        load(path, link := L.Linear(None, 256))
        assert (link.W.array.view(np.uint32) == bits.astype(np.uint32) << 16).all()
        assert link.W.array[0xC0, 0x20] == -2.5


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_of_torch_save_is_named(is_zip, tmp_path, capsys):
    path = tmp_path / "model.pt"
    path.write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2))
    if is_zip:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", b"")
    with pytest.raises(ValueError, match=r"torch\.save.*save_file"):
        load_pytorch(path, L.Linear(2))
    for command in ["inspect", str(path)], ["convert", str(path), str(tmp_path / "a.onnx")]:
        assert cli.main(command) == 1 and "written by torch.save" in capsys.readouterr().err


def test_convert_says_that_weights_alone_are_no_network(state, tmp_path, capsys):
    save_file(state, path := tmp_path / "a.safetensors")
    assert cli.main(["convert", str(path), str(tmp_path / "a.onnx")]) == 1
    complaint = capsys.readouterr().err
    assert "load_pytorch" in complaint and "damaged" not in complaint
