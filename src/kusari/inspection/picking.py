"""The outputs of chosen layers of any model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from kusari.autograd import as_variable
from kusari.backend import is_array
from kusari.inspection.layers import find_call, layers_of, not_called
from kusari.links.link import Link
from kusari.links.watching import Layer, seeking, watch


class _Done(BaseException):
    """Ends the forward pass. It is no Exception, so that a model's own handlers let it through."""


class Picker:
    """Called like the model, it returns the outputs of the picked layers."""

    def __init__(self, model: Link, names: str | Iterable[str]) -> None:
        self.model = model
        self._is_single = isinstance(names, str)
        self.names = (names,) if isinstance(names, str) else tuple(names)
        if not self.names:
            raise ValueError("Name at least one layer to pick.")
        self._find()

    def _find(self) -> list[Any]:
        layers = layers_of(self.model)  # anew for each call, since the model may have been edited
        return [find_call(layers, name) for name in self.names]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        calls = self._find()
        wanted = [(layer.key, number) for layer, number in calls]
        counts: Counter[Hashable] = Counter()
        outputs: dict[Any, Any] = {}
        done = _Done()

        def around(layer: Layer, run: Callable[[], Any]) -> Any:
            counts[layer.key] += 1
            call = layer.key, counts[layer.key]
            out = run()
            if call in wanted:
                outputs[call] = as_variable(out) if is_array(out) else out
                if len(outputs) == len(set(wanted)):
                    raise done
            return out

        try:
            watch(seeking(around, (layer for layer, _ in calls)), self.model, *args, **kwargs)
        except _Done as signal:
            if signal is not done:  # that of a picker further out
                raise
            done.__traceback__ = None  # its frames would hold the whole graph in a cycle
        for name, call in zip(self.names, wanted, strict=True):
            if call not in outputs:
                raise not_called(name, counts[call[0]])
        results = tuple(outputs[call] for call in wanted)
        return results[0] if self._is_single else results


def pick(model: Link, names: str | Iterable[str]) -> Picker:
    """Return a callable that runs `model` only as far as the named layers, and gives their outputs.

    Args:
        model: Any link. It is not changed, and gradients reach its parameters as usual.
        names: A path such as ``"res4/a/conv1"``, for one Variable; or paths, for a tuple. A layer
            that is called several times gives its first call; ``"cell#3"`` is the third.

    Returns:
        A callable that takes the model's arguments.

    >>> model = kusari.Sequential(L.Linear(3, 4), F.relu, L.Linear(4, 2))
    >>> pick(model, "0")(np.ones((5, 3), np.float32)).shape
    (5, 4)
    """
    return Picker(model, names)
