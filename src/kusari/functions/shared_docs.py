"""What the docstrings of several families of functions have in common. See `shares`."""

ELEMENTWISE = """
Args:
    x: Floats of any shape.

Returns:
    The result for each element, in the shape and dtype of `x`.
"""

PAIRWISE = """
Args:
    x1: Floats of any shape.
    x2: Floats of the same dtype, in a shape that broadcasts with it.

Returns:
    The result for each pair of elements, in the broadcast shape.
"""

ALONG_AXIS = """
Args:
    x: Floats of any shape.
    axis: The axis to work along. A negative one counts from the end.

Returns:
    An array in the shape and dtype of `x`.
"""

REDUCTION = """
Args:
    x: Floats of any shape.
    axis: The axis to reduce, a tuple of axes, or None for all.
    keepdims: Keep the reduced axes, with length 1.

Returns:
    An array in the dtype of `x`, without the reduced axes.
"""

REARRANGING = """
Args:
    x, a: An array of any shape and dtype.

Returns:
    The same elements in their new order, as a view of the input where that is possible.
"""

JOINING = """
Args:
    xs: A sequence of arrays of one dtype. Their shapes may differ only on the joined axis.

Returns:
    A new array, whose length on that axis is the sum of theirs.
"""

WINDOWS = """
Args:
    x: Images, ``(batch, channels, height, width)``.
    ksize: The size of a window: one integer, or one for each spatial axis.
    stride: The step between windows: one integer, or one for each spatial axis.
    pad: The zeros to add on both sides: one integer, or one for each spatial axis.
    dilate: The step between a window's taps: one integer, or one for each spatial axis.
    cover_all: Also take a last window that hangs over the edge.
    groups: Split the channels into this many independent convolutions.
"""

BATCH_LOSS = """
Args:
    reduce: "mean" over the batch, or "no" for a loss per example.

Returns:
    A scalar, or ``(batch,)`` with ``reduce="no"``.
"""

SUMMED_LOSS = """
Args:
    mean: The means, in any shape.
    ln_var: The logarithms of the variances, in the same shape.
    reduce: "sum" or "mean" over all elements, or "no" for a loss per element.

Returns:
    A scalar, or the inputs' shape with ``reduce="no"``.
"""

NORMALIZING = """
Args:
    gamma: The scales, usually ``(channels,)``.
    beta: The offsets, in the same shape.
    eps: Added to the variance.
    decay: The weight of the old value in the running statistics.

Returns:
    An array in the shape and dtype of `x`.
"""
