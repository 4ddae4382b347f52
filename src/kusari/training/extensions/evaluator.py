"""Measures a model on held-out data."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kusari import reporter
from kusari.backend import get_device
from kusari.configuration import no_backprop_mode, using_config
from kusari.dataset.convert import _call_converter, concat_examples
from kusari.training.extension import PRIORITY_WRITER, Extension
from kusari.training.extensions.progress import _IteratorProgressBar
from kusari.training.storing import serialize_part
from kusari.training.updaters.standard import by_name, call_with_batch

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


class Evaluator(Extension):
    """Runs a model in test mode over an iterator, and reports the means of what it reports.

    Args:
        iterator: An iterator with ``repeat=False``, or a dict of them.
        target: A link, or a dict of them. Their values appear as ``validation/main/loss``.
        converter: Makes arrays of a batch: ``converter(batch, device)``.
        device: Where to move the batches.
        eval_hook: Called with this evaluator before each pass.
        eval_func: Takes the arrays; by default the "main" target.
        progress_bar: Show the progress of each pass.
        weight_by_batch_size: Weight each batch by its length. By default all count the same, so the
            examples of a short last batch count for more than the others.

    >>> model = L.Classifier(L.Linear(2, 2, initialW=np.eye(2)))
    >>> pairs = kusari.datasets.TupleDataset(np.eye(2, dtype=np.float32), np.array([0, 0]))
    >>> held_out = kusari.iterators.SerialIterator(pairs, 2, repeat=False)
    >>> float(Evaluator(held_out, model)()["main/accuracy"])
    0.5
    """

    trigger = (1, "epoch")
    default_name = "validation"
    priority = PRIORITY_WRITER

    # Subclasses that never call __init__ are common.
    device: Any = None
    eval_hook: Any = None
    eval_func: Any = None
    _progress_bar = False
    _weight_by_batch_size = False
    _iterators: Any = {}
    _targets: Any = {}

    def __init__(
        self,
        iterator: Any,
        target: Any,
        converter: Callable[..., Any] = concat_examples,
        device: Any = None,
        eval_hook: Callable[[Evaluator], Any] | None = None,
        eval_func: Callable[..., Any] | None = None,
        *,
        progress_bar: bool = False,
        weight_by_batch_size: bool = False,
    ) -> None:
        self._iterators, self._targets = by_name(iterator), by_name(target)
        self.converter, self.eval_hook, self.eval_func = converter, eval_hook, eval_func
        self.device = None if device is None else get_device(device)
        self._progress_bar, self._weight_by_batch_size = progress_bar, weight_by_batch_size
        for name, each in self._iterators.items():
            if getattr(each, "repeat", False) is True:
                message = f"The Evaluator's iterator {name!r} never ends. Give it repeat=False."
                warnings.warn(message, stacklevel=2)

    def get_iterator(self, name: str) -> Any:
        """Return the iterator of that name. A lone one is "main"."""
        return self._iterators[name]

    def get_all_iterators(self) -> dict[str, Any]:
        return dict(self._iterators)

    def get_target(self, name: str) -> Any:
        """Return the link of that name. A lone one is "main"."""
        return self._targets[name]

    def get_all_targets(self) -> dict[str, Any]:
        return dict(self._targets)

    def __call__(self, trainer: Trainer | None = None) -> Any:
        """Evaluate, then report the means and return them. It works without a Trainer too."""
        own = reporter.Reporter()
        prefix = "" if self.name is None else f"{self.name}/"
        for name, target in self._targets.items():
            own.add_observer(prefix + name, target)
            own.add_observers(prefix + name, target.namedlinks(skipself=True))
        with own, using_config("train", False):
            result = self.evaluate()
        reporter.report(result)
        return result

    def evaluate(self) -> Any:
        """Make one pass and return the means. Override it to evaluate in another way."""
        iterator = self._iterators["main"]
        function = self._targets["main"] if self.eval_func is None else self.eval_func
        if self.eval_hook is not None:
            self.eval_hook(self)
        if hasattr(iterator, "reset"):
            iterator.reset()
        else:
            iterator = copy.copy(iterator)
        summary = reporter.DictSummary()
        bar = _IteratorProgressBar(iterator) if self._progress_bar else None
        with contextlib.closing(bar) if bar else contextlib.nullcontext():
            for batch in iterator:
                observation: dict[str, Any] = {}
                with reporter.report_scope(observation):
                    arrays = _call_converter(self.converter, batch, self.device)
                    with no_backprop_mode():
                        call_with_batch(function, arrays)
                if self._weight_by_batch_size:  # a reported (value, weight) pair keeps its weight
                    observation = {
                        key: value if isinstance(value, tuple) else (value, len(batch))
                        for key, value in observation.items()
                    }
                summary.add(observation)
                if bar:
                    bar.update()
        return summary.compute_mean()

    def finalize(self) -> None:
        for iterator in self._iterators.values():
            if hasattr(iterator, "finalize"):
                iterator.finalize()

    def serialize(self, serializer: Any) -> None:
        # Each pass starts afresh; only a sampler's own random stream carries over.
        for name, iterator in self._iterators.items():
            sampler = getattr(iterator, "order_sampler", None)
            with contextlib.suppress(KeyError):  # Chainer saved none
                serialize_part(serializer, f"order_sampler:{name}", sampler)
