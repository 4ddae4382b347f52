"""The GPU versions of the kernels: fused CUDA kernels, and cuDNN's.

Each has the name and signature of its plain version, and returns NotImplemented for what it lacks.
`kernels.dispatch` uses one only after `verdicts` has seen it agree with the plain one.
"""

from kusari.kernels.gpu import (
    attention,
    columns,
    convolution,
    elementwise,
    ids,
    images,
    joining,
    products,
    rows,
    sequences,
    updates,
)
from kusari.kernels.gpu.launch import VERSIONS

__all__ = [
    "VERSIONS",
    "attention",
    "columns",
    "convolution",
    "elementwise",
    "ids",
    "images",
    "joining",
    "products",
    "rows",
    "sequences",
    "updates",
]
