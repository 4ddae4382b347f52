"""The log of a run, as a JSON file and as a printed table."""

from __future__ import annotations

import functools
import numbers
import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TextIO

from kusari.training.extension import Extension
from kusari.training.extensions.averaging import AveragingExtension, progress_of
from kusari.training.extensions.console import erase_below
from kusari.training.extensions.json_list import JsonListFile
from kusari.training.storing import serialize_json, serialize_part
from kusari.utils.terminal import encodable

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


class LogReport(AveragingExtension):
    """Appends the means of each interval to `log`, and writes that as JSON.

    Args:
        keys: The values to log; all by default. Epoch, iteration and time are always added.
        trigger: The interval. Give it here and not to `extend`, so that every iteration counts.
        postprocess: May change each entry, a dict, before it is logged.
        filename: The file in the Trainer's folder; ``{epoch}`` and the like are filled in.
        log_name: Used if `filename` is None. If this is None too, no file is written.

    >>> optimizer = kusari.optimizers.SGD().setup(L.Classifier(L.Linear(2)))
    >>> batches = kusari.iterators.SerialIterator([(np.ones(3, np.float32), 1)] * 8, 4)
    >>> updater = kusari.training.StandardUpdater(batches, optimizer)
    >>> with kusari.utils.tempdir() as folder:
    ...     trainer = kusari.training.Trainer(updater, (3, "epoch"), out=folder)
    ...     trainer.extend(report := LogReport(["main/loss"]))
    ...     trainer.run()
    >>> [entry["iteration"] for entry in report.log]
    [2, 4, 6]
    """

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        postprocess: Callable[[dict[str, Any]], Any] | None = None,
        filename: str | None = None,
        *,
        log_name: str | None = "log",
    ) -> None:
        super().__init__(keys, trigger)
        self._postprocess = postprocess
        self._log_name = log_name if filename is None else filename
        self._log: list[dict[str, Any]] = []

    @property
    def log(self) -> list[dict[str, Any]]:
        """The entries so far: a dict for each interval."""
        return self._log

    def __call__(self, trainer: Trainer) -> None:
        entry = self._collect(trainer, trainer.observation)
        if entry is None:
            return
        entry |= progress_of(trainer)
        if self._postprocess is not None:
            self._postprocess(entry)
        self._log.append(entry)
        if self._log_name is not None:
            filename = os.fspath(self._log_name).format(**entry)
            self._file.write(os.path.join(trainer.out, filename), self._log)

    @functools.cached_property
    def _file(self) -> JsonListFile:
        return JsonListFile()

    def finalize(self) -> None:
        self._file.close(self._log)

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        self._log = serialize_json(serializer, "_log", self._log)


class PrintReport(Extension):
    """Prints each new entry of a log as a row of a table.

    Args:
        entries: The keys of the columns, such as "epoch" and "main/loss".
        log_report: The name of the Trainer's `LogReport`, or one that this extension then runs.
        out: The stream to write to; by default standard output.
    """

    def __init__(
        self, entries: Iterable[str], log_report: Any = "LogReport", out: TextIO | None = None
    ) -> None:
        if not (isinstance(log_report, str) or hasattr(log_report, "log")):
            raise TypeError(f"log_report is a LogReport or its name, not {log_report!r}.")
        self._entries, self._log_report = list(entries), log_report
        self._out = sys.stdout if out is None else out
        self._header: str | None = self._row({entry: entry for entry in self._entries})
        self._log_len = 0

    def _row(self, values: dict[str, Any]) -> str:
        cells = []
        for entry in self._entries:
            value = values.get(entry, "")
            is_fraction = isinstance(value, numbers.Real) and not isinstance(
                value, numbers.Integral
            )
            cells.append((f"{value:g}" if is_fraction else str(value)).ljust(max(10, len(entry))))
        return "  ".join(cells).rstrip() + "\n"

    def __call__(self, trainer: Trainer) -> None:
        log_report = self._log_report
        if isinstance(log_report, str):
            log_report = trainer.get_extension(log_report)
        else:
            log_report(trainer)
        log = log_report.log
        text = (self._header or "") + "".join(map(self._row, log[self._log_len :]))
        self._header, self._log_len = None, len(log)
        if text:
            erase_below(self._out)
            self._out.write(encodable(text, self._out))
            if hasattr(self._out, "flush"):
                self._out.flush()

    def finalize(self) -> None:
        if isinstance(self._log_report, LogReport):
            self._log_report.finalize()

    def serialize(self, serializer: Any) -> None:
        serialize_part(serializer, "_log_report", self._log_report)
