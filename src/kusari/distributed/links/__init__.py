"""Links that span ranks."""

from kusari.distributed.links.normalization import MultiNodeBatchNormalization, create_mnbn_model
from kusari.distributed.links.pipelines import MultiNodeChainList, create_multi_node_n_step_rnn

__all__ = [
    "MultiNodeBatchNormalization",
    "MultiNodeChainList",
    "create_mnbn_model",
    "create_multi_node_n_step_rnn",
]
