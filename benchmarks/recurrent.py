"""Time the n-step links, forward and backward, beside PyTorch's layers on the same weights.

python benchmarks/recurrent.py
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

import kusari
import kusari.functions as F
import kusari.links as L

# link, layers, features, units, the length of each sequence
CASES = [
    ("NStepLSTM", 2, 256, 256, [50] * 32),
    ("NStepGRU", 2, 256, 256, [50] * 32),
    ("NStepBiLSTM", 1, 256, 256, [50] * 32),
    ("NStepBiGRU", 1, 256, 256, [50] * 32),
    ("NStepRNNTanh", 2, 256, 256, [50] * 32),
    ("NStepBiLSTM", 2, 40, 100, list(range(10, 74, 4))),
    ("NStepLSTM", 1, 650, 650, [35] * 20),
    ("NStepLSTM", 1, 32, 32, [100] * 64),
    ("NStepLSTM", 2, 256, 256, [100]),
]


def torch_twin(link: kusari.ChainList, features: int) -> torch.nn.Module:
    kind = getattr(torch.nn, {"lstm": "LSTM", "gru": "GRU", "tanh": "RNN"}[link.cell])
    twin = kind(features, link.out_size, link.n_layers, bidirectional=link.use_bi_direction)
    for theirs, ws, bs in zip(twin.all_weights, link.ws, link.bs, strict=True):
        half = len(ws) // 2
        for param, ours in zip(theirs, (ws[:half], ws[half:], bs[:half], bs[half:]), strict=True):
            param.data = torch.from_numpy(F.concat(ours, 0).array)
    return twin


def make_steps(name: str, layers: int, features: int, units: int, lengths: list[int]) -> tuple:
    link = getattr(L, name)(layers, features, units, 0.0)
    twin = torch_twin(link, features)
    xs = [np.random.randn(length, features).astype(np.float32) for length in lengths]
    tensors, packed = list(map(torch.from_numpy, xs)), len(set(lengths)) > 1
    x = torch.nn.utils.rnn.pack_sequence(tensors, False) if packed else torch.stack(tensors, 1)

    def ours() -> np.ndarray:
        link.cleargrads()
        y = F.concat(link(*[None] * link.n_cells, xs)[-1], 0)
        F.mean(y * y).backward()
        return link[0].w0.grad

    def theirs() -> np.ndarray:
        twin.zero_grad()
        y = twin(x)[0]
        (y.data if packed else y).square().mean().backward()
        return twin.weight_ih_l0.grad[:units].numpy()

    wanted = theirs()
    np.testing.assert_allclose(ours(), wanted, atol=1e-3 * abs(wanted).max())
    return ours, theirs


def seconds(step: Callable) -> float:
    time.sleep(0.05)  # lets the other side's threads go to sleep
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.1:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    print(f"{'':14}{'layers':>7}{'in':>5}{'units':>7}{'batch':>7}{'ms':>9}{'over torch':>12}")
    for name, layers, features, units, lengths in CASES:
        steps = make_steps(name, layers, features, units, lengths)
        rounds = [list(map(seconds, steps)) for _ in range(3)]
        ours = statistics.median(a for a, _ in rounds)
        ratio = statistics.median(a / b for a, b in rounds)
        sizes = f"{layers:7}{features:5}{units:7}{len(lengths):7}"
        print(f"{name:14}{sizes}{ours * 1e3:9.2f}{ratio:12.2f}", flush=True)


if __name__ == "__main__":
    main()
