"""A model's score for one example, as a function of its input or of one layer's output."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kusari.autograd import Variable, as_array, grad
from kusari.backend import get_array_module, get_device_from_array, is_array
from kusari.configuration import using_config
from kusari.inspection.layers import find_call, layers_of, not_called
from kusari.links.state import Snapshots
from kusari.links.watching import Layer, seeking, watch
from kusari.utils.array import Array


class Probe:
    """Runs a model in test mode, at most `batch_size` rows at a time.

    Attributes:
        values: The input, or the layer's output, of each example.
        scores: The score of each example.
    """

    def __init__(self, model: Any, x: Any, target: Any, layer: str | None, batch_size: int) -> None:
        self.inputs = [as_array(part) for part in (x if isinstance(x, tuple) else (x,))]
        if not all(is_array(part) and part.ndim and len(part) for part in self.inputs):
            raise ValueError("x must be an array of one or more examples, or a tuple of such.")
        if len(sizes := {len(part) for part in self.inputs}) > 1:
            raise ValueError(f"The arrays in x hold different numbers of examples: {sizes}.")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        self.model, self.batch_size, self._layer_name = model, batch_size, layer
        self._call = None if layer is None else find_call(layers_of(model), layer)
        self.xp = get_array_module(*self.inputs)
        self.device = get_device_from_array(*self.inputs)
        self._examples = np.arange(len(self.inputs[0]))
        self._score = target if callable(target) else None
        self._classes = None if target is None or callable(target) else self._checked(target)
        values, scores, winners = [], [], []
        for rows in self.batches(self._examples):
            value, out = self._run(self._inputs_of(rows), None, backprop=False)
            values.append(value.array)
            if target is None:
                winners.append(self._logits(out).array.argmax(axis=1))
            scores.append(self._scores_of(out, rows, winners[-1] if winners else None).array)
        self.values, self.scores = self.xp.concatenate(values), self.xp.concatenate(scores)
        if winners:
            self._classes = self.xp.concatenate(winners)

    def _checked(self, target: Any) -> Array:
        classes = self.xp.asarray(as_array(target))
        if classes.dtype.kind not in "iu" or classes.shape not in ((), self._examples.shape):
            raise ValueError(
                f"target must be one class number, one for each of {len(self._examples)} examples, "
                f"or a function. It is {classes.dtype} of shape {classes.shape}."
            )
        return self.xp.broadcast_to(classes, self._examples.shape)

    def batches(self, items: Any) -> Iterator[Any]:
        """Cut a sequence into batches."""
        return (items[i : i + self.batch_size] for i in range(0, len(items), self.batch_size))

    def _inputs_of(self, rows: Any) -> list[Array]:
        return [part[rows] for part in self.inputs]

    def _run(self, inputs: list[Array], value: Any, backprop: bool) -> tuple[Variable, Any]:
        """Return the Variable that is probed, holding `value` if given, and the model's output."""
        probed: list[Variable] = []
        n_calls = 0

        def substitute(original: Any) -> Variable:
            array = as_array(original)
            if not is_array(array) or array.shape[:1] != (len(inputs[0]),):
                raise TypeError(
                    f"Layer {self._layer_name!r} must give one array with a row for each example, "
                    f"but gave {getattr(array, 'shape', type(array).__name__)}."
                )
            if array.dtype.kind != "f":
                raise TypeError(
                    f"Saliency needs floats, not {array.dtype}. Convert x; or for token numbers, "
                    "pass the path of the embedding as layer=."
                )
            probed.append(Variable(array if value is None else value.astype(array.dtype)))
            return probed[0]

        def around(layer: Layer, run: Callable[[], Any]) -> Any:
            nonlocal n_calls
            if self._call is None or layer.key != self._call[0].key:
                return run()
            n_calls += 1
            return substitute(run()) if n_calls == self._call[1] else run()

        first = inputs[0] if self._call else substitute(inputs[0])
        with (
            using_config("train", False),
            using_config("enable_backprop", backprop),
            Snapshots(self.model),
        ):
            out = watch(
                seeking(around, self._call[:1] if self._call else ()),
                self.model,
                first,
                *inputs[1:],
            )
        if not probed:
            raise not_called(str(self._layer_name), n_calls)
        return probed[0], out

    def _logits(self, out: Any) -> Variable:
        if not isinstance(out, Variable) or out.ndim not in (1, 2):
            raise TypeError(
                f"The model gave {getattr(out, 'shape', type(out).__name__)}, not a Variable of "
                "shape (examples, classes). Pass as target a function from that to the scores."
            )
        return out if out.ndim == 2 else out.reshape(-1, 1)

    def _scores_of(self, out: Any, rows: Any, classes: Array | None = None) -> Variable:
        if self._score is not None:
            scores = self._score(out)
            if not isinstance(scores, Variable) or scores.size != len(rows):
                raise ValueError(
                    f"The target function must return a Variable with one score for each of "
                    f"{len(rows)} rows, not {getattr(scores, 'shape', type(scores).__name__)}."
                )
            return scores.reshape(-1)
        logits = self._logits(out)
        classes = self._classes[rows] if classes is None else classes  # type: ignore[index]
        if (wrong := classes[(classes < 0) | (classes >= logits.shape[1])]).size:
            raise ValueError(f"target is {wrong[0]}, but there are {logits.shape[1]} classes.")
        return logits[self.xp.arange(len(rows)), classes]

    def values_for(self, x: Array) -> Array:
        """Return what `values` would be if the first input were `x`."""
        batches = ([x[rows], *self._inputs_of(rows)[1:]] for rows in self.batches(self._examples))
        return self.xp.concatenate([self._run(xs, None, False)[0].array for xs in batches])

    def scores_at(self, rows: Any, values: Array) -> Array:
        """Return the scores of the examples `rows`, with `values` in place of their own."""
        return self._scores_of(self._run(self._inputs_of(rows), values, False)[1], rows).array

    def gradients_at(self, rows: Any, values: Array) -> Array:
        """Return the gradient of `scores_at` with respect to `values`."""
        probed, out = self._run(self._inputs_of(rows), values, backprop=True)
        with using_config("enable_backprop", True):
            (slope,) = grad([self._scores_of(out, rows)], [probed])
        if slope is None:
            raise RuntimeError(
                f"No gradient leads from the score back to {self._layer_name or 'the input'}. "
                "The model may use .array or no_backprop_mode on the way; occlusion needs none."
            )
        return slope.array

    def gradients(self) -> Array:
        """Return the gradient at each example."""
        batches = self.batches(self._examples)
        return self.xp.concatenate([self.gradients_at(rows, self.values[rows]) for rows in batches])

    def trials(self, count: int) -> Iterator[tuple[Any, Any]]:
        """Yield batches of (example, trial number) that try each example `count` times."""
        for batch in self.batches(range(len(self._examples) * count)):
            yield np.divmod(np.array(batch), count)
