"""Images in files and in zip archives, as arrays of shape (channels, height, width)."""

from __future__ import annotations

import functools
import io
import os
import zipfile
from typing import Any

import numpy as np

from kusari.configuration import get_dtype
from kusari.dataset.dataset_mixin import DatasetMixin
from kusari.dataset.pictures import pillow
from kusari.datasets.containers import ConcatenatedDataset
from kusari.datasets.image_list import read_list, spelling_of
from kusari.datasets.image_reader import ImageReader
from kusari.datasets.reading import SharedFile, damage_report
from kusari.utils.array import Array
from kusari.utils.files import PathLike


def _read_image_as_array(source: Any, dtype: Any) -> Array:
    return ImageReader("stored").read(source, str(source), dtype)


def _postprocess_image(image: Array) -> Array:
    return image[None] if image.ndim == 2 else image.transpose(2, 0, 1)


class _Listed(DatasetMixin):
    """Reads the images of a list, whose errors point to the line that named the image."""

    _list_file: PathLike | None = None
    _reader = ImageReader(None)  # for a data set that was pickled without one
    _root: PathLike
    _dtype: Any

    def _entries(self, source: Any, labelled: bool) -> Any:
        pillow()
        if not isinstance(source, str | os.PathLike):
            return source
        self._list_file = source
        entries, self._line_numbers = read_list(source, labelled)
        return entries

    def _origin(self, i: int) -> str:
        if self._list_file is None or not -len(self._line_numbers) <= i < len(self._line_numbers):
            return f"example {i}"
        return f"{os.fspath(self._list_file)}, line {self._line_numbers[i]}"

    def _read(self, i: int, name: PathLike) -> Array:
        found = spelling_of(os.fspath(name), lambda n: os.path.isfile(os.path.join(self._root, n)))
        path = os.path.join(self._root, found or name)
        if found is None:
            raise FileNotFoundError(f"{self._origin(i)}: there is no image file {path!r}.")
        where = f"{path} ({self._origin(i)})"
        return _postprocess_image(self._reader.read(path, where, self._dtype))


class ImageDataset(_Listed):
    """Images, by default with their stored channels and values, such as 0 to 255.

    Args:
        paths: A list of paths, or a text file with one on each line.
        root: The folder that relative paths start from.
        dtype: Of the images; by default ``config.dtype``.
        mode: "RGB", "RGBA", "L" (grey) or "LA" gives each picture as a viewer shows it: upright,
            and from 0 to 255. "stored" gives the file's numbers, as label masks need. So does
            None, but it warns of a palette, of CMYK and of a turned photo.
    """

    def __init__(
        self, paths: Any, root: PathLike = ".", dtype: Any = None, *, mode: str | None = None
    ) -> None:
        self._reader = ImageReader(mode)
        self._paths = self._entries(paths, labelled=False)
        self._root, self._dtype = root, get_dtype(dtype)

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i: int) -> Array:
        return self._read(i, self._paths[i])


class LabeledImageDataset(_Listed):
    """Pairs of an image, as in `ImageDataset`, and a label.

    `pairs` is a list of ``(path, label)``, or a text file with a path and an integer on each line.
    """

    def __init__(
        self,
        pairs: Any,
        root: PathLike = ".",
        dtype: Any = None,
        label_dtype: Any = np.int32,
        *,
        mode: str | None = None,
    ) -> None:
        self._reader = ImageReader(mode)
        self._pairs = self._entries(pairs, labelled=True)
        self._root, self._dtype, self._label_dtype = root, get_dtype(dtype), label_dtype

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, i: int) -> tuple[Array, Array]:
        name, label = self._pairs[i]
        try:
            label = np.array(label, self._label_dtype)
        except OverflowError as error:
            raise ValueError(f"{self._origin(i)}: {error}. Pass a wider label_dtype.") from None
        return self._read(i, name), label


def is_content(name: str) -> bool:
    """Tell images from folders, and from what file managers add to an archive."""
    is_litter = os.path.basename(name) in (".DS_Store", "Thumbs.db", "desktop.ini")
    return not (is_litter or name.endswith("/") or name.startswith("__MACOSX/"))


class ZippedImageDataset(DatasetMixin):
    """The images in a zip archive, by position or by name. See `ImageDataset` for `mode`."""

    _reader = ImageReader(None)  # for a data set that was pickled without one

    def __init__(
        self, zipfilename: PathLike, dtype: Any = None, *, mode: str | None = None
    ) -> None:
        pillow()
        self._reader = ImageReader(mode)
        self._zipfilename, self._dtype = os.path.abspath(zipfilename), get_dtype(dtype)
        self._archive = SharedFile(functools.partial(zipfile.ZipFile, self._zipfilename))
        with damage_report(zipfilename, "a zip archive"), self._archive as archive:
            self._paths = list(filter(is_content, archive.namelist()))
        self._names = frozenset(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i_or_filename: int | str) -> Array:
        if not isinstance(i_or_filename, str):
            name = self._paths[i_or_filename]
        elif not (name := spelling_of(i_or_filename, self._names.__contains__)):
            raise KeyError(f"There is no {i_or_filename!r} in {self._zipfilename}.")
        where = f"{name} in {self._zipfilename}"
        with damage_report(where, "an image"), self._archive as archive:
            data = archive.read(name)
        return _postprocess_image(self._reader.read(io.BytesIO(data), where, self._dtype))


class MultiZippedImageDataset(ConcatenatedDataset):
    """The images in several zip archives."""

    def __init__(self, zipfilenames: Any, dtype: Any = None, *, mode: str | None = None) -> None:
        super().__init__(*[ZippedImageDataset(name, dtype, mode=mode) for name in zipfilenames])


class LabeledZippedImageDataset(LabeledImageDataset):
    """`LabeledImageDataset` for a list whose paths are names in a zip archive."""

    def __init__(
        self,
        zipfilename: PathLike,
        labelfilename: PathLike,
        dtype: Any = None,
        label_dtype: Any = np.int32,
        *,
        mode: str | None = None,
    ) -> None:
        super().__init__(labelfilename, ".", dtype, label_dtype)
        self._images = ZippedImageDataset(zipfilename, dtype, mode=mode)

    def _read(self, i: int, name: PathLike) -> Array:
        try:
            return self._images.get_example(os.fspath(name))
        except KeyError as error:
            raise KeyError(f"{self._origin(i)}: {error.args[0]}") from None
