"""Images that are sorted into a folder for each class."""

from __future__ import annotations

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kusari.dataset.pictures import pillow
from kusari.datasets.image_dataset import LabeledImageDataset, is_content
from kusari.utils.files import PathLike
from kusari.utils.notices import warn


def _shown(folder: Path) -> list[Path]:
    """Return what a folder holds, without what is hidden or was added by a file manager."""
    names = (n for n in os.listdir(folder) if n[0] not in ".@" and n != "__MACOSX")
    return [folder / name for name in sorted(filter(is_content, names), key=_composed)]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # a link may lead back up
        for path in _shown(folder):
            yield from _files(path, (*above, real)) if path.is_dir() else (path,)


class ImageFolderDataset(LabeledImageDataset):
    """Pairs of an image ``(channels, height, width)``, from 0 to 255, and the number of its class.

    Each folder in `root` is a class, with the images in it and in the folders below it. Hidden
    files are passed over, and so, with a warning, are those whose extension is no image's.

    Args:
        root: The folder of classes.
        dtype: Of the images; by default ``config.dtype``.
        label_dtype: Of the labels.
        mode: As in `ImageDataset`. By default each picture is upright and in RGB.
        classes: The names of the classes, in the order of their numbers; by default the folders',
            sorted. Give a test set those of the training set, since it may lack some.

    Attributes:
        classes: Those names.
        labels: The number of each example's class.

    ::

        train = ImageFolderDataset("pets/train")
        test = ImageFolderDataset("pets/test", classes=train.classes)
        image, label = train[0]
    """

    def __init__(
        self,
        root: PathLike,
        dtype: Any = None,
        label_dtype: Any = np.int32,
        *,
        mode: str | None = "RGB",
        classes: Sequence[str] | None = None,
    ) -> None:
        root = Path(root).absolute()
        folders = {_composed(path.name): path for path in _shown(root) if path.is_dir()}
        self.classes = list(folders) if classes is None else list(map(_composed, classes))
        if unknown := [name for name in folders if name not in self.classes]:
            raise ValueError(f"{root} has the folders {unknown}, which are not among the classes.")
        formats, pairs = pillow().registered_extensions(), []
        skipped = Counter(path.suffix.lower() for path in _shown(root) if not path.is_dir())
        for name, folder in folders.items():
            label = self.classes.index(name)
            for path in _files(folder):
                if formats.get(path.suffix.lower()) in pillow().OPEN:
                    pairs.append((str(path.relative_to(root)), label))
                else:
                    skipped[path.suffix.lower()] += 1
        if not pairs:
            raise ValueError(
                f"{root} has no images in folders. Give each class a folder, as in "
                f"{root / 'cat' / '1.jpg'}."
            )
        if skipped:
            kinds = ", ".join(
                f"{n} {suffix or 'without extension'}" for suffix, n in skipped.items()
            )
            warn(f"{root} has files that are no images or in no class, and are left out: {kinds}.")
        super().__init__(pairs, root, dtype, label_dtype, mode=mode)
        self.labels = np.array([label for _, label in pairs], label_dtype)
