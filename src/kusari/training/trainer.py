"""The training loop."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kusari.configuration import config, using_config
from kusari.optimizers import resuming
from kusari.reporter import Reporter
from kusari.training.checkpoint import Checkpoint
from kusari.training.extension import Extension, refuse_unknown
from kusari.training.signals import HeldSignals
from kusari.training.storing import is_loading, lacks, serialize_json, serialize_part
from kusari.training.triggers import get_trigger
from kusari.training.verdicts import fires, has_ended


@dataclass
class _ExtensionEntry:
    extension: Any
    priority: float
    trigger: Any
    call_before_training: bool


class Trainer:
    """Repeats an updater's step, and runs extensions after it when their triggers fire.

    Args:
        updater: Makes one update of the model, as `StandardUpdater` does.
        stop_trigger: When to stop, such as ``(20, "epoch")``. None means never.
        out: The folder in which extensions write.
        extensions: Each is passed to `extend`.

    Attributes:
        observation: What has been reported in the current iteration.
    """

    _start_at: float | None = None
    _snapshot_elapsed_time = 0.0
    _final_elapsed_time: float | None = None
    _done = False
    _reached_end = False  # the stop trigger has fired, so finalizers follow no failure
    _remaining: deque[str] | None = None  # extensions yet to have their turn in this iteration
    _checkpoint: Checkpoint | None = None  # loaded, and applied when the loop starts
    _verdicts: dict[Any, Any] | None = None  # see kusari.training.verdicts
    _was_loaded = False

    def __init__(
        self,
        updater: Any,
        stop_trigger: Any = None,
        out: Any = "result",
        extensions: Iterable[Any] | None = None,
    ) -> None:
        self.updater, self.stop_trigger, self.out = updater, get_trigger(stop_trigger), out
        self.observation: dict[str, Any] = {}
        self.reporter = Reporter()
        for name, optimizer in updater.get_all_optimizers().items():
            self.reporter.add_observer(name, optimizer.target)
            self.reporter.add_observers(name, optimizer.target.namedlinks(skipself=True))
        self._extensions: dict[str, _ExtensionEntry] = {}
        updater.connect_trainer(self)
        for extension in extensions or ():
            self.extend(extension)

    @property
    def is_before_training(self) -> bool:
        """Whether no update has been made yet."""
        return bool(self.updater.iteration == 0)

    @property
    def _is_starting(self) -> bool:
        """Whether the extensions are being initialized."""
        return self._start_at is not None and self._remaining is None and not self._done

    @property
    def elapsed_time(self) -> float:
        """The seconds spent in training, those before a resumed snapshot included."""
        if self._final_elapsed_time is not None:
            return self._final_elapsed_time
        if self._start_at is None:
            raise RuntimeError("Training has not started, so there is no elapsed time.")
        return time.perf_counter() - self._start_at + self._snapshot_elapsed_time

    def extend(
        self,
        extension: Any,
        name: str | None = None,
        trigger: Any = None,
        priority: float | None = None,
        *,
        call_before_training: bool = False,
        **kwargs: Any,
    ) -> None:
        """Add an `Extension`, or any callable that takes the Trainer.

        `name`, `trigger` and `priority` default to the extension's own. A name that is taken gets
        ``_1``, ``_2`` and so on. With `call_before_training`, it also runs before the first update.
        """
        refuse_unknown(kwargs)
        if not callable(extension):
            raise TypeError(f"An extension must be callable, but this is {extension!r}.")
        for attribute in "name", "default_name", "__name__":
            name = getattr(extension, attribute, None) if name is None else name
        if name is None:
            raise TypeError(f"This {type(extension).__name__} has no name. Pass name= to extend.")
        if name == "training":
            raise ValueError("The name 'training' is reserved. Give the extension another.")
        if trigger is None:
            trigger = getattr(extension, "trigger", Extension.trigger)
        if priority is None:
            priority = getattr(extension, "priority", Extension.priority)
        entry = _ExtensionEntry(extension, priority, get_trigger(trigger), call_before_training)
        unique, count = name, 0
        while unique in self._extensions:
            count += 1
            unique = f"{name}_{count}"
        with contextlib.suppress(AttributeError):  # a bound method takes no attributes
            extension.name = unique
        self._extensions[unique] = entry

    def get_extension(self, name: str) -> Any:
        """Return the extension of that name."""
        if name not in self._extensions:
            raise ValueError(f"There is no extension {name!r}, only {list(self._extensions)}.")
        return self._extensions[name].extension

    def run(self, show_loop_exception_msg: bool = True) -> None:
        """Train until the stop trigger fires. A Trainer runs once.

        With `show_loop_exception_msg`, an error is printed at once, since finalizers may be slow.
        """
        if self._done:
            raise RuntimeError("A Trainer runs only once. Make a new one to train further.")
        os.makedirs(self.out, exist_ok=True)
        entries = dict(sorted(self._extensions.items(), key=lambda item: -item[1].priority))
        for optimizer in self.updater.get_all_optimizers().values():
            resuming.note_initial_settings(optimizer)
        self._start_at = time.perf_counter()
        signals = HeldSignals(bool(_methods(entries, "on_signal")))
        # Extensions that look at the graph switch this on for a while.
        keep_graph = using_config("keep_graph_on_report", config.keep_graph_on_report)
        with signals, keep_graph, contextlib.ExitStack() as cleanup:
            cleanup.callback(self.updater.finalize)
            for finalize in reversed(_methods(entries, "finalize")):
                cleanup.callback(finalize)
            for initialize in _methods(entries, "initialize"):
                initialize(self)
            try:
                self._loop(entries, signals)
            except Exception as error:
                self._handle(error, entries, show_loop_exception_msg)
                raise
            finally:
                self._remaining = self._verdicts = None
        self._final_elapsed_time, self._done = self.elapsed_time, True

    def _loop(self, entries: dict[str, _ExtensionEntry], signals: HeldSignals) -> None:
        checkpoint, self._checkpoint = self._checkpoint, None
        names = [name for name, entry in entries.items() if entry.call_before_training]
        names = names if self.is_before_training else []
        if checkpoint is not None:
            checkpoint.restore_random_streams()
            if checkpoint.remaining is not None:
                names = [name for name in entries if name in checkpoint.remaining]
                self.observation = checkpoint.restored_observation()
        self._verdicts = {}
        with self.reporter.scope(self.observation):
            self._run_extensions(entries, names, always=self.is_before_training)
        was_over = self._was_loaded and has_ended(self.stop_trigger, self)
        while signals.received is None:
            if fires(self.stop_trigger, self) or was_over:
                self._reached_end = True
                return
            self.observation, self._verdicts = {}, None
            with self.reporter.scope(self.observation):
                self.updater.update()
                self._verdicts = {}
                self._run_extensions(entries, entries)
        for on_signal in _methods(entries, "on_signal"):
            on_signal(self)

    def _run_extensions(
        self, entries: dict[str, _ExtensionEntry], names: Iterable[str], always: bool = False
    ) -> None:
        remaining = self._remaining = deque(names)
        while remaining:
            entry = entries[remaining.popleft()]
            if always or fires(entry.trigger, self):
                entry.extension(self)

    def _handle(self, error: Exception, entries: dict[str, _ExtensionEntry], show: bool) -> None:
        if show:
            print(f"Exception in main training loop: {error}", file=sys.stderr)
        for on_error in _methods(entries, "on_error"):
            try:
                on_error(self, error, error.__traceback__)
            except Exception:  # the first error is the one to raise
                print("An extension's on_error failed too:", file=sys.stderr)
                traceback.print_exc(chain=False)

    def serialize(self, serializer: Any) -> None:
        """Save or load the updater, the triggers, the extensions and the random streams."""
        self.updater.serialize(serializer["updater"])
        serialize_part(serializer, "stop_trigger", self.stop_trigger)
        for name, entry in self._extensions.items():
            serialize_part(serializer["extensions"], name, entry.extension)
            serialize_part(serializer["extension_triggers"], name, entry.trigger)
        elapsed = self._snapshot_elapsed_time if self._start_at is None else self.elapsed_time
        elapsed = serializer("_snapshot_elapsed_time", float(elapsed))
        if is_loading(serializer):
            if self._remaining is not None:
                self._verdicts = {}
                return  # an extension is going back to try again, not to repeat what followed
            self._snapshot_elapsed_time, self._was_loaded = elapsed, True
        self._serialize_run(serializer["resume"])

    def _serialize_run(self, serializer: Any) -> None:
        """Handle what Chainer's snapshots lack."""
        for name, optimizer in self.updater.get_all_optimizers().items():
            resuming.serialize_run(optimizer, serializer[f"optimizer:{name}"])
        if lacks(serializer, "checkpoint"):
            self._checkpoint = None
        elif is_loading(serializer):
            self._checkpoint = Checkpoint.from_record(serialize_json(serializer, "checkpoint", {}))
        else:
            checkpoint = self._checkpoint or (
                Checkpoint.capture(None, {})
                if self._remaining is None
                else Checkpoint.capture(list(self._remaining), self.observation)
            )
            serialize_json(serializer, "checkpoint", checkpoint.record())


def _methods(entries: dict[str, _ExtensionEntry], name: str) -> list[Any]:
    methods = (getattr(entry.extension, name, None) for entry in entries.values())
    return [method for method in methods if method is not None]
