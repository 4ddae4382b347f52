"""The batch normalization layer whose batch is spread over the ranks."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from kusari.autograd import Operand, Variable
from kusari.configuration import config
from kusari.distributed.communicators import Communicator
from kusari.distributed.functions.batch_normalization import MultiNodeBatchNormalizationFunction
from kusari.distributed.shared_docs import RANKS
from kusari.links.link import Link
from kusari.links.normalization.batch import BatchNormalization
from kusari.links.normalization.batch_variants import BatchRenormalization
from kusari.utils.docstrings import shares

Model = TypeVar("Model", bound=Link)


def _check_backend(name: str) -> None:
    if name not in ("auto", "mpi", "nccl"):
        raise ValueError(f"communication_backend is {name!r}; use 'auto', 'mpi' or 'nccl'.")


@shares(BatchNormalization, RANKS)
class MultiNodeBatchNormalization(BatchNormalization):
    """`BatchNormalization` on the ranks' batches joined. They may be uneven, or empty.

    In training, all ranks must call it and run its backward pass. In test mode it does not
    communicate. The statistics travel by MPI, whatever `communication_backend` says.

    Args:
        size: The number of channels, or their shape.
        communication_backend: Has no effect.
    """

    _unbiases_by_rank = False

    def __init__(
        self,
        size: Any,
        comm: Communicator,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        communication_backend: str = "auto",
        **options: Any,
    ) -> None:
        _check_backend(communication_backend)
        affine = use_gamma, use_beta, initial_gamma, initial_beta
        super().__init__(size, decay, eps, dtype, *affine, **options)
        self.comm = comm

    def forward(self, x: Operand, finetune: bool = False) -> Variable:
        if not self._moves_statistics:
            return super().forward(x)
        gamma, beta = self._affine_for(x)
        decay = 1 - 1 / (self.N + 1) if finetune else self.decay
        node = MultiNodeBatchNormalizationFunction(
            self.comm, self.eps, self.avg_mean, self.avg_var, decay, self.axis
        )
        node.unbiases_by_rank = self._unbiases_by_rank
        (y,) = node.apply((x, gamma, beta))
        if finetune and node._count and not config.in_recomputing:
            self.N += 1
        return y


@functools.cache
def _multi_node(cls: Any, base: Any) -> Any:
    """Return the class for a batch norm layer; a subclass's ``super().forward`` then pools."""
    if issubclass(cls, MultiNodeBatchNormalization):
        return cls
    return base if cls is BatchNormalization else type(cls.__name__, (cls, base), {})


def converted(link: Model, comm: Communicator, backend: str, base: Any) -> Model:
    _check_backend(backend)
    model = link.copy("copy")
    for layer in model.links():
        cls: Any = type(layer)
        if issubclass(cls, BatchNormalization) and not issubclass(cls, BatchRenormalization):
            layer.__class__ = _multi_node(cls, base)
            vars(layer)["comm"] = comm
    return model


@shares(MultiNodeBatchNormalization)
def create_mnbn_model(
    link: Model, comm: Communicator, communication_backend: str = "auto"
) -> Model:
    """Return a copy of `link` in which every `BatchNormalization` is a multi-node one.

    Args:
        link: Any model. It stays as it is.

    Returns:
        The copy.
    """
    return converted(link, comm, communication_backend, MultiNodeBatchNormalization)
