import io

import numpy as np
import pytest

from kusari.nnp import NnpError, NnpLoader
from kusari.nnp.functions import FUNCTIONS
from tests.nnp.cases import CASES, RECORDED, Case, Operand, results, text
from tests.nnp.files import archive, buffer, dims, layer, network


@pytest.fixture(scope="module")
def recorded():
    with np.load(RECORDED) as file:
        yield file


def single(kind, arguments, *shapes):
    names = [f"x{i}" for i in range(len(shapes))]
    inputs = [buffer(name, *shape) for name, shape in zip(names, shapes, strict=True)]
    graph = network(*inputs, layer(kind, " ".join(names), "y", arguments))
    loaded = NnpLoader(archive(graph)).get_network()
    return lambda *xs: loaded(*xs)["y"].array


def test_every_function_has_a_case():
    assert set(FUNCTIONS) <= {kind for case in CASES.values() for kind in case.kinds}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_nnablas(name, recorded):
    found = results(CASES[name], NnpLoader(CASES[name].file()).get_network())
    assert {f"{name}/{key}" for key in found} == {k for k in recorded if k.startswith(f"{name}/")}
    for key, ours in found.items():
        theirs = recorded[f"{name}/{key}"]
        tolerance = 2e-5 * np.abs(theirs).max(initial=0.1)
        np.testing.assert_allclose(ours, theirs, 0, tolerance, err_msg=key, strict=True)


@pytest.mark.parametrize("name", ["nested repeats", "recurrence", "LSTM-2", "Interpolate-2"])
def test_a_saved_network_keeps_its_functions(name, recorded):
    file = io.BytesIO()
    NnpLoader(CASES[name].file()).get_network().save(file)
    file.seek(0)
    for key, ours in results(CASES[name], NnpLoader(file).get_network()).items():
        np.testing.assert_allclose(ours, recorded[f"{name}/{key}"], 1e-4, 1e-5)


WINDOW = f"base_axis: 1 pad {dims(1, 0)} stride {dims(2, 1)} dilation {dims(1, 1)} group: 1"


@pytest.mark.parametrize(
    "kind, arguments, weights",
    [
        ("Convolution", WINDOW, [(4, 2, 3, 2)]),
        ("Deconvolution", WINDOW, [(2, 3, 3, 2)]),
        ("MaxPooling", f"kernel {dims(2, 3)}", []),
        ("Unpooling", f"kernel {dims(2, 3)}", []),
        ("Interpolate", 'output_size: 3 output_size: 7 mode: "linear"', []),
    ],
)
def test_channel_last_moves_the_channels_of_data_and_weights(kind, arguments, weights, rng):
    field = {"MaxPooling": "max_pooling"}.get(kind, kind.lower()) + "_param"
    first = [rng.randn(*shape).astype("f") for shape in [(3, 2, 5, 4), *weights]]
    last = [np.moveaxis(x, 1, -1) for x in first]
    plain = single(kind, f"{field} {{ {arguments} }}", *(x.shape for x in first))
    moved = single(kind, f"{field} {{ {arguments} channel_last: true }}", *(x.shape for x in last))
    np.testing.assert_allclose(moved(*last), np.moveaxis(plain(*first), 1, -1), atol=1e-5)


def test_dropout_drops_and_rescales():
    y = single("Dropout", "dropout_param { p: 0.25 }", (4000,))(np.ones(4000))
    assert np.unique(y).tolist() == pytest.approx([0, 4 / 3])
    assert y.mean() == pytest.approx(1, abs=0.05)


def test_augmentation_flips_each_image_or_not(rng):
    still = {"min_scale": 1, "max_scale": 1, "aspect_ratio": 1, "contrast": 1}
    arguments = f"image_augmentation_param {{ {text(still)} flip_lr: true }}"
    x = rng.randn(40, 2, 3, 4)
    y = single("ImageAugmentation", arguments, x.shape)(x)
    same, flipped = (np.abs(y - each).max((1, 2, 3)) < 1e-5 for each in (x, x[..., ::-1]))
    assert (same ^ flipped).all()
    assert 10 < flipped.sum() < 30


@pytest.mark.parametrize("kind", ["SoftmaxCrossEntropy", "CategoricalCrossEntropy", "TopNError"])
def test_a_label_out_of_range_is_named(kind):
    loss = single(kind, "", (3, 1), (1, 1))
    with pytest.raises(NnpError, match="label or index 3 is out of range"):
        loss(np.ones((3, 1)), [[3]])


def test_a_softplus_from_before_it_had_beta():
    assert single("SoftPlus", "", (1,))([0.0]) == pytest.approx(np.log(2))


def test_nnablas_slice_of_the_saved_batch_takes_any_batch(rng):
    bounds = "slice_param { start: 0 start: 0 stop: 3 stop: 2 step: 1 step: 1 }"
    parts = layer("Slice", "x", "y", bounds).replace(dims(), dims(-1, 2))
    loaded = NnpLoader(Case(["Slice"], parts, {"x": Operand((-1, 5))}).file()).get_network()
    x = rng.randn(7, 5).astype("f")
    np.testing.assert_array_equal(loaded(x)["y"].array, x[:, :2])
