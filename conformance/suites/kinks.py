"""Holds two runs to the same sides of their rectifiers' kinks, and to the same pooled maxima."""

import pickle

import chainer
import numpy as np
from chainer.utils.conv import im2col_cpu


class SameSides(chainer.FunctionHook):
    """The first run leaves its choices in `file`. Where the second would choose otherwise, its
    input is moved just far enough, which must be under `tolerance` of the largest value.
    """

    name = "SameSides"

    def __init__(self, file, tolerance):
        self.file, self.tolerance = file, tolerance
        self.leads = not file.exists()
        self.choices = [] if self.leads else pickle.loads(file.read_bytes())

    def deleted(self, function):
        if self.leads:
            self.file.write_bytes(pickle.dumps(self.choices))

    def forward_preprocess(self, function, in_data):
        kind, x = type(function).__name__, in_data[0]
        if kind in ("ReLU", "LeakyReLU", "PReLUFunction"):
            self.hold_side(x, 0)
        elif kind == "Clip":
            self.hold_side(x, function.x_min)
            self.hold_side(x, function.x_max)
        elif kind == "MaxPoolingND":
            self.hold_maxima(x, function)

    def agreed(self, choice):
        if not self.leads:
            return self.choices.pop(0)
        self.choices.append(choice)
        return choice

    def move(self, x, places, values):
        if (abs(x.flat[places] - values) > self.tolerance * abs(x).max()).any():
            raise AssertionError("The runs choose differently, and rounding does not explain it.")
        x.flat[places] = values

    def hold_side(self, x, kink):
        ours = np.sign(x - kink).astype(np.int8).ravel()
        theirs = self.agreed(ours)
        places = np.flatnonzero(ours != theirs)
        self.move(
            x, places, np.nextafter(x.dtype.type(kink), kink + theirs[places].astype(x.dtype))
        )

    def hold_maxima(self, x, f):
        def windows(array, padding):
            geometry = *f.ksize, *f.stride, *f.pad
            taps = im2col_cpu(array, *geometry, pval=padding, cover_all=f.cover_all)
            return taps.transpose(0, 1, 4, 5, 2, 3).reshape(-1, np.prod(f.ksize))

        values = windows(x, -np.inf)
        theirs = self.agreed(values.argmax(1).astype(np.int16))
        # Windows overlap, so raising one's maximum can upset another's.
        while (lost := values.argmax(1) != theirs).any():
            places = windows(np.arange(x.size).reshape(x.shape), -1)[lost, theirs[lost]]
            self.move(x, places, np.nextafter(values[lost].max(1), np.inf))
            values = windows(x, -np.inf)
