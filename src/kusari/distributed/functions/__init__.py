"""Communication that gradients flow back through."""

from kusari.distributed.functions.collective import allgather, alltoall, bcast, gather, scatter
from kusari.distributed.functions.point_to_point import pseudo_connect, recv, send

__all__ = [
    "allgather",
    "alltoall",
    "bcast",
    "gather",
    "pseudo_connect",
    "recv",
    "scatter",
    "send",
]
