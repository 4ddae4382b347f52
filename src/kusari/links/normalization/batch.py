"""The batch normalization layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.configuration import config, get_dtype
from kusari.functions.checks import as_axes
from kusari.functions.normalization.batch import channel_axes
from kusari.initializers import _get_initializer, generate_array
from kusari.initializers.generate import InitializerSpec
from kusari.links.link import Link
from kusari.links.shared_docs import STANDARDIZING
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["BatchNormalization"]


class _WithDtype:
    """Another initializer for arrays of one dtype; the caller's own is left unchanged."""

    def __init__(self, initializer: Any, default: float, dtype: Any) -> None:
        self.initializer = _get_initializer(default if initializer is None else initializer)
        self.dtype = dtype

    def __call__(self, array: Array) -> None:
        own = getattr(self.initializer, "dtype", None)
        values = array if own is None else array.astype(get_dtype(own))
        self.initializer(values)
        array[...] = values


@shares(STANDARDIZING)
class BatchNormalization(Link):
    """Normalizes by the batch's statistics in training, and by their running averages otherwise.

    Args:
        size: The number of channels, or their shape. With `axis`, it may be left to the first call.
        decay: The weight of the old value in the running averages `avg_mean` and `avg_var`.
        use_gamma: Learn a scale, ``gamma``.
        use_beta: Learn an offset, ``beta``.
        axis: The axes to average over; by default all but those of the channels.
        initial_avg_mean: How the running mean starts. By default it is 0.
        initial_avg_var: How the running variance starts. By default it is 1.

    >>> x = np.array([[1.0], [3.0]], np.float32)
    >>> BatchNormalization(1, eps=0)(x).array.tolist()
    [[-1.0], [1.0]]
    """

    gamma: Any = None
    beta: Any = None
    avg_mean: Array | Any = None
    avg_var: Array | Any = None

    def __init__(
        self,
        size: Any = None,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: InitializerSpec = None,
        initial_beta: InitializerSpec = None,
        axis: Any = None,
        initial_avg_mean: InitializerSpec = None,
        initial_avg_var: InitializerSpec = None,
    ) -> None:
        super().__init__()
        if size is None and axis is None:
            raise RuntimeError("BatchNormalization needs size, or axis to infer the size from.")
        self.decay, self.eps, self.axis = decay, eps, as_axes(axis)
        dtype = self._highprec_dtype = get_dtype(dtype, map_mixed16=np.float32)
        self._initial_avg_mean, self._initial_avg_var = initial_avg_mean, initial_avg_var
        with self.init_scope():
            if use_gamma:
                self.gamma = Parameter(_WithDtype(initial_gamma, 1, dtype))
            if use_beta:
                self.beta = Parameter(_WithDtype(initial_beta, 0, dtype))
        self.N = 0
        self.avg_mean = self.avg_var = None
        for name in "N", "avg_mean", "avg_var":
            self.register_persistent(name)
        if size is not None:
            self._initialize_params(size)

    def _array(self, initializer: Any, default: float, shape: Any) -> Array:
        filler = _WithDtype(initializer, default, self._highprec_dtype)
        return generate_array(filler, shape, self.xp, device=self.device)

    def _initialize_params(self, shape: Any) -> None:
        self.avg_mean = self._array(self._initial_avg_mean, 0, shape)
        self.avg_var = self._array(self._initial_avg_var, 1, shape)
        for param in self.gamma, self.beta:
            if param is not None and peek(param) is None:
                param.initialize(shape)

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        shape = getattr(self.avg_mean, "shape", (None,))
        yield "size", shape[0] if len(shape) == 1 else shape
        yield from {"decay": self.decay, "eps": self.eps, "dtype": self._highprec_dtype}.items()
        yield from {"use_gamma": self.gamma is not None, "use_beta": self.beta is not None}.items()

    def _affine_for(self, x: Operand) -> tuple[Operand, Operand]:
        """Return gamma and beta, or constants in their place; size the layer if it is lazy."""
        if self.avg_mean is None:
            self._initialize_params(tuple(x.shape[a] for a in channel_axes(x.ndim, 0, self.axis)))
        return (
            self.xp.ones_like(self.avg_mean) if self.gamma is None else self.gamma,
            self.xp.zeros_like(self.avg_mean) if self.beta is None else self.beta,
        )

    def _next_decay(self, x: Operand, finetune: bool) -> float:
        if not finetune or config.in_recomputing or not x.size:
            return self.decay
        self.N += 1
        return 1 - 1 / self.N

    def forward(self, x: Operand, *, finetune: bool = False) -> Variable:
        """With `finetune`, the averages weigh all batches since `start_finetuning` equally."""
        gamma, beta = self._affine_for(x)
        mean, var = self.avg_mean, self.avg_var
        if not self._moves_statistics:
            return F.fixed_batch_normalization(x, gamma, beta, mean, var, self.eps, self.axis)
        options: dict[str, Any] = {
            "eps": self.eps,
            "decay": self._next_decay(x, finetune),
            "axis": self.axis,
        }
        return F.batch_normalization(x, gamma, beta, running_mean=mean, running_var=var, **options)

    def start_finetuning(self) -> None:
        """Have the next call with ``finetune=True`` start the averages anew."""
        self.N = 0
