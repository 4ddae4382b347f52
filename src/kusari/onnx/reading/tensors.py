"""The arrays of a model, from its own bytes or from files beside it."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from kusari.onnx.onnx_helper import load_onnx
from kusari.onnx.reading.registry import Refused


def is_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fiub" and dtype.type.__module__ == "numpy"


def stored_dtype(code: int) -> np.dtype[Any]:
    try:
        return np.dtype(load_onnx().helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise Refused(f"there is no element type {code}") from None


def dtype_of(code: int) -> np.dtype[Any]:
    """Return the dtype for an element type that Kusari computes in."""
    dtype = stored_dtype(code)
    if not is_plain(dtype):
        name = load_onnx().TensorProto.DataType.Name(code).lower()
        raise Refused(f"the element type {name} is not implemented")
    return dtype


class Tensors:
    """Reads arrays, up to `max_bytes` in all. External data must lie in the folder of `path`."""

    def __init__(self, path: Path | None, max_bytes: int) -> None:
        self.path, self.max_bytes, self.total = path, max_bytes, 0

    def check(self, size: int, what: str) -> None:
        if size > self.max_bytes:
            raise Refused(
                f"{what} would take {size:,} bytes, over the limit of {self.max_bytes:,}. If you "
                "trust the file, raise max_bytes"
            )

    def reserve(self, shape: Any, dtype: np.dtype[Any], name: str) -> int:
        if min(shape, default=0) < 0:
            raise Refused(f"the tensor {name!r} has the shape {tuple(shape)}")
        size = math.prod(shape) * dtype.itemsize
        self.total += size
        self.check(self.total, f"with {name!r}, the tensors")
        return int(size)

    def read(self, tensor: Any) -> Any:
        """Return a TensorProto or a SparseTensorProto as an array of its own."""
        if hasattr(tensor, "indices"):
            return self._dense(tensor)
        dtype = stored_dtype(tensor.data_type)
        size = self.reserve(tensor.dims, dtype, tensor.name)
        try:
            if tensor.data_location == tensor.EXTERNAL:
                data = self._external(tensor, size, is_plain(dtype))
                if is_plain(dtype):
                    array = data.view(dtype.newbyteorder("<")).astype(dtype, copy=False)
                    return array.reshape(tensor.dims)
                fields = {"dims": tensor.dims, "data_type": tensor.data_type}
                tensor = type(tensor)(raw_data=data.tobytes(), **fields)
            return np.require(load_onnx().numpy_helper.to_array(tensor), requirements=["C", "W"])
        except Refused:
            raise
        except (ValueError, TypeError, IndexError) as error:
            raise Refused(f"the tensor {tensor.name!r} is damaged: {error}") from error

    def _dense(self, sparse: Any) -> Any:
        values, places = self.read(sparse.values), self.read(sparse.indices)
        self.reserve(sparse.dims, values.dtype, sparse.values.name)
        array = np.zeros(sparse.dims, values.dtype)
        (array.reshape(-1) if places.ndim == 1 else array)[tuple(np.atleast_2d(places.T))] = values
        return array

    def _external(self, tensor: Any, size: int, is_exact: bool) -> Any:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"the data of {tensor.name!r} is in {location!r}"
        if self.path is None:
            raise Refused(f"{what}. Pass the model's path, so that this file can be found")
        # In a download cache, the model and its data are both links into one other folder.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        file = Path(os.path.realpath(self.path.parent / location))
        if not any(map(file.is_relative_to, folders)):
            raise Refused(f"{what}, outside the model's folder. Move it in there")
        if not file.is_file():
            raise Refused(f"{what}, which is not beside the model")
        offset, available = int(entries.get("offset", 0)), file.stat().st_size
        length = int(entries.get("length", 0)) or min(size, available - offset)
        is_inside = min(offset, length) >= 0 and offset + length <= available
        if not is_inside or length > size or (is_exact and length < size):
            raise Refused(
                f"{what}, which has {available:,} bytes. That does not fit {size:,} bytes "
                f"from {offset:,} on, given as {length:,}"
            )
        return np.fromfile(file, np.uint8, length, offset=offset)
