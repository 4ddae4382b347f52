"""What this installation consists of, for bug reports."""

from __future__ import annotations

import importlib.util
import platform
import sys
from typing import TextIO

import numpy as np

import kusari
from kusari.kernels import native
from kusari.kernels.dispatch import gpu_path_is_on

__all__ = ["print_runtime_info"]

EXTRAS = {
    "caffe": ("google.protobuf",),
    "compat": ("filelock", "setuptools", "six"),
    "demo": ("matplotlib", "onnx", "onnxruntime", "sklearn"),
    "hdf5": ("h5py",),
    "image": ("PIL",),
    "mpi": ("mpi4py",),
    "nnp": ("h5py", "google.protobuf"),
    "onnx": ("onnx", "onnxruntime"),
    "plot": ("matplotlib",),
    "pretrained": ("huggingface_hub", "PIL", "safetensors", "scipy"),
    "safetensors": ("safetensors",),
    "scipy": ("scipy",),
    "tensorboard": ("tensorboard",),
}
"""The modules that each extra brings."""


def _kernels() -> str:
    if native.module is not None:
        return f"native, {native.instruction_set} (of {', '.join(native.instruction_sets())})"
    try:
        native.instruction_sets()
    except ImportError as error:
        return f"NumPy only; the native ones did not load ({error})"
    return "NumPy only, since KUSARI_ISA is none"


def _fast_path(path: str, gpu: int) -> str:
    from kusari.kernels.gpu import verdicts

    if path == "cudnn" and not _is_installed("cudnn"):
        return "not installed (the extras are cudnn12 and cudnn13)"
    return verdicts.summary(path, gpu) if gpu_path_is_on(path) else "switched off"


def _gpus() -> dict[str, str]:
    if not _is_installed("cupy"):
        return {"CuPy": "not installed (the extras are cuda12 and cuda13)"}
    try:
        cupy = importlib.import_module("cupy")
        facts = {"CuPy": cupy.__version__}
        for index in range(cupy.cuda.runtime.getDeviceCount()):
            gpu = cupy.cuda.runtime.getDeviceProperties(index)
            facts[f"@cupy:{index}"] = f"{gpu['name'].decode()}, {gpu['totalGlobalMem'] >> 30} GiB"
            for path in "fused", "cudnn":
                facts[f"  {path} on {index}"] = _fast_path(path, index)
    except Exception as error:  # a report must survive a broken driver, however it fails
        return {"CuPy": f"installed, but not usable ({error})"}
    return facts


def _is_installed(module: str) -> bool:
    try:
        return module in sys.modules or importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # its parent package is missing
        return False


def _extras() -> dict[str, str]:
    present = [name for name in EXTRAS if all(map(_is_installed, EXTRAS[name]))]
    missing = [name for name in EXTRAS if name not in present]
    return {"Extras": ", ".join(present) or "none", "Missing extras": ", ".join(missing) or "none"}


def print_runtime_info(out: TextIO | None = None) -> None:
    """Print the versions, the kernels and threads in use, the devices and the extras."""
    facts = {
        "Kusari": kusari.__version__,
        "Python": f"{platform.python_version()} ({sys.executable})",
        "Platform": platform.platform(),
        "NumPy": np.__version__,
        "Kernels": _kernels(),
        "Threads": native.get_num_threads(),
        "@numpy": f"CPU, {platform.machine()}",
        **_gpus(),
        **_extras(),
    }
    for name, value in facts.items():
        print(f"{name + ':':16}{value}", file=out or sys.stdout)
