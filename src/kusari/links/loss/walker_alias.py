"""Sampling from a fixed discrete distribution in constant time. Public as `utils.WalkerAlias`."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.device_resident import DeviceResident, DeviceResidentsVisitor
from kusari.utils.array import Array


class WalkerAlias(DeviceResident):
    """Draws integers in proportion to `probs`, by Walker's alias method.

    Attributes:
        values: Two outcomes for each of ``len(probs)`` equally likely buckets.
        threshold: The share of each bucket that goes to its first outcome.

    >>> WalkerAlias([0, 3, 0]).sample((2,)).tolist()
    [1, 1]
    """

    def __init__(self, probs: Any) -> None:
        weights = np.array(probs, np.float32)
        total = weights.sum()
        if weights.ndim != 1 or not 0 < total < np.inf or weights.min() < 0:
            raise ValueError(f"probs must be non-negative with a finite, positive sum: {weights}.")
        order = np.argsort(weights / total, kind="stable")
        self.values = order.astype(np.int32).repeat(2)
        self.threshold = np.empty(len(order), np.float32)
        topped_up = 0
        for bucket, mass in enumerate(((weights / total)[order]).tolist()):
            mass *= len(order)
            while mass > 1 and topped_up < bucket:  # the surplus fills the earlier buckets
                self.values[2 * topped_up + 1] = order[bucket]
                mass -= 1 - float(self.threshold[topped_up])
                topped_up += 1
            self.threshold[bucket] = mass

    @property
    def use_gpu(self) -> bool:
        return self.xp is not np

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        self.threshold = visitor.visit_array(self.threshold)
        self.values = visitor.visit_array(self.values)

    def sample(self, shape: Any) -> Array:
        """Return int32 draws on this object's device, from its global random stream."""
        with self.device.create_context():
            return self.sample_xp(self.xp, shape)

    sample_gpu = sample

    def sample_xp(self, xp: Any, shape: Any) -> Array:
        position = xp.random.uniform(0, 1, shape) * len(self.threshold)
        bucket = position.astype(np.int32)
        return self.values[2 * bucket + (self.threshold[bucket] < position - bucket)]
