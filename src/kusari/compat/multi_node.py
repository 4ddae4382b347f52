"""ChainerMN's batch norm, whose running variance is not that of plain batch norm."""

from __future__ import annotations

from typing import Any

from kusari.distributed.communicators import Communicator
from kusari.distributed.links import normalization
from kusari.distributed.links.normalization import Model

__all__ = ["MultiNodeBatchNormalization", "create_mnbn_model"]


class MultiNodeBatchNormalization(normalization.MultiNodeBatchNormalization):
    """Gives old programs their old results in test mode.

    ``avg_var`` starts at 0, and equal batches correct its bias by one rank's count. Passing
    ``initial_avg_var`` switches both off.
    """

    def __init__(self, size: Any, comm: Communicator, *args: Any, **options: Any) -> None:
        like_chainer = "initial_avg_var" not in options
        options.setdefault("initial_avg_var", 0)
        super().__init__(size, comm, *args, **options)
        self._unbiases_by_rank = like_chainer


def create_mnbn_model(
    link: Model, comm: Communicator, communication_backend: str = "auto"
) -> Model:
    """Like Kusari's, running variance included, but the layers have the class above."""
    return normalization.converted(link, comm, communication_backend, MultiNodeBatchNormalization)
