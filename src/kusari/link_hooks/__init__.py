"""Ready-made link hooks, and their registration without a ``with`` block."""

from kusari.link_hooks.registration import add_linkhook, delete_linkhook
from kusari.link_hooks.watchers import NaNFinder, TimerHook, VariableMonitor
from kusari.link_hooks.weights import SpectralNormalization, WeightStandardization

__all__ = [
    "NaNFinder",
    "SpectralNormalization",
    "TimerHook",
    "VariableMonitor",
    "WeightStandardization",
    "add_linkhook",
    "delete_linkhook",
]
