"""The implementations of ONNX's operators, a file for each family."""

from kusari.onnx.reading.operators import (  # noqa: F401
    control,
    elementwise,
    indexing,
    microsoft,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
    windows,
)
