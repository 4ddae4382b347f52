"""Where the loop stood when a snapshot was taken, which is in the middle of an iteration."""

from __future__ import annotations

import copy
import os
import random
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from kusari.autograd import Variable
from kusari.backend import is_array

_LARGEST_ARRAY = 4096
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")


def _rank() -> str:
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")


def _encoded(value: Any) -> list[Any] | None:
    """Describe a reported value in JSON's terms, or return None if it is too large or strange."""
    if isinstance(value, tuple):
        parts = [_encoded(part) for part in value]
        return ["tuple", parts] if all(parts) else None
    if isinstance(value, Variable):
        array = _encoded(value.array)
        return array and ["variable", array]
    if is_array(value) or isinstance(value, np.generic):
        if value.dtype.kind not in "biuf" or not 0 < value.size <= _LARGEST_ARRAY:
            return None
        return ["array" if is_array(value) else "scalar", [value.tolist(), value.dtype.name]]
    return ["plain", value] if isinstance(value, int | float | str) else None


def _decoded(description: list[Any]) -> Any:
    kind, content = description
    if kind == "tuple":
        return tuple(map(_decoded, content))
    if kind == "variable":
        return Variable(_decoded(content))
    if kind == "plain":
        return content
    return np.array(*content) if kind == "array" else np.array(*content)[()]


@dataclass
class Checkpoint:
    """Plain data, stored as JSON.

    Attributes:
        remaining: The extensions still to have their turn; None if training had not started.
        observation: What the iteration had reported, for them and for the stop trigger.
        rank: The MPI rank whose random streams these are.
    """

    remaining: list[str] | None
    observation: dict[str, list[Any]]
    rank: str
    numpy_random: Any
    python_random: Any

    @classmethod
    def capture(cls, remaining: list[str] | None, observation: dict[str, Any]) -> Checkpoint:
        described = {key: _encoded(x) for key, x in observation.items() if isinstance(key, str)}
        return cls(
            remaining,
            {key: description for key, description in described.items() if description},
            _rank(),
            np.random.get_state(legacy=False),
            random.getstate(),
        )

    @classmethod
    def from_record(cls, record: Any) -> Checkpoint:
        """Read what `record` returned, and make sure that it can be applied."""
        try:
            checkpoint = cls(**record)
            checkpoint.restored_observation()
            spare = np.random.RandomState(copy.deepcopy(np.random.mtrand.get_bit_generator()))
            checkpoint._set_streams(spare, random.Random())
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(
                f"The snapshot's entry resume/checkpoint cannot be used ({error}). To resume "
                "with fresh random streams, pass it in ignore_names."
            ) from error
        return checkpoint

    def record(self) -> dict[str, Any]:
        return asdict(self)

    def restored_observation(self) -> dict[str, Any]:
        return {key: _decoded(description) for key, description in self.observation.items()}

    def restore_random_streams(self) -> None:
        # Ranks that all load one file must not all draw the same numbers.
        if self.rank == _rank():
            self._set_streams(np.random, random)

    def _set_streams(self, numpy_stream: Any, python_stream: Any) -> None:
        numpy_stream.set_state(self.numpy_random)
        version, words, spare_gaussian = self.python_random
        python_stream.setstate((version, tuple(words), spare_gaussian))
