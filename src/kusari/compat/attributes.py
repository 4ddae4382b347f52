"""Attributes of iterators, links and devices that programs used until Chainer 5 took them away."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from kusari.backend import Device
from kusari.iterators import ShuffleOrderSampler
from kusari.iterators._statemachine import IteratorState
from kusari.iterators.serial import BatchIterator
from kusari.links.link import Link


def _writable(field: str) -> property:
    """Programs rewind an iterator by assignment, and subclasses step it so."""

    def write(iterator: Any, value: Any) -> None:
        iterator._state = iterator._state._replace(**{field: value})

    return property(operator.attrgetter(f"_state.{field}"), write)


class _Shuffles:
    """``_shuffle``, which was true by default."""

    def __get__(self, iterator: Any, owner: type) -> Any:
        if iterator is None:
            return self
        given = vars(iterator).get("_shuffle")
        return iterator.order_sampler is not None if given is None else given

    def __set__(self, iterator: Any, shuffle: Any) -> None:
        vars(iterator)["_shuffle"] = shuffle


class _DefaultSampler:
    def __get__(self, iterator: Any, owner: type) -> Any:
        if iterator is None:
            return self
        shuffles = vars(iterator).get("_shuffle") or iterator._order is not None
        return ShuffleOrderSampler() if shuffles else None


class _OnTheCpu:
    """``_cpu``, unless the link has one of its own."""

    def __get__(self, link: Any, owner: type) -> Any:
        return self if link is None else link.xp is np


def device_number(device: Any) -> int:
    """Return a GPU's number, or -1, which is what an updater's ``device`` used to be."""
    return int(getattr(getattr(device, "device", device), "id", -1))


def _comparison(compare: Any) -> Any:
    return lambda device, other: (
        compare(device_number(device), other) if isinstance(other, int) else NotImplemented
    )


def install() -> None:
    members: dict[type, dict[str, Any]] = {
        BatchIterator: {
            **{field: _writable(field) for field in ("current_position", "epoch", "is_new_epoch")},
            "_order": _writable("order"),
            "_shuffle": _Shuffles(),
            # For subclasses that set all of these in place of calling the constructor.
            "_state": IteratorState(0, 0, False, None),
            "_previous_epoch_detail": -1.0,
            "order_sampler": _DefaultSampler(),
        },
        Link: {"_cpu": _OnTheCpu()},
        Device: {
            f"__{name}__": _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge")
        },
    }
    for owner, added in members.items():
        for name, member in added.items():
            setattr(owner, name, member)
