"""Iterators, which walk through a data set in batches."""

from kusari.iterators.dali import DaliIterator
from kusari.iterators.order_samplers import OrderSampler, ShuffleOrderSampler
from kusari.iterators.parallel import MultiprocessIterator, MultithreadIterator
from kusari.iterators.serial import SerialIterator

__all__ = [
    "DaliIterator",
    "MultiprocessIterator",
    "MultithreadIterator",
    "OrderSampler",
    "SerialIterator",
    "ShuffleOrderSampler",
]
