"""A loaded ONNX model runs on a GPU, with its constants, lengths and bodies."""

import numpy as np
import pytest

import kusari
from tests.onnx_load.models import assert_close
from tests.onnx_load.test_models import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_the_same_on_a_gpu(name, gpu):
    np.random.seed(0)
    model, make = MODELS[name]()
    link, inputs = kusari.onnx.load(model), make(2, 4)
    wanted = kusari.pick(link, "y")(*inputs).array
    found = kusari.pick(link.to_device(gpu), "y")(*map(gpu.send, inputs))
    assert_close(found.array.get(), [wanted])
