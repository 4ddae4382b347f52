"""Checks that all ranks hold the same model, and gives them the same weights."""

from __future__ import annotations

from typing import Any

from kusari.backend import copyto
from kusari.backend.devices import CPU
from kusari.distributed.channel import Channel
from kusari.links.link import Link

_ABSENT, _UNSIZED = "absent", "not sized yet"


def outline(model: Link) -> dict[str, Any]:
    """Return the dtype and shape of each parameter by its path; None for a lazy one."""
    return {
        path: None if (array := param.array) is None else (array.dtype.str, array.shape)
        for path, param in model.namedparams()
    }


def _described(entry: Any) -> str:
    if entry is None or entry is _ABSENT:
        return entry or _UNSIZED
    return f"{CPU.xp.dtype(entry[0])} {entry[1]}"


def check_same(channel: Channel, label: str, model: Link, allow_lazy: bool = False) -> None:
    """Raise ValueError on every rank if the models differ. A lazy parameter may fit any shape."""
    mine = outline(model)
    if channel.agree(label, repr(mine)):
        return
    outlines, faults = channel.allgather(label, mine), []
    for path in sorted(set().union(*outlines)):
        first_rank: dict[str, int] = {}
        for rank, theirs in enumerate(outlines):
            first_rank.setdefault(_described(theirs.get(path, _ABSENT)), rank)
        if len(first_rank) - (allow_lazy and _UNSIZED in first_rank) > 1 or _ABSENT in first_rank:
            forms = ", but ".join(f"{form} on rank {rank}" for form, rank in first_rank.items())
            faults.append(f"\n  {path} is {forms}")
    if faults:
        more = f"\n  and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise ValueError(
            "The model differs between ranks. Build it alike on all of them, or give each part "
            f"of a split model a communicator of its own.{''.join(faults[:5])}{more}"
        )


def broadcast(channel: Channel, model: Link) -> None:
    """Copy rank 0's parameters to the others, sizing those that are lazy there."""
    label = "broadcast_data"
    check_same(channel, label, model, allow_lazy=True)
    params = dict(model.namedparams())
    values = {path: CPU.send(p.array) for path, p in params.items()} if channel.rank == 0 else None
    values = channel.bcast(label, values, 0)
    for path, param in params.items() if channel.rank else ():
        if values[path] is not None:
            if param.array is None:
                param.initialize(values[path].shape)
            copyto(param.array, values[path])
    check_same(channel, label, model)
