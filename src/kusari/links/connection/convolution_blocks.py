"""Published blocks of several convolutions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from kusari import functions as F
from kusari.autograd import Operand, Variable
from kusari.functions.shared_docs import WINDOWS
from kusari.initializers.generate import InitializerSpec
from kusari.links.chain import Chain, ChainList
from kusari.links.connection.convolution import Convolution2D
from kusari.links.normalization.batch import BatchNormalization
from kusari.links.shared_docs import FILTERS
from kusari.utils.array import Sizes
from kusari.utils.docstrings import shares

__all__ = ["Inception", "InceptionBN", "MLPConvolution2D"]


@shares(FILTERS, WINDOWS)
class MLPConvolution2D(ChainList):
    """Network in Network's block: one convolution, then 1x1 ones, with `activation` between.

    Args:
        out_channels: A sequence with the channels of each convolution's output.
        activation: The function between the convolutions. None follows the last.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, height, width)``, and returns
        ``(batch, out_channels[-1], rows, columns)``. `ksize`, `stride` and `pad` are those of the
        first convolution.
    """

    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Sizes = 0,
        activation: Callable[[Variable], Variable] = F.relu,
        *,
        conv_init: InitializerSpec = None,
        bias_init: InitializerSpec = None,
    ) -> None:
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        conv = functools.partial(Convolution2D, initialW=conv_init, initial_bias=bias_init)
        super().__init__(
            conv(in_channels, out_channels[0], ksize, stride, pad),
            *(conv(before, after, 1) for before, after in itertools.pairwise(out_channels)),
        )
        self.activation = activation

    def forward(self, x: Operand) -> Variable:
        first, *others = self
        y = first(x)
        for conv in others:
            y = conv(self.activation(y))
        return y


@shares(FILTERS)
class Inception(Chain):
    """GoogLeNet's block: 1x1, 3x3, 5x5 and pooling branches, joined along the channels.

    Args:
        out1: The channels of the 1x1 branch.
        proj3: The channels of the 1x1 convolution before the 3x3.
        out3: The channels of the 3x3 branch.
        proj5: The channels of the 1x1 convolution before the 5x5.
        out5: The channels of the 5x5 branch.
        proj_pool: The channels of the pooling branch.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, height, width)``, and returns
        ``(batch, out1 + out3 + out5 + proj_pool, height, width)``.
    """

    def __init__(
        self,
        in_channels: int | None,
        out1: int,
        proj3: int,
        out3: int,
        proj5: int,
        out5: int,
        proj_pool: int,
        conv_init: InitializerSpec = None,
        bias_init: InitializerSpec = None,
    ) -> None:
        super().__init__()
        conv = functools.partial(Convolution2D, initialW=conv_init, initial_bias=bias_init)
        with self.init_scope():
            self.conv1 = conv(in_channels, out1, 1)
            self.proj3 = conv(in_channels, proj3, 1)
            self.conv3 = conv(proj3, out3, 3, pad=1)
            self.proj5 = conv(in_channels, proj5, 1)
            self.conv5 = conv(proj5, out5, 5, pad=2)
            self.projp = conv(in_channels, proj_pool, 1)

    def forward(self, x: Operand) -> Variable:
        branches = (
            self.conv1(x),
            self.conv3(F.relu(self.proj3(x))),
            self.conv5(F.relu(self.proj5(x))),
            self.projp(F.max_pooling_2d(x, 3, 1, 1)),
        )
        return F.relu(F.concat(branches))


@shares(Inception)
class InceptionBN(Chain):
    """The block of Ioffe and Szegedy (2015): two 3x3 for the 5x5, and batch norm throughout.

    Args:
        out1: The width of the 1x1 branch; 0 leaves it out.
        proj33: The channels of the 1x1 convolution before the two 3x3.
        out33: The channels of each of those two.
        pooltype: "max" or "avg".
        proj_pool: The width of the 1x1 convolution after the pooling; None leaves it out.
        stride: That of each branch. If it is not 1, `out1` must be 0.
        dtype: That of the batch norm layers.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, height, width)``, and returns the branches joined
        along the channels, smaller by `stride`.
    """

    def __init__(
        self,
        in_channels: int | None,
        out1: int,
        proj3: int,
        out3: int,
        proj33: int,
        out33: int,
        pooltype: str,
        proj_pool: int | None = None,
        stride: int = 1,
        conv_init: InitializerSpec = None,
        dtype: Any = None,
    ) -> None:
        if pooltype not in ("max", "avg"):
            raise NotImplementedError(f"pooltype is {pooltype!r}; use 'max' or 'avg'.")
        if out1 > 0 and stride != 1:
            raise ValueError(f"The 1x1 branch has no stride, so stride={stride} needs out1=0.")
        super().__init__()
        self.out1, self.proj_pool, self.stride, self.pooltype = out1, proj_pool, stride, pooltype
        shapes = {
            "proj3": (in_channels, proj3, 1),
            "conv3": (proj3, out3, 3, stride, 1),
            "proj33": (in_channels, proj33, 1),
            "conv33a": (proj33, out33, 3, 1, 1),
            "conv33b": (out33, out33, 3, stride, 1),
            "conv1": (in_channels, out1, 1),
            "poolp": (in_channels, proj_pool, 1),
        }
        conv: Any = functools.partial(Convolution2D, nobias=True, initialW=conv_init)
        for name, shape in shapes.items():
            if shape[1]:
                self.add_link(name, conv(*shape))
                self.add_link(f"{name}n", BatchNormalization(shape[1], dtype=dtype))

    def _through(self, x: Operand, *names: str) -> Operand:
        for name in names:
            x = F.relu(self[f"{name}n"](self[name](x)))
        return x

    def forward(self, x: Operand) -> Variable:
        branches = [self._through(x, "conv1")] if self.out1 > 0 else []
        branches.append(self._through(x, "proj3", "conv3"))
        branches.append(self._through(x, "proj33", "conv33a", "conv33b"))
        if self.pooltype == "max":
            pooled = F.max_pooling_2d(x, 3, self.stride, 1, cover_all=False)
        else:
            pooled = F.average_pooling_2d(x, 3, self.stride, 1)
        return F.concat([*branches, self._through(pooled, "poolp") if self.proj_pool else pooled])
