"""What libraries built on Chainer assume of Variables and their nodes."""

from collections.abc import Iterable

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.autograd import VariableNode


def test_a_variable_iterates_but_is_no_iterable():
    x = kusari.Variable(np.arange(6.0).reshape(3, 2))
    assert not isinstance(x, Iterable)
    first, _, last = x
    assert [first.array.tolist(), last.array.tolist()] == [[0, 1], [4, 5]]
    assert list(x[:0]) == []


def test_a_wrapped_node_constructor_sees_every_node(monkeypatch):
    plain, images = VariableNode.__init__, np.ones((2, 3, 4, 4), np.float32)

    def tagging(self, *args, **kwargs):
        plain(self, *args, **kwargs)
        self.tag = "block"
        self.retain_data()

    monkeypatch.setattr(VariableNode, "__init__", tagging)
    x = kusari.Variable(images)
    y = F.sum(F.max_pooling_2d(x + images, 2))
    (pooled,) = y.creator.inputs
    constant = pooled.creator.inputs[0].creator.inputs[1]
    assert y.node.tag == pooled.tag == constant.tag == "block"
    assert constant.data is images and not constant.requires_grad
    assert pooled.data.flags.c_contiguous and (pooled.data == 2).all() and y.rank == 3
    y.backward()
    assert x.grad.sum() == 24


@pytest.mark.parametrize("base", [kusari.Function, kusari.FunctionNode])
@pytest.mark.parametrize("kept, wanted", [(None, None), ((), [None, None]), ((1,), [None, 3])])
def test_output_data(base, kept, wanted):
    class Pair(base):
        def forward(self, inputs):
            if kept is not None:
                self.retain_outputs(kept)
            return 2 * inputs[0], 3 * inputs[0]

    pair, x = Pair(), np.ones(1)
    outputs = pair(x) if base is kusari.Function else pair.apply((x,))
    if wanted is None:
        with pytest.raises(RuntimeError, match="retained no output"):
            outputs[0].creator.output_data  # noqa: B018
    else:
        assert list(pair.output_data) == wanted
