"""Recognizes what ``torch.save`` writes, which is a pickle, and so is never opened."""

from __future__ import annotations

import os
import zipfile

from kusari.utils.files import PathLike

_OLD_START = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # PyTorch's magic number, pickled


def refuse_torch_file(path: PathLike) -> None:
    """Raise a ValueError that says what to do, if ``torch.save`` wrote the file."""
    with open(path, "rb") as file:
        head = file.read(len(_OLD_START))
        try:
            names = zipfile.ZipFile(file).namelist() if head.startswith(b"PK") else []
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            return  # the caller's own reader reports that
    if head == _OLD_START or any(name.endswith("/data.pkl") for name in names):
        raise ValueError(
            f"{os.fsdecode(path)} was written by torch.save. It is a pickle, which only PyTorch "
            "can read. There, save model.state_dict() with safetensors.torch.save_file, for "
            "kusari.serializers.load_pytorch; or the whole model with torch.onnx.export, for "
            "kusari.onnx.load."
        )
