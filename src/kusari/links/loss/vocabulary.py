"""Output layers for vocabularies too large for a softmax."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from typing import Any

import numpy as np

from kusari import functions as F
from kusari import initializers
from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.configuration import get_dtype
from kusari.device_resident import DeviceResident, DeviceResidentsVisitor
from kusari.functions.checks import refuse_any
from kusari.functions.loss.common import check_labels
from kusari.functions.loss.sampling import check_word_inputs, logistic_loss
from kusari.links.link import Link
from kusari.links.loss.walker_alias import WalkerAlias
from kusari.links.shared_docs import VOCABULARY
from kusari.utils.docstrings import shares

__all__ = ["BinaryHierarchicalSoftmax", "BlackOut", "NegativeSampling"]


class _Sampling(Link):
    def __init__(self, in_size: int, weights: Any, sample_size: int, dtype: Any = None) -> None:
        super().__init__()
        self.sample_size = sample_size
        self.sampler = WalkerAlias(weights)
        with self.init_scope():
            self.W = Parameter(initializers.Zero(dtype), (len(weights), in_size))

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        self.sampler.device_resident_accept(visitor)


@shares(VOCABULARY)
class NegativeSampling(_Sampling):
    """Learns word vectors by telling the right word from random ones, by `negative_sampling`.

    Args:
        power: Words are drawn in proportion to ``counts ** power``.
    """

    def __init__(
        self, in_size: int, counts: Any, sample_size: int, power: float = 0.75, dtype: Any = None
    ) -> None:
        weights = np.array(counts, np.float32) ** np.float32(power)
        super().__init__(in_size, weights, sample_size, dtype)

    def forward(
        self, x: Operand, t: Operand, reduce: str = "sum", *, return_samples: bool = False
    ) -> Any:
        sample, count = self.sampler.sample, self.sample_size
        return F.negative_sampling(
            x, t, self.W, sample, count, reduce, return_samples=return_samples
        )


@shares(VOCABULARY)
class BlackOut(_Sampling):
    """Learns word vectors by a softmax over the right word and random ones, by `black_out`.

    Words are drawn in proportion to `counts`. The vectors ``W`` start at 0.
    """

    sample_data: Any = None

    def __init__(self, in_size: int, counts: Any, sample_size: int) -> None:
        super().__init__(in_size, counts, sample_size)

    def forward(self, x: Operand, t: Operand) -> Variable:
        samples = self.sample_data
        if samples is None:
            samples = self.sampler.sample((len(x), self.sample_size))
        return F.black_out(x, t, self.W, samples)


class BinaryHierarchicalSoftmaxFunction(DeviceResident):
    """The way to each leaf of a binary tree, whose inner nodes are numbered in preorder.

    Attributes:
        paths: The inner nodes above leaf i are ``paths[begins[i]:begins[i + 1]]``.
        codes: At each of those, 1 for the first child and -1 for the second.
        parser_size: The number of inner nodes.
    """

    def __init__(self, tree: Any, dtype: Any) -> None:
        ways: dict[int, list[tuple[int, int]]] = {}
        pending: list[tuple[Any, list[tuple[int, int]]]] = [(tree, [])]
        inner = 0
        while pending:
            node, way = pending.pop()
            if not isinstance(node, tuple):
                if node in ways or node < 0:
                    raise ValueError(f"Leaves must be distinct and not negative, unlike {node}.")
                ways[node] = way
            elif len(node) == 2:
                pending += (node[1], [*way, (inner, -1)]), (node[0], [*way, (inner, 1)])
                inner += 1
            else:
                raise ValueError(f"An inner node must have two children, not {len(node)}.")
        by_word = [ways.get(word, []) for word in range(max(ways) + 1)]
        self.paths = np.array([node for way in by_word for node, _ in way], np.int32)
        self.codes = np.array([code for way in by_word for _, code in way], dtype)
        self.begins = np.cumsum([0, *map(len, by_word)], dtype=np.int32)
        self.parser_size = inner
        self._height = max(map(len, by_word), default=0)

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        for name in ("paths", "codes", "begins"):
            setattr(self, name, visitor.visit_array(getattr(self, name)))

    def __call__(self, x: Operand, t: Operand, W: Operand) -> Variable:
        check_word_inputs(x, t, W)
        t = peek(t)
        check_labels("BinaryHierarchicalSoftmax", t, len(self.begins) - 1)
        first = self.begins[t]
        depths = self.begins[t + 1] - first
        if self.parser_size:
            refuse_any(
                depths == 0,
                lambda: ValueError(f"The label {int(t[depths == 0][0])} is no leaf of the tree."),
            )
        levels = self.xp.arange(depths.max(initial=0) if self.xp is np else self._height)
        used = levels < depths[:, None]
        steps = (first[:, None] + levels) * used
        return logistic_loss(x, W, self.paths[steps], self.codes[steps] * used, "sum")


@shares(VOCABULARY)
class BinaryHierarchicalSoftmax(Link):
    """The summed loss of the yes-or-no decisions that lead to each label in a binary tree.

    Args:
        tree: Nested pairs whose leaves are the labels, such as ``((0, 1), 2)``.
    """

    def __init__(self, in_size: int, tree: Any, dtype: Any = None) -> None:
        super().__init__()
        dtype = get_dtype(dtype)
        self._func = BinaryHierarchicalSoftmaxFunction(tree, dtype)
        with self.init_scope():
            self.W = Parameter(initializers.Uniform(1, dtype), (self._func.parser_size, in_size))

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        self._func.device_resident_accept(visitor)

    @staticmethod
    def create_huffman_tree(word_counts: Mapping[int, float]) -> Any:
        """Return the tree in which the commonest words have the shortest ways.

        >>> BinaryHierarchicalSoftmax.create_huffman_tree({0: 9, 1: 2, 2: 3})
        ((1, 2), 0)
        """
        if not word_counts:
            raise ValueError("word_counts is empty.")
        heap: list[Any] = [(n, rank, word) for rank, (word, n) in enumerate(word_counts.items())]
        heapq.heapify(heap)
        while len(heap) > 1:
            counts, ranks, pair = zip(heapq.heappop(heap), heapq.heappop(heap), strict=True)
            heapq.heappush(heap, (sum(counts), min(ranks), pair))
        return heap[0][2]

    def forward(self, x: Operand, t: Operand) -> Variable:
        return self._func(x, t, self.W)
