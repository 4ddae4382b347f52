"""Embeddings, recurrent cells and layers, and the CRF. References take one sequence at a time."""

import itertools

import numpy as np
from scipy.special import expit, logsumexp

from tests.table.row import Row, fixed, floats, ints

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


def _gates(x):
    return np.tanh(x[:, 0::4]), expit(x[:, 1::4]), expit(x[:, 2::4]), x[:, 3::4]


def _lstm(c_prev, x):
    a, i, f, o = _gates(x)
    c = a * i + f * c_prev[: len(x)]
    return np.concatenate([c, c_prev[len(x) :]]), expit(o) * np.tanh(c)


def _slstm(c1, c2, x1, x2):
    c = _lstm(c1, x1)[0] + _lstm(c2, x2)[0]
    return c, expit(x1[:, 3::4] + x2[:, 3::4]) * np.tanh(c)


def _tree_lstm(*inputs):
    a, i, o, *fs = np.split(inputs[-1], len(inputs) + 2, 1)
    c = np.tanh(a) * expit(i) + sum(expit(f) * c for f, c in zip(fs, inputs, strict=False))
    return c, expit(o) * np.tanh(c)


def _step(cell, x, state, w, b):
    n, h = GATES[cell], state[0]
    up, side = ([w[k + s] @ v + b[k + s] for k in range(n)] for s, v in ((0, x), (n, h)))
    both = np.add(up, side)
    if cell == "lstm":
        c = expit(both[0]) * np.tanh(both[2]) + expit(both[1]) * state[1]
        return [expit(both[3]) * np.tanh(c), c]
    if cell == "gru":
        z = expit(both[1])
        return [z * h + (1 - z) * np.tanh(up[2] + expit(both[0]) * side[2])]
    return [np.tanh(both[0]) if cell == "tanh" else np.maximum(both[0], 0)]


def run_sequence(cell, directions, states, ws, bs, sequence):
    """Return the outputs of one sequence; `states` (kinds, layers, units) advance in place."""
    for first in range(0, len(ws), directions):
        outputs = np.zeros((len(sequence), directions, states.shape[-1]))
        for back in range(directions):
            k = first + back
            for t in range(len(sequence))[:: -1 if back else 1]:
                states[:, k] = _step(cell, sequence[t], states[:, k], ws[k], bs[k])
                outputs[t, back] = states[0, k]
        sequence = outputs.reshape(len(sequence), directions * states.shape[-1])
    return sequence


def _n_step_row(cell, directions, layers, sizes, features=3, units=2):
    kinds, count, each = 1 + (cell == "lstm"), layers * directions, 2 * GATES[cell]
    name = f"n_step_{'bi' * (directions - 1)}{cell if cell in ('lstm', 'gru') else 'rnn'}"
    options = {"activation": cell} if GATES[cell] == 1 else {}

    def parts(inputs):
        rest = iter(inputs)
        states = [next(rest) for _ in range(kinds)]
        ws, bs = ([[next(rest) for _ in range(each)] for _ in range(count)] for _ in "wb")
        return states, ws, bs, list(rest)

    def call(F, *inputs):
        states, *rest = parts(inputs)
        *last, ys = getattr(F, name)(layers, 0.0, *states, *rest, **options)
        return [*last, *ys]

    def reference(*inputs):
        states, ws, bs, xs = parts(inputs)
        states = np.array(states)
        ys = [
            run_sequence(
                cell, directions, states[:, :, b], ws, bs, [x[b] for x in xs if b < len(x)]
            )
            for b in range(sizes[0])
        ]
        return [*states, *(np.array([y[t] for y in ys[:size]]) for t, size in enumerate(sizes))]

    def inputs(batches, width):
        def fan_in(k, j):
            return units if j >= each // 2 else features if k < directions else directions * units

        return [
            *[floats(count, sizes[0], units)] * kinds,
            *(
                floats(units, fan_in(k, j), low=-1, high=1)
                for k in range(count)
                for j in range(each)
            ),
            *[floats(units, low=-1, high=1)] * (count * each),
            *(floats(batch, width) for batch in batches),
        ]

    wrong = [inputs(sizes, features + 1), inputs([1, sizes[0]], features)]
    return Row(f"{name}-{cell}-{layers}", call, reference, inputs(sizes, features), wrong=wrong)


def _path_scores(cost, xs, b):
    steps = [x[b] for x in xs if b < len(x)]
    return {
        path: sum(x[y] for x, y in zip(steps, path, strict=True))
        + sum(cost[pair] for pair in itertools.pairwise(path))
        for path in itertools.product(range(len(cost)), repeat=len(steps))
    }


def _crf_rows(sizes):
    steps = len(sizes)
    scores = [floats(3, 3), *(floats(size, 3) for size in sizes)]

    def losses(cost, *inputs):
        tables = [_path_scores(cost, inputs[:steps], b) for b in range(sizes[0])]
        return np.array([
            logsumexp([*table.values()]) - table[tuple(y[b] for y in inputs[steps:] if b < len(y))]
            for b, table in enumerate(tables)
        ])  # fmt: skip

    def best(cost, *xs):
        tables = [_path_scores(cost, xs, b) for b in range(sizes[0])]
        return np.array([max(table.values()) for table in tables])

    return [
        *(
            Row(f"crf1d-{sizes}-{reduce}",
                lambda F, cost, *v, r=reduce: F.crf1d(cost, v[:steps], v[steps:], r),
                lambda *v, r=reduce: losses(*v).mean() if r == "mean" else losses(*v),
                [*scores, *(ints(3, size) for size in sizes)])
            for reduce in ("mean", "no")
        ),
        Row(f"argmax_crf1d-{sizes}", lambda F, c, *xs: F.argmax_crf1d(c, xs)[0], best, scores),
    ]  # fmt: skip


ROWS = [
    Row("embed_id", lambda F, x, W: F.embed_id(x, W), lambda x, W: W[x],
        [ints(4, 2, 5, low=-1), floats(4, 17)],
        wrong=[[floats(2), floats(4, 3)], [ints(4, 2), floats(4)], [ints(4), floats(4, 3)]]),
    Row("embed_id-empty", lambda F, x, W: F.embed_id(x, W), lambda x, W: W[x],
        [ints(4, 0, 2), floats(4, 3)]),
    *(
        Row(f"embed_id-ignoring-{label}", lambda F, x, W, i=label: F.embed_id(x, W, i),
            lambda x, W, i=label: np.where((x == i)[:, None], 0, W[x]),
            [fixed([0, label, 2, 2], np.int32), floats(3, 2)],
            wrong=[[fixed([3], np.int32), floats(3, 2)]], error="IndexError")
        for label in (-1, 1)
    ),
    *(
        Row(f"lstm-{c}-{x}", lambda F, *v: F.lstm(*v), _lstm, [floats(*c), floats(*x)],
            wrong=[[floats(2, 3), floats(2, 11)], [floats(2, 3), floats(3, 12)]])
        for c, x in [((2, 17), (2, 68)), ((3, 2, 3), (2, 8, 3)), ((2, 3), (0, 12))]
    ),
    Row("lstm-c-alone", lambda F, *v: F.lstm(*v)[0], lambda *v: _lstm(*v)[0],
        [floats(3, 2), floats(2, 8)]),
    Row("lstm-chained", lambda F, c, x: F.lstm(c + x[:, :2], x)[1],
        lambda c, x: _lstm(c + x[:, :2], x)[1], [floats(2, 2), floats(2, 8)]),
    Row("slstm", lambda F, *v: F.slstm(*v), _slstm, [floats(2, 3, 2)] * 2 + [floats(2, 12, 2)] * 2,
        wrong=[[floats(2, 3)] * 2 + [floats(2, 12), floats(1, 12)]]),
    *(
        Row(f"tree_lstm-{n}", lambda F, *v: F.tree_lstm(*v), _tree_lstm,
            [*[floats(2, 3)] * n, floats(2, 9 + 3 * n)], wrong=[[floats(2, 3), floats(2, 15)]])
        for n in (1, 3)
    ),
    *(_n_step_row(cell, 1, 2 if GATES[cell] == 1 else 1, (3, 3, 1)) for cell in GATES),
    *(_n_step_row(cell, 2, 2 if cell == "tanh" else 1, (3, 2, 2)) for cell in GATES),
    *_crf_rows((3, 2, 2, 1)),
    *_crf_rows((2,)),
]  # fmt: skip
