"""The linear-chain conditional random field."""

from __future__ import annotations

from collections.abc import Sequence

from kusari.autograd import Operand, Parameter, Variable
from kusari.functions import argmax_crf1d, crf1d
from kusari.functions.rnn.layer import split_rows
from kusari.functions.rnn.packing import Packing
from kusari.initializers import _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.link import Link
from kusari.utils.array import Array

__all__ = ["CRF1d"]


def _steps(packing: Packing, sequences: Sequence[Operand]) -> tuple[Variable, ...]:
    return split_rows(packing.pack(sequences), packing.sizes)


class CRF1d(Link):
    """A linear-chain conditional random field, which learns the transition scores of `crf1d`.

    With ``transpose=True`` its methods take and give an array for each sequence, in any order, in
    place of one for each step.

    Args:
        n_label: The number of labels. The scores ``cost`` are ``(n_label, n_label)``.
        initial_cost: How they start: an initializer, a number or an array. By default they are 0.

    Call:
        ``layer(xs, ys)`` takes scores ``(batch, n_label)`` and labels ``(batch,)`` for each step,
        and returns the mean loss, or one per sequence with ``reduce="no"``.

    >>> scores = [np.eye(3, dtype=np.float32)[labels] for labels in ([2], [0, 1])]
    >>> [path.tolist() for path in CRF1d(3).argmax(scores, transpose=True)[1]]
    [[2], [0, 1]]
    """

    def __init__(self, n_label: int, initial_cost: InitializerSpec = None) -> None:
        super().__init__()
        initializer = _get_initializer(0 if initial_cost is None else initial_cost)
        with self.init_scope():
            self.cost = Parameter(initializer, (n_label, n_label))

    def forward(
        self,
        xs: Sequence[Operand],
        ys: Sequence[Operand],
        reduce: str = "mean",
        transpose: bool = False,
    ) -> Variable:
        if not transpose:
            return crf1d(self.cost, xs, ys, reduce)
        packing = _nonempty_packing(xs)
        loss = crf1d(self.cost, _steps(packing, xs), _steps(packing, ys), reduce)
        return packing.unsort(loss, 0) if reduce == "no" else loss

    def argmax(
        self, xs: Sequence[Operand], transpose: bool = False
    ) -> tuple[Variable, list[Array]]:
        """Return the best scores and their labels, as `argmax_crf1d` does."""
        if not transpose:
            return argmax_crf1d(self.cost, xs)
        packing = _nonempty_packing(xs)
        score, path = argmax_crf1d(self.cost, _steps(packing, xs))
        return packing.unsort(score, 0), [
            y.array for y in packing.unpack(self.xp.concatenate(path))
        ]


def _nonempty_packing(xs: Sequence[Operand]) -> Packing:
    packing = Packing(xs)
    if packing.sizes[0] < len(xs):
        raise ValueError(f"CRF1d: xs[{list(map(len, xs)).index(0)}] has no steps. Leave it out.")
    return packing
