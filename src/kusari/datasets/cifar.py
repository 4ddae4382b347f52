"""CIFAR-10 and CIFAR-100 (Krizhevsky): 32 by 32 colour images."""

from __future__ import annotations

import functools
import gzip
import io
import os
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from kusari.datasets.public import cached_arrays, image_examples, parse_download, shape_for
from kusari.utils.array import Array

SOURCE = "https://www.cs.toronto.edu/~kriz/"
_PIXELS = 3 * 32 * 32
# The binary edition, because the Python one is pickled: label bytes, training files, test files.
_LAYOUTS = {
    "cifar-10": (1, [f"data_batch_{i}.bin" for i in range(1, 6)], ["test_batch.bin"]),
    "cifar-100": (2, ["train.bin"], ["test.bin"]),
}


def _parse(name: str, path: str) -> list[Array]:
    label_bytes, *parts = _LAYOUTS[name]
    data = gzip.decompress(Path(path).read_bytes())  # tarfile would not verify the checksum
    archive: Any
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        members = {os.path.basename(member.name): member for member in archive}
        arrays = []
        for files in parts:
            joined = b"".join(archive.extractfile(members[file]).read() for file in files)
            records = np.frombuffer(joined, np.uint8).reshape(-1, label_bytes + _PIXELS)
            arrays += [records[:, label_bytes:], records[:, label_bytes - 1]]
    return arrays


def _get(name: str, withlabel: bool, ndim: int, scale: float, dtype: Any) -> tuple[Any, Any]:
    shape = shape_for(ndim, {1: (_PIXELS,), 3: (3, 32, 32)})
    train_x, train_y, test_x, test_y = cached_arrays(
        f"cifar/{name}.npz",
        ["train_x", "train_y", "test_x", "test_y"],
        lambda: parse_download(f"{SOURCE}{name}-binary.tar.gz", functools.partial(_parse, name)),
    )

    def part(x: Array, y: Array) -> Any:
        labels = y.astype(np.int32) if withlabel else None
        return image_examples(x.reshape(-1, *shape), labels, scale, dtype)

    return part(train_x, train_y), part(test_x, test_y)


def get_cifar10(
    withlabel: bool = True, ndim: int = 3, scale: float = 1.0, dtype: Any = None
) -> tuple[Any, Any]:
    """Return the training and test sets. Images have shape (3, 32, 32), or (3072,) if `ndim` is 1.

    The other arguments are those of `get_mnist`.
    """
    return _get("cifar-10", withlabel, ndim, scale, dtype)


def get_cifar100(
    withlabel: bool = True, ndim: int = 3, scale: float = 1.0, dtype: Any = None
) -> tuple[Any, Any]:
    """Return CIFAR-100 with its fine labels, in the manner of `get_cifar10`."""
    return _get("cifar-100", withlabel, ndim, scale, dtype)
