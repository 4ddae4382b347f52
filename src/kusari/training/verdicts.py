"""A trigger decides once in an iteration, however many extensions share it.

Asking moves a trigger on, so a second question would get another answer. While its loop runs,
a Trainer keeps the answers of the iteration in ``_verdicts``.
"""

from __future__ import annotations

from typing import Any

from kusari.training.storing import is_loading, lacks, serialize_json


def _verdicts_of(trainer: Any) -> dict[Any, Any] | None:
    verdicts = getattr(trainer, "_verdicts", None)
    return verdicts if isinstance(verdicts, dict) else None


def fires(trigger: Any, trainer: Any) -> bool:
    """Ask any trigger. One that declined is asked again if more has been reported since."""
    if (verdicts := _verdicts_of(trainer)) is None:
        return bool(trigger(trainer))
    # Each reading of a method makes a new object.
    key = id(getattr(trigger, "__self__", None)), id(getattr(trigger, "__func__", trigger))
    verdict, reported, _ = verdicts.get(key, (False, None, None))
    if not verdict and reported != len(trainer.observation):
        verdict = bool(trigger(trainer))
        verdicts[key] = verdict, len(trainer.observation), trigger  # which keeps its id taken
    return verdict


class Trigger:
    """Base of the built-in triggers, which repeat their answer to whoever calls them."""

    # Iteration, terms and verdict. A snapshot may fall between two extensions that share it.
    _answer: list[Any] | None = None
    _answer_was_loaded = False

    def _decide(self, trainer: Any) -> bool:
        raise NotImplementedError

    def _terms(self) -> str:
        """Describe the settings, which a resuming script may have changed."""
        return ""

    def _has_ended(self, trainer: Any) -> bool:
        """Tell whether, as the stop trigger, it fired at or before the state that was loaded."""
        return False

    def __call__(self, trainer: Any) -> bool:
        if (verdicts := _verdicts_of(trainer)) is None:
            return self._decide(trainer)
        if id(self) not in verdicts:
            question, answer = [int(trainer.updater.iteration), self._terms()], self._answer
            if not (self._answer_was_loaded and answer and answer[:2] == question):
                answer = [*question, bool(self._decide(trainer))]
            self._answer, self._answer_was_loaded = answer, False
            verdicts[id(self)] = answer[2], self
        return bool(verdicts[id(self)][0])

    def serialize(self, serializer: Any) -> None:
        absent = lacks(serializer, "answer")
        self._answer = None if absent else serialize_json(serializer, "answer", self._answer)
        self._answer_was_loaded |= is_loading(serializer)


def has_ended(trigger: Any, trainer: Any) -> bool:
    """Tell whether a stop trigger lies behind a loaded run. Users' own decide for themselves."""
    return type(trigger).__call__ is Trigger.__call__ and bool(trigger._has_ended(trainer))
