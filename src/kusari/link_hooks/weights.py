"""Hooks under which a link computes with a function of its weight."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

import kusari.functions as F
from kusari.autograd import Parameter, Variable
from kusari.configuration import config
from kusari.initializers import Constant
from kusari.links import stand_ins
from kusari.links.link_hook import ForwardCall, LinkHook
from kusari.utils.array import Array
from kusari.utils.dtypes import at_least_float32


class _WeightHook(LinkHook):
    """Only the call in progress sees the stand-in. The link holds its weight throughout."""

    weight_name: str
    _sets_stand_ins = True

    def _stand_in(self, link: Any) -> Variable:
        raise NotImplementedError

    def __enter__(self) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} belongs to one link. Use link.add_hook.")

    def added(self, link: Any) -> None:
        if link is None:
            self.__enter__()
        if not isinstance(getattr(link, self.weight_name, None), Variable):
            raise ValueError(
                f"{type(link).__name__} has no weight {self.weight_name!r}. "
                f"Pass one of {sorted(link._params)} as weight_name."
            )

    def forward_preprocess(self, args: ForwardCall) -> None:
        if getattr(args.link, self.weight_name).array is None:
            self._give_shape(args)
        stand_ins.make_replaceable(type(args.link), self.weight_name)
        table = {id(args.link): {self.weight_name: self._stand_in(args.link)}}
        args.enter(stand_ins.StandingIn(table))

    def _give_shape(self, call: ForwardCall) -> None:
        link: Any = call.link
        x = call.args[0] if call.args else call.kwargs.get("x")
        if x is None or not hasattr(link, "_initialize_params"):
            raise ValueError(f"{type(self).__name__} needs {self.weight_name} to have a shape.")
        if hasattr(link, "in_size"):  # fully connected
            n_batch_axes = call.kwargs.get("n_batch_axes", (*call.args[1:], 1)[0])
            link._initialize_params(math.prod(x.shape[n_batch_axes:]))
        else:
            link._initialize_params(x.shape[1])


class WeightStandardization(_WeightHook):
    """Gives each slice along the weight's first axis mean 0 and variance 1 (Qiao et al., 2019)."""

    name = "WeightStandardization"

    def __init__(self, *, eps: float = 1e-5, weight_name: str = "W", name: str | None = None):
        self.eps, self.weight_name, self.name = eps, weight_name, name or self.name

    def _stand_in(self, link: Any) -> Variable:
        weight = getattr(link, self.weight_name)
        rows = at_least_float32(weight).reshape(len(weight), -1)
        centred = rows - F.mean(rows, axis=1, keepdims=True)
        spread = F.sqrt(F.mean(centred * centred, axis=1, keepdims=True) + self.eps)
        return F.cast(centred / spread, weight.dtype).reshape(weight.shape)


class SpectralNormalization(_WeightHook):
    """Divides the weight by its largest singular value (Miyato et al., 2018).

    The value is estimated by power iteration, whose vector is saved with the link as ``W_u`` and
    moves on in training mode only.

    Args:
        n_power_iteration: Steps of the iteration in each call.
        eps: Added to the norms that the vectors are divided by.
        use_gamma: Multiply by a parameter ``gamma``, which starts as the singular value.
        factor: Multiply by this constant.
        weight_name: The parameter to normalize.
        name: The hook's name.
    """

    name = "SpectralNormalization"
    axis = 0  # that of the outputs
    v: Array | None = None

    def __init__(
        self,
        n_power_iteration: int = 1,
        eps: float = 1e-6,
        use_gamma: bool = False,
        factor: float | None = None,
        weight_name: str = "W",
        name: str | None = None,
    ) -> None:
        if n_power_iteration < 1:
            raise ValueError(f"n_power_iteration must be at least 1, not {n_power_iteration}.")
        self.n_power_iteration, self.eps = n_power_iteration, eps
        self.use_gamma, self.factor = use_gamma, factor
        self.weight_name, self.vector_name = weight_name, f"{weight_name}_u"
        self.name = name or self.name

    def added(self, link: Any) -> None:
        super().added(link)
        if self.use_gamma:
            link._check_free("gamma")
        # Registered even before the weight has a shape, for snapshots and optimizers to find.
        link.add_persistent(self.vector_name, None)
        if self.use_gamma:
            with link.init_scope():
                link.gamma = Parameter()
        self.axis = int(getattr(link, "_transposed", False))
        if getattr(link, self.weight_name).array is not None:
            self._prepare(link)

    def deleted(self, link: Any) -> None:
        delattr(link, self.vector_name)
        if self.use_gamma:
            del link.gamma

    def _prepare(self, link: Any) -> None:
        weight = getattr(link, self.weight_name)
        xp, matrix = weight.xp, self.reshape_W(weight.array)
        with weight.device.create_context():
            if getattr(link, self.vector_name) is None:
                setattr(
                    link, self.vector_name, xp.random.normal(size=len(matrix)).astype(weight.dtype)
                )
            if self.use_gamma and link.gamma.array is None:
                largest = xp.linalg.svd(matrix.astype(np.float64), compute_uv=False)[0]
                link.gamma.initializer = Constant(float(largest), weight.dtype)
                link.gamma.to_device(weight.device)
                link.gamma.initialize(())

    def reshape_W(self, W: Any) -> Any:
        """Return the weight as a matrix with a row for each output."""
        if self.axis:
            W = W.transpose(self.axis, *(a for a in range(W.ndim) if a != self.axis))
        return W.reshape(W.shape[0], -1)

    def normalize_weight(self, link: Any) -> Variable:
        """Return the normalized weight, and in training mode move the estimate on."""
        self._prepare(link)
        weight, stored = getattr(link, self.weight_name), getattr(link, self.vector_name)
        wide = at_least_float32(weight)
        matrix = self.reshape_W(wide)
        u, v = stored.astype(wide.dtype), self.v
        # When `forget` recomputes, the estimate has moved on already.
        if not (config.in_recomputing and link._moves_statistics and v is not None):
            for _ in range(self.n_power_iteration):
                v = self._unit(u @ matrix.array)
                u = self._unit(matrix.array @ v)
        # A weight of zeros stays zero, and must not erase the estimate.
        is_zero = weight.xp.asarray(~u.any()).astype(u.dtype)
        if link._moves_statistics:
            stored[...], self.v = u + is_zero * stored, v
        result = wide / (F.sum(matrix * (u[:, None] * v)) + is_zero)
        if self.factor is not None:
            result = result * self.factor
        if self.use_gamma:
            result = result * at_least_float32(link.gamma)
        return F.cast(result, weight.dtype)

    def _unit(self, vector: Array) -> Array:
        return vector / ((vector @ vector) ** 0.5 + self.eps)

    def _stand_in(self, link: Any) -> Variable:
        return self.normalize_weight(link)

    def forward_preprocess(self, args: ForwardCall) -> None:
        if hasattr(args.link, self.vector_name):  # an earlier hook may just have deleted this one
            if config.train:
                args.enter(_undone_on_error(getattr(args.link, self.vector_name)))
            super().forward_preprocess(args)


@contextmanager
def _undone_on_error(array: Array) -> Iterator[None]:
    before = None if array is None else array.copy()
    try:
        yield
    except Exception:
        if array is not None:
            array[...] = before
        raise
