"""The pretrained families, PyTorch's weights and freezing, on a GPU."""

import json
from pathlib import Path

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.models import from_pretrained
from tests.pretrained import small

RECORDED = json.loads(Path(small.__file__).with_name("recorded.json").read_bytes())


@pytest.mark.parametrize("name", ["bert", "wav2vec2", "wav2vec2-large"])
def test_an_encoder_loads_runs_and_trains_all_but_its_frozen_layer(name, gpu, tmp_path):
    config = small.CONFIGS[name]
    model = from_pretrained(small.write(tmp_path, config, RECORDED[name]["shapes"])).to_device(gpu)
    frozen, trained = model.layers[0].freeze().expand.W, model.layers[1].expand.W
    trained.array[...] = 0
    kusari.serializers.load_pytorch(tmp_path, model, model._rename)
    args = gpu.send(small.arguments(config))
    with kusari.using_config("train", False):
        y = model(*args).array.get()
    y = y if name == "bert" else y.swapaxes(0, 1)
    np.testing.assert_allclose(y, RECORDED[name]["output"], atol=1e-3)
    before = frozen.array.get(), trained.array.get()
    kusari.optimizers.AdamW(weight_decay=0.1).setup(model).update(lambda: F.var(model(*args)))
    assert (frozen.array.get() == before[0]).all() and (trained.array.get() != before[1]).any()
