"""Small aids for tests."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import sys
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import kusari
from kusari.utils import tempdir
from kusari.utils.extras import require


def run_module(name: str, file: str) -> None:
    """Run a test file under pytest if it is the program: ``run_module(__name__, __file__)``."""
    if name == "__main__":
        sys.exit(require("pytest", "test", "run_module").main([file, "-vvs", "-x"]))


def _installed(requirements: Iterable[str]) -> bool:
    from importlib import metadata

    parser = require("packaging.requirements", "test", "Reading a requirement")
    try:
        return all(
            wanted.specifier.contains(metadata.version(wanted.name), prereleases=True)
            for wanted in map(parser.Requirement, requirements)
        )
    except metadata.PackageNotFoundError:
        return False


def with_requires(*requirements: str) -> Callable[[Any], Any]:
    """Skip a test unless all the requirements, such as ``"numpy>=2.1"``, are installed."""
    return unittest.skipUnless(_installed(requirements), f"requires {', '.join(requirements)}")


def without_requires(*requirements: str) -> Callable[[Any], Any]:
    """Skip a test if all the requirements are installed."""
    return unittest.skipIf(_installed(requirements), f"requires no {', '.join(requirements)}")


@contextlib.contextmanager
def assert_warns(expected: type[Warning]) -> Iterator[None]:
    """Raise AssertionError unless the block gives a warning of this class."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if not any(issubclass(warning.category, expected) for warning in caught):
        raise AssertionError(f"There was no {expected.__name__}.")


def patch(target: str, *args: Any, **kwargs: Any) -> Any:
    """Like ``mock.patch``, but by default the mock calls what it replaces."""
    from unittest import mock

    return mock.patch(target, *args, **{"wraps": pkgutil.resolve_name(target), **kwargs})


def generate_matrix(shape: tuple[int, ...], dtype: Any = float, *, singular_values: Any) -> Any:
    """Draw a matrix, or a stack of them, with the given singular values."""
    if len(shape) < 2 or np.dtype(dtype).kind not in "fc" or np.any(np.less(singular_values, 0)):
        raise ValueError(
            f"A matrix needs two axes, a float dtype and no negative singular value, but got "
            f"{shape}, {np.dtype(dtype)} and {singular_values}."
        )
    noise: Any = np.random.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        noise = noise + 1j * np.random.standard_normal(shape)
    u, s, vh = np.linalg.svd(noise, full_matrices=False)
    return (u * np.broadcast_to(singular_values, s.shape)[..., None, :] @ vh).astype(dtype)


def save_and_load(src: Any, dst: Any, filename: str, saver: Any, loader: Any) -> None:
    """Save `src` to a temporary file, and load that into `dst`."""
    with tempdir() as folder:
        saver(os.path.join(folder, filename), src)
        loader(os.path.join(folder, filename), dst)


def save_and_load_npz(src: Any, dst: Any) -> None:
    """Save `src` to a temporary npz file, and load that into `dst`."""
    save_and_load(src, dst, "tmp.npz", kusari.serializers.save_npz, kusari.serializers.load_npz)


def save_and_load_hdf5(src: Any, dst: Any) -> None:
    """Save `src` to a temporary HDF5 file, and load that into `dst`."""
    save_and_load(src, dst, "tmp.h5", kusari.serializers.save_hdf5, kusari.serializers.load_hdf5)


def get_trainer_with_mock_updater(
    stop_trigger: Any = (10, "iteration"), iter_per_epoch: int = 10, extensions: Any = None
) -> Any:
    """Return a Trainer whose updater only counts iterations and epochs, to test extensions on."""
    from unittest import mock

    updater = mock.Mock(
        iteration=0, epoch=0, epoch_detail=0, previous_epoch_detail=None, is_new_epoch=True
    )
    updater.get_all_optimizers.return_value = {}

    def update() -> None:
        updater.update_core()
        updater.previous_epoch_detail = updater.iteration / iter_per_epoch
        updater.iteration += 1
        updater.epoch, position = divmod(updater.iteration, iter_per_epoch)
        updater.epoch_detail = updater.iteration / iter_per_epoch
        updater.is_new_epoch = position == 0

    updater.update = update
    return kusari.training.Trainer(updater, stop_trigger, extensions=extensions)
