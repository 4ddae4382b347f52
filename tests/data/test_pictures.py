"""Images as cameras, scanners and web tools save them."""

import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageOps

from kusari import datasets
from kusari.models import vgg

pytestmark = pytest.mark.filterwarnings("error")
COLOURS = np.uint8([[200, 30, 60], [0, 0, 0], [9, 255, 128]])
INDEXES = np.random.default_rng(0).integers(0, 3, (5, 7), np.uint8)
RGB = COLOURS[INDEXES]
GREY = RGB[..., 0]


def palette():
    image = Image.fromarray(INDEXES)
    image.putpalette(COLOURS.tobytes())
    return image


def tagged(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return {"exif": tags}


def deep():
    return Image.fromarray(GREY.astype(np.uint16) * 257)


# A file's name, its image, the options to save it with, and what it shows.
FILES = {
    "palette.png": (palette(), {}, RGB),
    "clear.png": (palette(), {"transparency": b"\xff\x80\x00"}, RGB),
    "palette.gif": (palette(), {}, RGB),
    "rgba.png": (Image.fromarray(RGB).convert("RGBA"), {}, RGB),
    "la.png": (Image.fromarray(GREY).convert("LA"), {}, GREY),
    "cmyk.tif": (Image.fromarray(RGB).convert("CMYK"), {}, RGB),
    "deep.png": (deep(), {}, GREY),
    "deep.tif": (deep(), {}, GREY),
    "deep.pgm": (deep(), {}, GREY),
    "turned.png": (Image.fromarray(np.rot90(RGB)), tagged(6), RGB),
    "turned.tif": (Image.fromarray(np.rot90(RGB)), tagged(6), RGB),
    "deep_turned.png": (deep().transpose(Image.Transpose.ROTATE_90), tagged(6), GREY),
    "broken_tags.png": (Image.fromarray(RGB), {"exif": b"Exif\0\0nonsense"}, RGB),
}


@pytest.fixture
def saved(tmp_path):
    def save(name):
        image, options, _ = FILES[name]
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return save


def channels_first(pixels):
    return np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)).transpose(2, 0, 1)


def prepared(pixels):
    return channels_first(pixels)[::-1] - np.float32([103.939, 116.779, 123.68])[:, None, None]


@pytest.mark.parametrize("name", FILES)
def test_any_file_gives_what_it_shows(saved, name):
    shown = FILES[name][2]
    x = datasets.ImageDataset([saved(name)], mode="RGB")[0]
    np.testing.assert_array_equal(x, channels_first(shown))
    with Image.open(saved(name)) as image:
        np.testing.assert_array_equal(vgg.prepare(image, None), prepared(shown))


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation(tmp_path, orientation):
    Image.fromarray(RGB).save(path := tmp_path / "a.jpg", **tagged(orientation))
    with Image.open(path) as image:
        shown = np.asarray(ImageOps.exif_transpose(image))
    x = datasets.ImageDataset([path], mode="RGB")[0]
    np.testing.assert_array_equal(x, channels_first(shown))


def test_every_image_data_set_takes_the_mode(saved, tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as file:
        file.write(saved("palette.png"), "palette.png")
    (labels := tmp_path / "labels").write_text("palette.png 1")
    for x in (
        datasets.LabeledImageDataset(labels, tmp_path, mode="RGB")[0][0],
        datasets.ZippedImageDataset(archive, mode="RGB")[0],
        pickle.loads(pickle.dumps(datasets.MultiZippedImageDataset([archive], mode="RGB")))[0],
        datasets.LabeledZippedImageDataset(archive, labels, mode="RGB")[0][0],
    ):
        np.testing.assert_array_equal(x, channels_first(RGB))
    with pytest.raises(ValueError, match=r"'rgb'.*'RGB'"):
        datasets.ImageDataset([], mode="rgb")


@pytest.mark.parametrize(
    "name, surprise", [("palette.png", "palette"), ("cmyk.tif", "CMYK"), ("turned.png", "turned")]
)
def test_the_default_reads_as_stored_and_warns_once(saved, name, surprise):
    stored = np.atleast_3d(np.asarray(FILES[name][0])).transpose(2, 0, 1)
    images = datasets.ImageDataset([saved(name)] * 2)
    with pytest.warns(UserWarning, match=rf"{name} \(example 0\).*{surprise}.*mode='RGB'"):
        np.testing.assert_array_equal(images[0], stored)
    np.testing.assert_array_equal(images[1], stored)
    np.testing.assert_array_equal(datasets.ImageDataset([saved(name)], mode="stored")[0], stored)


def test_masks_and_measurements_get_no_warning(saved):
    mask = datasets.ImageDataset([saved("palette.png")], dtype=np.int32)[0]
    np.testing.assert_array_equal(mask[0], INDEXES)
    np.testing.assert_array_equal(datasets.ImageDataset([saved("deep.png")])[0][0], GREY * 257.0)


def test_16_bits_do_not_wrap_round(tmp_path):
    Image.fromarray(np.uint16([[0, 255, 16384, 65535]])).save(path := tmp_path / "a.png")
    with pytest.warns(UserWarning, match="scaled to 8"):
        assert datasets.ImageDataset([path], dtype=np.uint8)[0].tolist() == [[[0, 1, 64, 255]]]
    with pytest.warns(UserWarning, match="float16 cannot hold"):
        datasets.ImageDataset([path], dtype=np.float16)[0]
    with pytest.raises(ValueError, match="65535"):
        datasets.ImageDataset([path], dtype=np.uint8, mode="stored")[0]
    Image.fromarray(np.uint16([[0, 200]])).save(path)
    assert datasets.ImageDataset([path], dtype=np.uint8)[0].tolist() == [[[0, 200]]]


@pytest.mark.parametrize("name", ["rgba.png", "la.png", "deep.png"])
def test_prepare_takes_what_a_data_set_gives(saved, name):
    x = datasets.ImageDataset([saved(name)], dtype=np.uint16)[0]
    for array in x, x.transpose(1, 2, 0):
        np.testing.assert_array_equal(vgg.prepare(array, None), prepared(FILES[name][2]))


def test_prepare_says_what_it_cannot_put_right(saved):
    with pytest.warns(UserWarning, match="turn white"):
        vgg.prepare(GREY * 257.0)
    with Image.open(saved("turned.png")) as image:
        turned_by_hand = image.transpose(Image.Transpose.ROTATE_270)
        vgg.prepare(ImageOps.exif_transpose(image))
    with pytest.warns(UserWarning, match="exif_transpose"):
        np.testing.assert_array_equal(vgg.prepare(turned_by_hand, None), prepared(RGB))
    with pytest.raises(ValueError, match=r"1 to 4 channels.*\(5, 6, 7\)"):
        vgg.prepare(np.zeros((5, 6, 7)))
