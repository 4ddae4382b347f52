"""What the docstrings of several families of links have in common. See `shares`."""

WEIGHTS = """
Args:
    nobias: Leave out the bias.
    initialW: How the weights start: an initializer, a number or an array. By default they are
        normal, with a variance of 1 over the inputs of one output.
    initial_bias: How the bias starts, likewise. By default it is 0.
    in_size: The number of features of the input, or None to infer it at the first call.
    out_size: The number of features of the output.
"""

FILTERS = """
Args:
    ndim: The number of spatial axes.
    in_channels: The channels of the input, or None to infer them at the first call.
    out_channels: The channels of the output.
    conv_init: How the weights of each convolution start: an initializer, a number or None.
    bias_init: How their biases start, likewise.

Call:
    ``layer(x)`` takes ``(batch, in_channels, height, width)``, and returns
    ``(batch, out_channels, rows, columns)``.
"""

STANDARDIZING = """
Args:
    eps: Added to the variance.
    decay: The weight of the old value in the running averages.
    dtype: That of the parameters and the statistics; by default ``config.dtype``.
    initial_gamma: How the scale starts: an initializer, a number or an array. By default it is 1.
    initial_beta: How the offset starts, likewise. By default it is 0.

Call:
    ``layer(x)`` takes ``(batch, channels, ...)``, and returns the same shape.
"""

CELL = """
Args:
    in_size, n_inputs: The number of features of the input.
    out_size, n_units: The number of units.

Call:
    ``layer(x)`` takes one step's input ``(batch, in_size)``, and returns the new h,
    ``(batch, out_size)``.
"""

VOCABULARY = """
Args:
    in_size: The number of features of the input.
    counts: How often each word occurs.
    sample_size: The number of random words for each example.
    dtype: That of the weights; by default ``config.dtype``.

Call:
    ``layer(x, t)`` takes ``(batch, in_size)`` and the right words ``(batch,)``, and returns the
    loss, a scalar.
"""
