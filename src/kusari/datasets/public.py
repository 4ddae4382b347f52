"""What the public data sets share: a download that is parsed once, and kept as arrays."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.configuration import get_dtype
from kusari.dataset import download
from kusari.datasets.containers import TupleDataset
from kusari.datasets.reading import damage_report
from kusari.utils.array import Array


def cache_path(name: str) -> str:
    """Return where a converted file is kept, which is where Chainer keeps it."""
    return os.path.join(download.get_dataset_root(), "pfnet", "chainer", *name.split("/"))


def parse_download(url: str, parse: Callable[[str], Any]) -> Any:
    """Return what `parse` makes of the local copy of `url`."""
    path = download.cached_download(url)
    with damage_report(path, f"a copy of {url}", "Delete it, and it will be downloaded again."):
        return parse(path)


def cached_arrays(name: str, keys: list[str], build: Callable[[], list[Array]]) -> list[Array]:
    """Return the arrays of an npz file in the cache, which `build` supplies the first time."""

    def create(path: str) -> list[Array]:
        arrays = build()
        entries: dict[str, Any] = dict(zip(keys, arrays, strict=True))
        np.savez_compressed(path, **entries)
        return arrays

    def load(path: str) -> list[Array]:
        report = damage_report(path, "a cached data set", "Delete it, and it will be made again.")
        with report, open(path, "rb") as file, np.load(file) as archive:
            return [archive[key] for key in keys]

    return download.cache_or_load_file(cache_path(name), create, load)


def image_examples(pixels: Array, labels: Array | None, scale: float, dtype: Any) -> Any:
    """Scale bytes to the range from 0 to `scale`, and pair them with `labels` if there are any."""
    images = pixels.astype(get_dtype(dtype), order="C")
    images *= scale / 255
    return images if labels is None else TupleDataset(images, labels)


def shape_for(ndim: int, shapes: dict[int, tuple[int, ...]]) -> tuple[int, ...]:
    """Return the shape of one image that has `ndim` dimensions."""
    if ndim not in shapes:
        raise ValueError(f"ndim must be one of {list(shapes)}, not {ndim}.")
    return shapes[ndim]
