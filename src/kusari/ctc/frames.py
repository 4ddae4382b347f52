"""A model's outputs on the host, as the decoders and the aligner read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kusari.autograd import as_array
from kusari.backend.devices import CPU
from kusari.ctc.grams import GramSet, fitted
from kusari.functions.loss.ctc_inputs import Frames, as_logits, checked_blank, checked_lengths

Text = str | tuple[int, ...]


class Outputs:
    """Iterates over each sample's logits ``(frames, symbols)``, without padding.

    Attributes:
        pieces: What each symbol spells: its gram, or without grams a tuple of its id.
    """

    def __init__(
        self, xs: Frames, grams: Iterable[str] | None, input_length: Any, blank_symbol: int | None
    ) -> None:
        self.logits = logits = CPU.send(as_array(as_logits(xs)))
        if input_length is not None:
            input_length = on_host(input_length)
        self.frames = checked_lengths("input_length", input_length, logits, len(logits))
        self.grams: GramSet | None = None if grams is None else fitted(grams, logits)
        self.pieces: Any = self.grams
        if self.grams is None:
            self.blank = checked_blank(blank_symbol or 0, logits.shape[2])
            self.pieces = [() if v == self.blank else (v,) for v in range(logits.shape[2])]
        elif blank_symbol in (None, self.grams.blank):
            self.blank = self.grams.blank
        else:
            raise ValueError(
                f"blank_symbol is {blank_symbol}, but the grams have their blank at "
                f"{self.grams.blank}. Put an empty string among the grams where the blank is."
            )

    def __iter__(self) -> Iterator[np.ndarray]:
        for sample, frames in enumerate(self.frames):
            logits = self.logits[:frames, sample]
            if (wrong := ~np.isfinite(logits.max(1))).any():
                raise ValueError(
                    f"Frame {wrong.argmax()} of sample {sample} has logits that are NaN or "
                    "infinite. If it is padding, give input_length."
                )
            yield logits

    def best_symbols(self) -> Iterator[list[int]]:
        """Yield what is left of each sample's best path after merging and dropping blanks."""
        for logits in self:
            path = logits.argmax(1)
            yield path[(np.diff(path, prepend=-1) != 0) & (path != self.blank)].tolist()


def on_host(values: Any) -> Any:
    values = as_array(values)
    return values.get() if hasattr(values, "get") else values
