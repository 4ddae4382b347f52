"""Evaluation in which each rank takes a share of the data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from kusari.backend import get_device
from kusari.configuration import no_backprop_mode, using_config
from kusari.dataset.convert import _call_converter, concat_examples
from kusari.distributed.communicators import Communicator
from kusari.distributed.extensions.means import mean_over_ranks
from kusari.distributed.shared_docs import RANKS
from kusari.training import PRIORITY_WRITER, Extension, Trainer
from kusari.training.updaters.standard import by_name, call_with_batch
from kusari.utils.docstrings import shares


@shares(RANKS)
def create_multi_node_evaluator(actual_evaluator: Any, communicator: Communicator) -> Any:
    """Make an `Evaluator` report, on every rank, the mean of the ranks' results; return it.

    Ranks count equally, or by the sizes of their data sets with ``weight_by_batch_size=True``.

    Args:
        actual_evaluator: An `Evaluator` over this rank's share of the data.

    Returns:
        That evaluator, changed in place.
    """
    evaluate_share = actual_evaluator.evaluate

    def evaluate(*args: Any, **kwargs: Any) -> dict[str, Any]:
        weight = 1
        if getattr(actual_evaluator, "_weight_by_batch_size", False):
            weight = len(getattr(actual_evaluator.get_iterator("main"), "dataset", [None]))
        results = evaluate_share(*args, **kwargs)
        return mean_over_ranks(communicator, "the evaluator", results, weight)

    actual_evaluator.evaluate = evaluate
    return actual_evaluator


@shares(RANKS)
class GenericMultiNodeEvaluator(Extension):
    """For a measure that is no mean: write `aggregate`, and perhaps `calc_local`.

    Args:
        iterator: This rank's share, with ``repeat=False``. Shares may differ in length.
        target: The link to evaluate.
        device: Where to move the batches.
        converter: Makes arrays of a batch: ``converter(batch, device)``.
        root: The rank that aggregates.
        progress_hook: Called on the root with each of its batches.
    """

    trigger = (1, "epoch")
    default_name = "validation"
    priority = PRIORITY_WRITER

    def __init__(
        self,
        comm: Communicator,
        iterator: Any,
        target: Any,
        device: Any = None,
        converter: Callable[..., Any] = concat_examples,
        root: int = 0,
        *,
        progress_hook: Callable[[Any], Any] | None = None,
    ) -> None:
        self.comm, self.iterator, self._targets = comm, iterator, by_name(target)
        self.device = None if device is None else get_device(device)
        self.converter, self.root = converter, comm._member(root, "root")
        self._progress_hook = progress_hook

    def calc_local(self, *args: Any, **kwargs: Any) -> Any:
        """Return something that can be pickled for one batch; by default the target's output."""
        return self._targets["main"](*args, **kwargs)

    def aggregate(self, results: Iterator[Any]) -> Any:
        """On the root, combine all ranks' results, which arrive as they are computed."""
        raise NotImplementedError(f"{type(self).__name__} must define aggregate.")

    def _compute(self, batch: Any) -> Any:
        if self._progress_hook is not None and self.comm.rank == self.root:
            self._progress_hook(batch)
        arrays = _call_converter(self.converter, batch, self.device)
        with no_backprop_mode(), using_config("train", False):
            return call_with_batch(self.calc_local, arrays)

    def _results(self) -> Iterator[Any]:
        channel, label = self.comm._channel, "the evaluator"
        if hasattr(self.iterator, "reset"):
            self.iterator.reset()
        batches = iter(self.iterator)
        while True:
            batch = next(batches, None)
            if not channel.pool(label, [batch is not None])[0]:
                return
            mine = [] if batch is None else [self._compute(batch)]
            for theirs in channel.gather(label, mine, self.root) or ():
                yield from theirs

    def __call__(self, trainer: Trainer | None = None) -> Any:
        """Return the result of `aggregate` on the root, and None on the others."""
        results = self._results()
        value = self.aggregate(results) if self.comm.rank == self.root else None
        for _ in results:  # all ranks go through all rounds, even if `aggregate` stops early
            pass
        return value

    def finalize(self) -> None:
        if hasattr(self.iterator, "finalize"):
            self.iterator.finalize()
