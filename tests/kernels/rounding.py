"""How far float32 arithmetic may move a sum of products of independent standard normal values."""

import numpy as np

UNIT = 2.0**-24  # a rounding's relative error is within this, so its variance is under UNIT**2 / 3

# Given the partial sums, an error is normal. Over their random walk, it passes k times its root
# mean square with a chance near exp(-1.1 * k): at 20, once in thousands of arrays of a million.
LARGEST_OVER_TYPICAL = 20


def _relative_error(terms, other_roundings):
    """The worst order is one by one, where partial sum k has k / terms of the final variance."""
    return UNIT * np.sqrt(((terms + 1) / 2 + other_roundings) / 3)


def direct_error(terms):
    """The root mean square of the error. Without fused multiply-adds, products round too."""
    return np.sqrt(terms) * _relative_error(terms, 1)


def winograd_error(terms, weight_gradient=False):
    """The same for F(4x4, 3x3), where `terms` counts channels, or tiles for a weight gradient.

    Each of the 36 sums errs in proportion to its own size, and the last transform adds those
    errors up while the sums themselves largely cancel.
    """
    points = np.array([0, 0.625, -0.625, 1.5, -1.5])
    lagrange = [np.poly(np.delete(points, i)) for i in range(5)]
    scales = [np.polyval(basis, point) for basis, point in zip(lagrange, points, strict=True)]
    # The squared norms of the three transforms at each point, and then at infinity.
    inputs = [(row**2).sum() for row in (*lagrange, np.poly(points))]
    filters = [*((np.vander(points, 3) ** 2).sum(1) / np.square(scales)), 1]
    outputs = [*(np.vander(points, 4) ** 2).sum(1), 1]
    gain = np.prod([inputs, filters, outputs], axis=0).sum() / (3 if weight_gradient else 4)
    # Three transforms of two axes round three times each.
    return gain * np.sqrt(terms) * _relative_error(terms, 1 + 18)


def convolution_errors(windows, batch, n_in, n_out, winograd):
    """For the output and the gradients of the input and the weights. A bias is one more term."""
    if winograd:
        tiles = batch * np.prod(np.ceil(np.divide(windows.out_size, 4)))
        return winograd_error(n_in), winograd_error(n_out), winograd_error(tiles, True)
    terms = n_in * windows.taps + 1, n_out * windows.taps + 1, batch * np.prod(windows.out_size)
    return tuple(map(direct_error, terms))
