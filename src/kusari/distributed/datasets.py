"""Gives each rank its share of a data set."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.datasets import SubDataset
from kusari.distributed.channel import LARGEST_MESSAGE
from kusari.distributed.communicators import Communicator
from kusari.distributed.shared_docs import RANKS
from kusari.utils.docstrings import shares

__all__ = ["DataSizeError", "create_empty_dataset", "scatter_dataset", "scatter_index"]


class DataSizeError(RuntimeError):
    """Never raised, since a data set of any size is sent in parts; programs still catch it."""


def _share(total: int, rank: int, size: int, force_equal_length: bool) -> tuple[int, int]:
    if force_equal_length:
        start = total * rank // size
        return start, start - (-total // size)
    length, longer = divmod(total, size)
    start = rank * length + min(rank, longer)
    return start, start + length + (rank < longer)


@shares(RANKS)
def scatter_index(
    n_total_samples: int, comm: Communicator, root: int = 0, *, force_equal_length: bool = True
) -> tuple[int, int]:
    """Return the start and the end of this rank's share of the root's `n_total_samples`.

    Args:
        n_total_samples: The number of examples. Only the root's counts.
        force_equal_length: Let the shares overlap a little, so that all are equally long.

    Returns:
        The first index of the share, and the one after its last.
    """
    total = comm.bcast_obj(n_total_samples, root=root)
    if not isinstance(total, int | np.integer) or total < 0:
        raise ValueError(f"The root's n_total_samples must be a count, but is {total!r}.")
    return _share(int(total), comm.rank, comm.size, force_equal_length)


@shares(RANKS)
def scatter_dataset(
    dataset: Any,
    comm: Communicator,
    root: int = 0,
    shuffle: bool = False,
    seed: int | None = None,
    max_buf_len: int = LARGEST_MESSAGE,
    *,
    force_equal_length: bool = True,
) -> SubDataset:
    """Return this rank's share of the root's `dataset`, which is pickled and sent whole.

    Args:
        dataset: Ignored on the other ranks.
        shuffle: Shuffle once before sharing out, with `seed` if there is one.
        seed: For that shuffle.
        max_buf_len: The largest message, in bytes.
        force_equal_length: Repeat a few examples, so that all ranks' epochs are equally long.

    Returns:
        A data set with this rank's examples.
    """
    order = None
    if comm.rank != root:
        dataset = None
    elif shuffle and dataset is not None:
        order = np.random.RandomState(seed).permutation(len(dataset))
    dataset, order = comm.bcast_obj((dataset, order), max_buf_len, root)
    if dataset is None:
        raise ValueError(f"The data set is None on rank {root}, which is the root. Load it there.")
    start, end = _share(len(dataset), comm.rank, comm.size, force_equal_length)
    return SubDataset(dataset, start, end, order)


def create_empty_dataset(dataset: Any) -> list[tuple[()]]:
    """Return as many empty examples as `dataset` has, for a rank that gets its input by `recv`."""
    return [()] * len(dataset)
