"""Embeddings, recurrent layers and the CTC lattice."""

import numpy as np
import pytest

from kusari.kernels.recurrent import CELLS, GATES


def test_embedding(agree, draw, rng):
    for count, width, n in [(1, 1, 1), (5, 17, 40), (300, 70, 3000)]:
        ids = rng.randint(-1, count, 2 * n).astype(np.int32)[::-2]
        agree("take_rows", draw(count, width + 3, plain=True)[::-1, :width], ids)
        agree("sum_rows", draw(n, width), ids, count)


def test_lstm_cell(agree, draw):
    for batch, units in [(1, 1), (3, 5), (2, 16), (7, 19), (90, 131)]:
        c, x = draw(batch, units), 3 * draw(batch, 4 * units)
        agree("lstm_cell", c, x)
        agree("lstm_cell_grad", c, x, draw(batch, units), draw(batch, units))


def layer_arguments(draw, rng, cell, batch, width, steps):
    sizes = tuple(sorted([batch - (batch > 2), *rng.randint(0, batch, steps - 1).tolist()])[::-1])
    rows, span = sum(sizes), GATES[cell] * width
    h, c = draw(2, batch, width, plain=True).copy()
    states = h, c if cell == "lstm" else None
    gates, weight = draw(rows, span).copy(), draw(span, width) / np.float32(width**0.5)
    options = sizes, CELLS.index(cell), bool(rng.randint(2))
    memos = (draw(rows, width) for _ in range(3))
    return (gates, weight, draw(span), *states, *options), (
        gates,
        weight,
        *memos,
        *states,
        *options,
    )


@pytest.mark.parametrize("cell", CELLS)
def test_recurrent_layer(cell, agree, draw, rng):
    for size in [(1, 1, 1), (3, 17, 4), (1, 230, 3), (14, 70, 6), (9, 100, 3), (300, 20, 2)]:
        forward, backward = layer_arguments(draw, rng, cell, *size)
        states = 2 if cell == "lstm" else 1
        agree("recur", *forward, tolerance=5e-6, written=(0, 3, 4)[: states + 1])
        agree("recur", *forward, tolerance=5e-6)
        agree("recur_grad", *backward, tolerance=5e-6)
        agree("recur_grad", *backward, tolerance=5e-6, written=(5, 6)[:states])


def lattice_arguments(draw, rng, time, batch, symbols, length, longest):
    blank = int(rng.randint(symbols))
    grams = (blank + rng.randint(1, symbols, (batch, length, longest))) % symbols
    grams[:, :, 1:][rng.rand(batch, length, longest - 1) < 0.4] = -1
    frames, lengths = (rng.randint(0, most + 1, batch).astype(np.int32) for most in (time, length))
    frames[0], lengths[0] = time, length
    grams[np.arange(length) >= lengths[:, None]] = -1
    logits = draw(time, batch, symbols)
    logits *= rng.choice([1, 5, 30])
    return logits, grams.astype(np.int32), frames, lengths, blank


@pytest.mark.parametrize("longest", [1, 2, 3, 18])
def test_lattice(longest, agree, build, draw, rng):
    for size in [(1, 1, 2, 1), (9, 5, 3, 4), (30, 4, 17, 15), (25, 3, 40, 16), (50, 7, 5, 33)]:
        arguments = lattice_arguments(draw, rng, *size, longest)
        losses, _ = agree("lattice_loss", *arguments, True, tolerance=2e-5)
        alone, grad = build.lattice_loss(*arguments, False)
        assert grad is None and alone.tolist() == losses.tolist()


def test_lattice_with_masked_logits(agree, build, draw, rng):
    logits, grams, *rest = lattice_arguments(draw, rng, 12, 6, 9, 3, 2)
    for mask in (-np.inf, np.finfo(np.float32).min, -1e30):
        masked = np.where(rng.rand(*logits.shape) < 0.3, np.float32(mask), logits)
        agree("lattice_loss", masked, grams, *rest, True, tolerance=2e-5)
    logits[:, 0, grams[0, :, 0]] = logits[:, 0, grams[0, :, 1]] = -1e9
    assert build.lattice_loss(logits, grams, *rest, True) is NotImplemented


def test_no_arguments_crash_these_kernels(build, draw, rng):
    forward, backward = layer_arguments(draw, rng, "lstm", 3, 2, 3)
    ids = np.arange(3, dtype=np.int32)
    calls = {
        "recur": forward,
        "recur_grad": backward,
        "lattice_loss": (*lattice_arguments(draw, rng, 4, 3, 5, 2, 2), True),
        "take_rows": (draw(3, 2, plain=True), ids),
        "sum_rows": (draw(3, 2), ids, 3),
        "lstm_cell": (draw(3, 2), draw(3, 8)),
        "lstm_cell_grad": (draw(3, 2), draw(3, 8), draw(3, 2), draw(3, 2)),
    }
    makers = [
        lambda old: draw(*np.maximum(1, np.shape(old) + rng.randint(-1, 2, np.ndim(old)))),
        lambda old: rng.randint(-3, 9, np.shape(old)).astype(np.int32),
        lambda old: tuple(rng.randint(-1, 5, rng.randint(5)).tolist()),
        lambda old: [None, -1, 0, 1, 3, 7, 2**70][rng.randint(7)],
    ]
    for name, call in calls.items():
        assert getattr(build, name)(*call) is not NotImplemented
        for _ in range(300):
            args, position = list(call), rng.randint(len(call))
            args[position] = makers[rng.randint(len(makers))](args[position])
            getattr(build, name)(*args)
