import numpy as np
import pytest
from PIL import Image

import kusari
import kusari.links as L
from kusari.models import googlenet, resnet, vgg
from kusari.models.images import oversample

PICTURE = np.random.RandomState(0).randint(0, 256, (90, 120, 3)).astype(np.uint8)


@pytest.fixture(scope="module")
def inception():
    np.random.seed(0)
    return L.GoogLeNet(None)


@pytest.fixture
def unfilled(monkeypatch):
    """Builds models without drawing their weights, which takes seconds."""
    for name in "Normal", "HeNormal":
        monkeypatch.setattr(kusari.initializers, name, lambda *_: lambda array: None)


@pytest.mark.parametrize(
    "name, count",
    [
        ("VGG16Layers", 138_357_544),
        ("VGG19Layers", 143_667_240),
        ("ResNet50Layers", 25_557_096),
        ("ResNet101Layers", 44_549_224),
        ("ResNet152Layers", 60_192_872),
    ],
)
def test_number_of_parameters(name, count, unfilled):
    assert getattr(L, name)(None).count_params() == count


# Chainer 7.8.1's results after the same seed.
def test_googlenet_matches_chainer(inception):
    with kusari.using_config("train", False):
        y = inception.extract([PICTURE], ["loss2_fc2", "loss3_fc"])
    assert list(y) == ["loss3_fc", "loss2_fc2"]
    np.testing.assert_allclose(
        [v.array[0, :2] for v in y.values()], [[-0.38691, -0.77767], [-0.2386, -2.7319]], rtol=1e-3
    )


def test_resnet_matches_chainer():
    with kusari.using_config("train", False):
        y = L.ResNet50Layers(None).extract([PICTURE], ["fc6"], (64, 64))
    np.testing.assert_allclose(y["fc6"].array[0, :3], [-2387.3, 20773.0, -7830.7], rtol=1e-3)


def test_weights_load_from_a_path_or_from_the_data_set_root(inception, tmp_path, monkeypatch):
    monkeypatch.setattr("kusari.models.base.get_dataset_directory", lambda *_, **__: tmp_path)
    path = tmp_path / "bvlc_googlenet.npz"
    kusari.serializers.save_npz(path, inception, compression=False)
    for model in L.GoogLeNet(), L.GoogLeNet(path):
        np.testing.assert_array_equal(model.inc5b.conv5.W.array, inception.inc5b.conv5.W.array)


def test_predict_averages_ten_crops(inception, monkeypatch):
    def corner(x, layers):
        assert not (kusari.config.train or kusari.config.enable_backprop)
        return {"prob": x[:, :, 0, 0]}

    monkeypatch.setattr(inception, "forward", corner)
    x = googlenet.prepare(PICTURE, (256, 256))
    assert inception.predict([PICTURE], False).array.tolist() == [x[:, 16, 16].tolist()]
    corners = x[:, [0, 0, 32, 32, 16] * 2, [0, 32, 0, 32, 16, 223, 255, 223, 255, 239]]
    np.testing.assert_allclose(inception.predict([PICTURE] * 2).array, [corners.mean(1)] * 2)
    assert oversample([x], (224, 200)).shape == (10, 3, 224, 200)


def test_unknown_layers_are_refused(inception):
    with pytest.raises(ValueError, match=r"'fc7'.*'pool5'"):
        inception.extract([PICTURE], ["fc7"])


def test_prepare_takes_any_form_of_picture():
    wanted = (PICTURE[..., ::-1] - np.float32([103.939, 116.779, 123.68])).transpose(2, 0, 1)
    for form in PICTURE, PICTURE.transpose(2, 0, 1) * 1.0, Image.fromarray(PICTURE).convert("RGBA"):
        np.testing.assert_array_equal(vgg.prepare(form, None), wanted)
    assert resnet.prepare(PICTURE[..., 0], (30, 20)).shape == (3, 20, 30)
    assert googlenet.prepare(np.full((4, 4), 256.0), None)[0, 0, 0] == 255 - 104
