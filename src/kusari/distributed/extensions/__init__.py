"""Trainer extensions that involve all ranks."""

from kusari.distributed.extensions.checkpoints import create_multi_node_checkpointer
from kusari.distributed.extensions.evaluators import (
    GenericMultiNodeEvaluator,
    create_multi_node_evaluator,
)
from kusari.distributed.extensions.means import (
    AllreducePersistent,
    MultiNodeEarlyStoppingTrigger,
    ObservationAggregator,
)
from kusari.distributed.extensions.snapshots import multi_node_snapshot

__all__ = [
    "AllreducePersistent",
    "GenericMultiNodeEvaluator",
    "MultiNodeEarlyStoppingTrigger",
    "ObservationAggregator",
    "create_multi_node_checkpointer",
    "create_multi_node_evaluator",
    "multi_node_snapshot",
]
