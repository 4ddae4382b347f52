"""What a Trainer runs between updates."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from kusari.utils import argument

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer

__all__ = ["PRIORITY_EDITOR", "PRIORITY_READER", "PRIORITY_WRITER", "Extension", "make_extension"]

# Higher ones run first: those that add to the observation, that change it, and that read it.
PRIORITY_WRITER = 300
PRIORITY_EDITOR = 200
PRIORITY_READER = 100


class Extension:
    """Base of extensions. Any callable that takes the Trainer serves as one too.

    Attributes:
        trigger: When it runs, unless `Trainer.extend` is told otherwise.
        priority: Within an iteration, higher ones run first.
        name: Set by `Trainer.extend`.
    """

    trigger: Any = (1, "iteration")
    priority = PRIORITY_READER
    name: str | None = None

    @property
    def default_name(self) -> str:
        return type(self).__name__

    def __call__(self, trainer: Trainer) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")

    def initialize(self, trainer: Trainer) -> None:
        """Called at the start of `Trainer.run`, in a resumed run too."""

    def on_error(self, trainer: Trainer, exc: Exception, tb: TracebackType | None) -> None:
        """Called if the loop raises, before `finalize`."""

    def finalize(self) -> None:
        """Called when the loop ends, for whatever reason."""

    def serialize(self, serializer: Any) -> None:
        """Save or load the state that a snapshot should hold."""


def refuse_unknown(kwargs: dict[str, Any]) -> None:
    argument.parse_kwargs(
        kwargs,
        invoke_before_training="invoke_before_training is gone. Give the extension an "
        "initializer, or pass call_before_training=True to Trainer.extend.",
    )


def make_extension(
    trigger: Any = None,
    default_name: str | None = None,
    priority: int | None = None,
    finalizer: Callable[[], Any] | None = None,
    initializer: Callable[[Trainer], Any] | None = None,
    on_error: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> Callable[[Any], Any]:
    """Return a decorator that gives a function the attributes of an `Extension`.

    >>> @make_extension(trigger=(1, "epoch"))
    ... def announce(trainer):
    ...     print(trainer.updater.epoch)
    >>> announce.default_name, announce.priority
    ('announce', 100)
    """
    refuse_unknown(kwargs)

    def decorate(function: Any) -> Any:
        function.trigger = Extension.trigger if trigger is None else trigger
        function.default_name = default_name or function.__name__
        function.priority = Extension.priority if priority is None else priority
        function.finalize, function.initialize, function.on_error = finalizer, initializer, on_error
        return function

    return decorate
