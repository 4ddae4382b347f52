"""Updaters, which make one step of training."""

from kusari.training.updaters.parallel import MultiprocessParallelUpdater, ParallelUpdater
from kusari.training.updaters.standard import StandardUpdater, Updater

__all__ = ["MultiprocessParallelUpdater", "ParallelUpdater", "StandardUpdater", "Updater"]
