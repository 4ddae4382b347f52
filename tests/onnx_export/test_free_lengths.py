"""Exports of what depends on a free length: tables of positions, masks and padded batches."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.utils.type_check import InvalidType
from tests.onnx_load.models import assert_close, floats, in_onnxruntime

TABLE, SQUARE = np.sin(np.arange(48, dtype="f")).reshape(12, 4), np.tri(12, dtype=bool)
WEIGHT, IDS = kusari.Parameter(TABLE.copy()), np.arange(12) * 5 % 12


def attended(x, mask):
    return F.scaled_dot_product_attention(x, x, x, mask)


USES = {
    "array": lambda x, t: x + TABLE[:t],
    "parameter": lambda x, t: x + WEIGHT[:t],
    "from the end": lambda x, t: x + TABLE[None, -t:],
    "turned": lambda x, t: F.swapaxes(x, 1, 2) * TABLE.T[::2, :t][:1],
    "stored mask": lambda x, t: attended(x, SQUARE[:t, :t]),
    "stored ids": lambda x, t: x + F.embed_id(IDS[:t], TABLE),
}


@pytest.mark.parametrize("length", [4, 12])
@pytest.mark.parametrize("name", USES)
def test_positions_follow_a_free_length(name, length):
    def model(x):
        return USES[name](x, x.shape[1])

    file = kusari.onnx.export(model, floats(2, length, 4), input_shapes=("n", "t", 4))
    for x in floats(3, 1, 4), floats(1, 11, 4):
        assert_close(model(kusari.Variable(x)), in_onnxruntime(file, x))


def test_a_mask_that_only_starts_as_a_triangle_is_refused():
    def model(x):
        return attended(x, np.tri(len(x), dtype=bool) & ~np.tri(len(x), k=-40, dtype=bool))

    with pytest.raises(kusari.onnx.CaptureError):
        kusari.onnx.export(model, floats(4, 2), input_shapes=("t", 2))


@pytest.mark.parametrize("kind", [L.NStepBiLSTM, L.NStepBiGRU, L.NStepRNNTanh])
def test_a_padded_batch_gives_what_its_sequences_give_and_exports(kind):
    link, count = kind(2, 4, 3, 0), 1 + (kind is L.NStepBiLSTM)
    x, lengths = kusari.Variable(floats(4, 6, 4)), np.int64([2, 5, 0, 5])
    states = [floats(len(link), 4, 3) for _ in range(count)]
    *last, ys = link(*states, [row[:n] for row, n in zip(x, lengths, strict=True)])
    wanted, found = [*last, F.pad_sequence(ys, 6)], link(*states, x, lengths=lengths)
    assert_close(found, [y.array for y in wanted])
    gys = [kusari.Variable(floats(*y.shape)) for y in wanted]
    slopes = (kusari.grad(list(each), [x, *link.params()], gys) for each in (found, wanted))
    assert_close(next(slopes), [g.array for g in next(slopes)])

    def model(x, lengths):
        return link(*[None] * count, x, lengths=lengths)

    example = floats(2, 3, 4), np.int64([3, 2])
    file = kusari.onnx.export(model, example, input_shapes=[("n", "t", 4), ("n",)])
    assert_close(model(x, lengths), in_onnxruntime(file, x.array, lengths))


def test_lengths_must_fit_the_batch():
    link, x = L.NStepGRU(1, 4, 3, 0), floats(2, 3, 4)
    with pytest.raises(ValueError, match="from 0 to 3"):
        link(None, x, lengths=np.int32([4, 1]))
    with pytest.raises(InvalidType, match="pad_sequence"):
        link(None, list(x), lengths=np.int32([3, 1]))
