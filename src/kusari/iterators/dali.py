"""An adapter for NVIDIA DALI."""

from __future__ import annotations

from typing import Any

from kusari.dataset.iterator import Iterator


class DaliIterator(Iterator):
    """Yields the outputs of a DALI pipeline, and counts epochs by the size of its reader.

    A snapshot holds the counters only: DALI keeps its own place in the data.
    """

    def __init__(self, pipeline: Any, repeat: bool = True) -> None:
        self.pipeline, self._repeat = pipeline, repeat
        self._is_built = False
        self.epoch_size = 1
        self.reset()

    def reset(self) -> None:
        """Set the counters back to the start."""
        self.current_position, self.epoch, self.is_new_epoch = 0, 0, False
        self._previous_epoch_detail = -1.0

    def _build(self) -> None:
        if not self._is_built:
            self.pipeline.build()
            self.epoch_size = next(iter(self.pipeline.epoch_size().values()))
            self._is_built = True

    def __next__(self) -> Any:
        self._build()
        if self.epoch and not self._repeat:
            raise StopIteration
        self._previous_epoch_detail = self.epoch_detail
        epochs, position = divmod(self.current_position + self.batch_size, self.epoch_size)
        self.epoch, self.is_new_epoch = self.epoch + epochs, epochs > 0
        self.current_position = 0 if epochs and not self._repeat else position
        return self.pipeline.run()

    @property
    def batch_size(self) -> int:
        return int(self.pipeline.batch_size)

    @property
    def repeat(self) -> bool:
        return self._repeat

    @property
    def epoch_detail(self) -> float:
        if self.current_position:
            self._build()
        return self.epoch + self.current_position / self.epoch_size

    @property
    def previous_epoch_detail(self) -> float | None:
        return None if self._previous_epoch_detail < 0 else self._previous_epoch_detail

    def serialize(self, serializer: Any) -> None:
        for name in ("current_position", "epoch", "is_new_epoch", "_previous_epoch_detail"):
            setattr(self, name, serializer(name.lstrip("_"), getattr(self, name)))
