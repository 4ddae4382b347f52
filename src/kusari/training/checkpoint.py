"""Where the loop stood when a snapshot was taken, which is in the middle of an iteration."""

from __future__ import annotations

import copy
import os
import random
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from kusari.autograd import Variable
from kusari.backend import is_array

_LARGEST_ARRAY = 4096
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")


def _rank() -> str:
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")


def _reseed_gpus() -> dict[str, int]:
    """Restart the stream of each GPU that has one from a seed drawn from it, and return the seeds.

    cuRAND does not tell where a stream stands, so this is the only position that can be stored.
    """
    if (cupy := sys.modules.get("cupy")) is None:
        return {}
    # CuPy's public functions would make a stream, and a context, on every GPU that is asked.
    table = getattr(sys.modules.get("cupy.random._generator"), "_random_states", None)
    seeds = {}
    for number in [cupy.cuda.Device().id] if table is None else sorted(table):
        with cupy.cuda.Device(number):
            high, low = cupy.random.randint(2**31 - 1, size=2).tolist()
            seeds[str(number)] = seed = high << 31 | low
            cupy.random.seed(seed)
    return seeds


def _seed_gpus(seeds: dict[str, int]) -> None:
    """Seed those of the GPUs that this run can use; it may have moved to the CPU."""
    if not seeds or (cupy := sys.modules.get("cupy")) is None:
        return
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError:
        return
    for number, seed in seeds.items():
        if int(number) < count:
            with cupy.cuda.Device(int(number)):
                cupy.random.seed(seed)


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
        gpu_seeds: By the number of the GPU, the seed with which its stream went on.
    """

    remaining: list[str] | None
    observation: dict[str, list[Any]]
    rank: str
    numpy_random: Any
    python_random: Any
    gpu_seeds: dict[str, int] = field(default_factory=dict)

    @classmethod
    def capture(cls, remaining: list[str] | None, observation: dict[str, Any]) -> Checkpoint:
        described = {key: _encoded(x) for key, x in observation.items() if isinstance(key, str)}
        return cls(
            remaining,
            {key: description for key, description in described.items() if description},
            _rank(),
            np.random.get_state(legacy=False),
            random.getstate(),
            _reseed_gpus(),
        )

    @classmethod
    def from_record(cls, record: Any) -> Checkpoint:
        """Read what `record` returned, and make sure that it can be applied."""
        try:
            checkpoint = cls(**record)
            checkpoint.restored_observation()
            spare = np.random.RandomState(copy.deepcopy(np.random.mtrand.get_bit_generator()))
            checkpoint._set_streams(spare, random.Random())
            for number, seed in checkpoint.gpu_seeds.items():
                if not (number.isdecimal() and type(seed) is int and 0 <= seed < 2**64):
                    raise ValueError(f"GPU {number} has the seed {seed!r}")
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(
                f"The snapshot's entry resume/checkpoint cannot be used ({error}). To resume "
                "with fresh random streams, pass it in ignore_names."
            ) from error
        return checkpoint

    def record(self) -> dict[str, Any]:
        record = asdict(self)
        if not self.gpu_seeds:  # so that earlier releases read a snapshot from the CPU
            del record["gpu_seeds"]
        return record

    def restored_observation(self) -> dict[str, Any]:
        return {key: _decoded(description) for key, description in self.observation.items()}

    def restore_random_streams(self) -> None:
        # Ranks that all load one file must not all draw the same numbers.
        if self.rank == _rank():
            self._set_streams(np.random, random)
            _seed_gpus(self.gpu_seeds)

    def _set_streams(self, numpy_stream: Any, python_stream: Any) -> None:
        numpy_stream.set_state(self.numpy_random)
        version, words, spare_gaussian = self.python_random
        python_stream.setstate((version, tuple(words), spare_gaussian))
