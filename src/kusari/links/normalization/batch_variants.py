"""Relatives of the batch normalization layer."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Variable
from kusari.configuration import config, get_dtype
from kusari.initializers.generate import InitializerSpec
from kusari.links.link import Link
from kusari.links.normalization.batch import BatchNormalization
from kusari.links.shared_docs import STANDARDIZING
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.notices import warn

__all__ = ["BatchRenormalization", "DecorrelatedBatchNormalization"]


@shares(BatchNormalization)
class BatchRenormalization(BatchNormalization):
    """`BatchNormalization` that trains with `functions.batch_renormalization`.

    At the defaults the two agree. Raise the attributes `rmax` and `dmax` as training goes on.
    Inside `functions.forget`, call it once per backward pass: it recomputes with the running
    statistics that its latest call began with.

    Args:
        size: The number of channels, or their shape.
        rmax: The correction of the scale is clipped to between ``1 / rmax`` and `rmax`.
        dmax: The correction of the offset is clipped to between ``-dmax`` and `dmax`.
    """

    def __init__(
        self,
        size: Any,
        rmax: float = 1,
        dmax: float = 0,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: InitializerSpec = None,
        initial_beta: InitializerSpec = None,
        initial_avg_mean: InitializerSpec = None,
        initial_avg_var: InitializerSpec = None,
    ) -> None:
        affine = use_gamma, use_beta, initial_gamma, initial_beta
        super().__init__(size, decay, eps, dtype, *affine, None, initial_avg_mean, initial_avg_var)
        self.rmax, self.dmax = rmax, dmax

    def forward(self, x: Operand, finetune: bool = False) -> Variable:
        if not self._moves_statistics:
            return super().forward(x)
        if not config.in_recomputing:  # `forget` must get the correction of the first pass
            self._before_update = self.avg_mean.copy(), self.avg_var.copy()
        mean, var = self._before_update if config.in_recomputing else (self.avg_mean, self.avg_var)
        (gamma, beta), decay = self._affine_for(x), self._next_decay(x, finetune)
        return F.batch_renormalization(
            x, gamma, beta, self.rmax, self.dmax, self.eps, mean, var, decay, True
        )


@shares(STANDARDIZING)
class DecorrelatedBatchNormalization(Link):
    """Whitens by the batch's statistics in training, and by their running averages otherwise.

    Args:
        size: The number of channels.
        groups: The number of equal runs of channels, each of which is whitened alone.
        dtype: That of the running statistics.
    """

    avg_mean: Array
    avg_projection: Array
    N: int
    _next_decay: Any = BatchNormalization._next_decay
    start_finetuning: Any = BatchNormalization.start_finetuning

    def __init__(
        self,
        size: int,
        groups: int = 16,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = np.float32,
    ) -> None:
        if groups < 1 or size % groups:
            raise ValueError(f"{size} channels make no {groups} equal groups.")
        super().__init__()
        self.groups, self.decay, self.eps = groups, decay, eps
        identity = np.eye(size // groups, dtype=get_dtype(dtype))
        self.add_persistent("avg_mean", np.zeros((groups, len(identity)), identity.dtype))
        self.add_persistent("avg_projection", np.tile(identity, (groups, 1, 1)))
        self.add_persistent("N", 0)

    def serialize(self, serializer: Any) -> None:
        """Also load Chainer 6's files, which hold one mean and one projection for all groups."""
        # Only a loader has `in`.
        stored = serializer("avg_mean", None) if hasattr(serializer, "__contains__") else None
        if stored is None or stored.ndim != 1:
            super().serialize(serializer)
            return
        mean, projection = self.avg_mean, self.avg_projection
        self.avg_mean, self.avg_projection = mean[0].copy(), projection[0].copy()
        try:
            super().serialize(serializer)
            with self.device.create_context():
                mean = self.avg_mean[None].repeat(self.groups, 0)
                projection = self.avg_projection[None].repeat(self.groups, 0)
        finally:
            self.avg_mean, self.avg_projection = mean, projection
        if self.groups > 1:
            warn(
                "The file is of an older DecorrelatedBatchNormalization, whose groups shared "
                "their statistics. Each group starts from those; renew them with finetune=True."
            )

    def forward(self, x: Operand, *, finetune: bool = False) -> Variable:
        """With `finetune`, the averages weigh all batches since `start_finetuning` equally."""
        mean, projection = self.avg_mean, self.avg_projection
        if not self._moves_statistics:
            return F.fixed_decorrelated_batch_normalization(x, mean, projection, self.groups)
        return F.decorrelated_batch_normalization(
            x,
            groups=self.groups,
            eps=self.eps,
            running_mean=mean,
            running_projection=projection,
            decay=self._next_decay(x, finetune),
        )
