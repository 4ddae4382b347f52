"""Training on several processes and hosts through MPI. Chainer's name for it is ``chainermn``."""

from kusari.distributed import (
    communicators,
    datasets,
    early_exit,
    extensions,
    functions,
    global_except_hook,
    iterators,
    links,
    optimizers,
)
from kusari.distributed.communicators import Communicator, CommunicatorBase, create_communicator
from kusari.distributed.datasets import DataSizeError, scatter_dataset, scatter_index
from kusari.distributed.extensions import (
    create_multi_node_checkpointer,
    create_multi_node_evaluator,
)
from kusari.distributed.links import MultiNodeChainList
from kusari.distributed.optimizers import create_multi_node_optimizer
from kusari.distributed.waits import CommunicationError

__all__ = [
    "CommunicationError",
    "Communicator",
    "CommunicatorBase",
    "DataSizeError",
    "MultiNodeChainList",
    "communicators",
    "create_communicator",
    "create_multi_node_checkpointer",
    "create_multi_node_evaluator",
    "create_multi_node_optimizer",
    "datasets",
    "extensions",
    "functions",
    "global_except_hook",
    "iterators",
    "links",
    "optimizers",
    "scatter_dataset",
    "scatter_index",
]

early_exit.guard()
