"""A small training program with annotations. ``make lint`` checks it with ``mypy --strict``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, assert_type

import numpy as np
from numpy.typing import NDArray

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import Variable, optimizers
from kusari.autograd import Operand

Floats = NDArray[np.float32]


class Cube(kusari.FunctionNode):
    def forward(self, inputs: tuple[Floats, ...]) -> tuple[Floats, ...]:
        self.retain_inputs((0,))
        return (inputs[0] ** 3,)

    def backward(self, indexes: tuple[int, ...], gys: tuple[Variable, ...]) -> Sequence[Variable]:
        (x,) = self.get_retained_inputs()
        return (3 * x * x * gys[0],)


class Net(kusari.Chain):
    def __init__(self, classes: int) -> None:
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(
                1, 4, 3, pad=(1, 1), initialW=kusari.initializers.HeNormal()
            )
            self.head = L.Linear(None, classes, initial_bias=0.1)

    def forward(self, x: Operand) -> Variable:
        (h,) = Cube().apply((F.tanh(self.conv(x)),))
        y: Variable = self.head(F.dropout(F.max_pooling_2d(h, 2), 0.1))
        return y


def train(model: Net, x: Floats, t: NDArray[np.int64], steps: int) -> float:
    optimizer: kusari.Optimizer = optimizers.Adam(alpha=0.05).setup(model)
    for _ in range(steps):
        loss = F.softmax_cross_entropy(model(x), t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
    return float(loss.item())


if TYPE_CHECKING:  # Each of these must be refused, or mypy calls its comment unused.

    def mistakes(x: Variable, W: Floats) -> None:
        assert_type(F.convolution_nd(x, W, stride=(1, 2)) * 2, Variable)
        assert_type(F.dropout(F.max_pooling_2d(x, 2)), Variable)
        F.relu([1.0, 2.0])  # type: ignore[arg-type]
        F.convolution_1d(x, W, strides=2)  # type: ignore[call-arg]
        F.average_pooling_2d(x, 2.5)  # type: ignore[arg-type]
        Variable(x)  # type: ignore[arg-type]
        x.array.backward()  # type: ignore[attr-defined]
        L.Linear(3, 2, initialW="he")  # type: ignore[arg-type]
        L.Dense(3, 2)  # type: ignore[attr-defined]
        kusari.pick(W, "conv")  # type: ignore[arg-type]


if __name__ == "__main__":
    images = np.random.default_rng(0).normal(size=(16, 1, 8, 8)).astype(np.float32)
    print(f"loss {train(Net(2), images, np.arange(16) % 2, 50):.3f}")
