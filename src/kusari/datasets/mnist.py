"""MNIST, and the data sets that copy its format: 28 by 28 grey images in ten classes."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np

from kusari.datasets.idx import read_idx
from kusari.datasets.public import (
    cache_path,
    cached_arrays,
    image_examples,
    parse_download,
    shape_for,
)
from kusari.utils.array import Array
from kusari.utils.files import DamagedFileError

SOURCES = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "fashion-mnist": "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
    "kuzushiji_mnist": "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
}
_FILES = "train- and t10k-images-idx3-ubyte.gz and train- and t10k-labels-idx1-ubyte.gz"


def _read(name: str, file_name: str) -> Array:
    """Read a file that was put in the data set's folder by hand, or else download it."""
    folder = cache_path(name)
    for own in file_name, file_name.removesuffix(".gz"):
        if os.path.exists(path := os.path.join(folder, own)):
            return read_idx(path)
    advice = (
        f"Get the four files, {_FILES}, from another source, and put them in {folder}. They may be "
        "gzipped or not."
    )
    try:
        array: Array = parse_download(SOURCES[name] + file_name, read_idx)
    except DamagedFileError as error:
        error.add_note(advice)
        raise
    except OSError as error:
        import urllib.error

        os.makedirs(folder, exist_ok=True)
        failure = f"Could not download {SOURCES[name]}{file_name} ({error}). {advice}"
        raise urllib.error.URLError(failure) from error
    return array


def _download(name: str, prefix: str) -> list[Array]:
    images = _read(name, f"{prefix}-images-idx3-ubyte.gz")
    labels = _read(name, f"{prefix}-labels-idx1-ubyte.gz")
    if labels.ndim != 1 or images.shape != (len(labels), 28, 28):
        raise ValueError(f"{prefix}: images {images.shape} and labels {labels.shape} do not match.")
    return [images.reshape(-1, 784), labels]


def _get(
    name: str, withlabel: bool, ndim: int, scale: float, dtype: Any, label_dtype: Any, rgb: bool
) -> tuple[Any, Any]:
    shape = shape_for(ndim, {1: (784,), 2: (28, 28), 3: (1, 28, 28)})

    def part(cached: str, remote: str) -> Any:
        build = functools.partial(_download, name, remote)
        x, y = cached_arrays(f"{name}/{cached}.npz", ["x", "y"], build)
        x = x.reshape(-1, *shape)
        if rgb and ndim == 3:
            x = x.repeat(3, axis=1)
        return image_examples(x, y.astype(label_dtype) if withlabel else None, scale, dtype)

    return part("train", "train"), part("test", "t10k")


def get_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
) -> tuple[Any, Any]:
    """Return the training and test sets of MNIST's digits (LeCun, Cortes and Burges).

    Args:
        withlabel: Give ``(image, label)`` pairs, not just an array of images.
        ndim: 1, 2 or 3, for images of shape (784,), (28, 28) or (1, 28, 28).
        scale: The value of a white pixel.
        dtype: Of the images; by default ``config.dtype``.
        label_dtype: Of the labels.
        rgb_format: With ``ndim=3``, repeat the channel three times.
    """
    return _get("mnist", withlabel, ndim, scale, dtype, label_dtype, rgb_format)


def get_fashion_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
) -> tuple[Any, Any]:
    """Return Fashion-MNIST (Zalando Research) in the manner of `get_mnist`."""
    return _get("fashion-mnist", withlabel, ndim, scale, dtype, label_dtype, rgb_format)


def get_kuzushiji_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
) -> tuple[Any, Any]:
    """Return Kuzushiji-MNIST (Center for Open Data in the Humanities) as `get_mnist` does."""
    return _get("kuzushiji_mnist", withlabel, ndim, scale, dtype, label_dtype, rgb_format)


def get_fashion_mnist_labels() -> list[str]:
    """Return the name of each class."""
    clothes = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"]
    return [*clothes, "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]


def get_kuzushiji_mnist_labels() -> list[tuple[str, str]]:
    """Return each class in Latin letters and in hiragana."""
    sounds = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
    return list(zip(sounds, "おきすつなはまやれを", strict=True))
