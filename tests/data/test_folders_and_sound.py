"""The folder of classes, the augmentations, WAV files and log-mel features."""

import pickle
import wave

import numpy as np
import pytest
import scipy.io.wavfile
import scipy.signal
from PIL import Image, ImageEnhance

from kusari import datasets as D


def test_a_folder_of_classes(tmp_path):
    names = "dog/b.PNG", "dog/a/1.png", "dog/.hidden.png", "e\u0301mu/0.gif", ".cache/0.png"
    for grey, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 2), grey).save(tmp_path / name)
    for litter in "dog/Thumbs.db", "dog/._b.PNG", "dog/c.heic":
        (tmp_path / litter).write_bytes(b"?")
    with pytest.warns(UserWarning, match=r"left out: 1 \.heic\.$"):
        data = pickle.loads(pickle.dumps(D.ImageFolderDataset(tmp_path)))
    assert data.classes == ["dog", "ému"] and data.labels.tolist() == [0, 0, 1]
    assert [(x.shape, x.max(), t) for x, t in data] == [
        ((3, 2, 3), grey, label) for grey, label in ((1, 0), (0, 0), (3, 1))
    ]
    (tmp_path / "dog/c.heic").unlink()
    assert D.ImageFolderDataset(tmp_path, classes=["ému", "cat", "dog"]).labels.tolist() == [
        2,
        2,
        0,
    ]
    with pytest.raises(ValueError, match=r"'dog'.*not among"):
        D.ImageFolderDataset(tmp_path, classes=["ému"])
    with pytest.raises(ValueError, match="Give each class a folder"):
        D.ImageFolderDataset(tmp_path / "dog/a")


def test_flips_and_crops_reach_every_place():
    np.random.seed(0)
    image = np.arange(1, 7).reshape(1, 2, 3)
    assert {D.random_flip(image)[0, 0, 0] for _ in range(20)} == {1, 3}
    assert {D.random_crop(image, (1, 2))[0, 0, 0] for _ in range(40)} == {1, 2, 4, 5}
    assert {D.random_crop(image, 1, pad=1).item() for _ in range(200)} == set(range(7))
    with pytest.raises(ValueError, match="3x3 out of 2x3"):
        D.random_crop(image, 3)
    with pytest.raises(ValueError, match="transpose"):
        D.random_flip(np.zeros((32, 32, 3)))


def test_a_resized_crop_has_the_area_and_shape_asked_for():
    np.random.seed(0)
    places = np.indices((200, 300), "f") / 1000  # small floats must survive
    for _ in range(20):
        crop = D.random_resized_crop(places, (400, 450), scale=(0.2, 0.3), ratio=(1.5, 2))
        height, width = 1000 * np.ptp(crop, (1, 2)) + 1
        assert crop.shape == (2, 400, 450) and 1.48 < width / height < 2.02
        assert 0.195 < height * width / 60000 < 0.305
    strip = D.random_resized_crop(np.full((3, 1, 90), 7, np.uint8), 4, scale=(1, 1))
    np.testing.assert_array_equal(strip, np.full((3, 4, 4), 7, np.uint8), strict=True)


def test_colours_change_as_in_pillow(rng):
    picture = Image.fromarray(np.random.RandomState(0).randint(256, size=(8, 8, 3), dtype="u1"))
    np.random.seed(3)
    found = D.random_color(np.asarray(picture).transpose(2, 0, 1))
    factors = np.random.RandomState(3).uniform(0.6, 1.4, 3)
    kinds = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    for kind, factor in zip(kinds, factors, strict=True):
        picture = kind(picture).enhance(factor)
    np.testing.assert_allclose(found.transpose(1, 2, 0), np.asarray(picture, float), atol=3)
    with pytest.raises(ValueError, match="before you normalize"):
        D.random_color(-np.ones((3, 2, 2)))


def tone(rate):
    return np.sin(2 * np.pi * 1000 * np.arange(rate // 10) / rate) / 2


@pytest.mark.parametrize("width", [1, 2, 3, 4, "float"])
def test_every_kind_of_wav_gives_the_same_sound(width, tmp_path):
    path, stereo = tmp_path / "a.wav", tone(44100)[:, None] * [1.5, 0.5]
    if width == "float":
        scipy.io.wavfile.write(path, 44100, stereo.astype("f"))
    else:
        data = (stereo * 2**31 + 2**31 * (width == 1)).astype("<i8")[..., None].view("u1")
        with wave.open(str(path), "wb") as file:
            file.setparams((2, width, 44100, 0, "NONE", ""))
            file.writeframes(data[..., 4 - width : 4].tobytes())
    samples, rate = D.read_wav(path, 16000)
    assert (rate, samples.dtype, D.read_wav(path)[1]) == (16000, "f", 44100)
    np.testing.assert_allclose(samples[20:-20], tone(16000)[20:-20], atol=0.01)


def test_what_is_no_wav_is_explained(tmp_path):
    (tmp_path / "a.wav").write_bytes(b"ID3\x04" + bytes(40))
    with pytest.raises(D.DamagedFileError, match=r"a\.wav.*ffmpeg"):
        D.read_wav(tmp_path / "a.wav")


def test_log_mel_is_scipys_spectrogram_under_triangles():
    x = np.random.RandomState(0).randint(-9999, 9999, 1000).astype(np.int16)
    transform = scipy.signal.ShortTimeFFT.from_window("hann", 8000, 200, 120)
    power = transform.spectrogram(x / 32768, p0=0, p1=13, padding="even")
    mels = np.linspace(*(2595 * np.log10(1 + f / 700) for f in (100, 3000)), 12)
    left, centre, right = (700 * (10 ** (mels[i : i + 10, None] / 2595) - 1) for i in range(3))
    slopes = (transform.f - left) / (centre - left), (right - transform.f) / (right - centre)
    wanted = np.log(np.minimum(*slopes).clip(0) @ power).T
    np.testing.assert_allclose(D.log_mel(x, 8000, 10, low=100, high=3000), wanted, atol=1e-5)


def test_log_mel_of_odd_recordings():
    assert [D.log_mel(np.zeros(n), 16000).shape for n in (0, 1)] == [(0, 80), (1, 80)]
    with pytest.raises(ValueError, match="channels first"):
        D.log_mel(np.zeros((1, 16000)), 16000)
    with pytest.raises(ValueError, match="in seconds"):
        D.log_mel(np.zeros(16000), 16000, window=400, hop=160)
