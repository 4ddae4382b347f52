"""Street View House Numbers (Netzer et al.): 32 by 32 colour images of digits."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.datasets.public import cached_arrays, image_examples, parse_download
from kusari.utils.array import Array
from kusari.utils.extras import require

SOURCE = "http://ufldl.stanford.edu/housenumbers/"


def _download(part: str) -> list[Array]:
    matlab = require("scipy.io", "scipy", "Reading SVHN")

    def parse(path: str) -> list[Array]:
        content = matlab.loadmat(path, appendmat=False)
        return [content["X"], content["y"].ravel()]

    return parse_download(f"{SOURCE}{part}_32x32.mat", parse)


def get_svhn(
    withlabel: bool = True,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    add_extra: bool = False,
) -> tuple[Any, ...]:
    """Return the training and test sets, and with `add_extra` the extra set too.

    Images have shape (3, 32, 32), and a label is the digit itself.
    """

    def examples(part: str) -> Any:
        x, y = cached_arrays(f"svhn/{part}.npz", ["x", "y"], lambda: _download(part))
        labels = (y.ravel() % 10).astype(label_dtype) if withlabel else None  # zero is stored as 10
        return image_examples(x.transpose(3, 2, 0, 1), labels, scale, dtype)

    return tuple(map(examples, ["train", "test", "extra"] if add_extra else ["train", "test"]))
