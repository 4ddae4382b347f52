"""The pretrained families and loaded files compile, with few eager steps."""

import json
from pathlib import Path

import numpy as np
import pytest

import kusari
import kusari.functions as F
from tests.compiler.twins import check, inference, replays, steps_of
from tests.pretrained import small

RECORDED = json.loads((Path(small.__file__).parent / "recorded.json").read_bytes())


def arguments(name, rng):
    if name.startswith("resnet"):
        return [rng.standard_normal((2, 3, 40, 40)).astype("f")]
    if name == "bert":
        lengths = rng.randint(2, 8, (3, 1))
        return [rng.randint(6, size=(3, 7)), (np.arange(7) < lengths).astype(np.int32)]
    return [rng.standard_normal((2, 300)).astype("f")]


@pytest.mark.parametrize("name", ["resnet18", "bert", "wav2vec2", "wav2vec2-large"])
def test_a_pretrained_family(name, rng, tmp_path):
    folder = small.write(tmp_path / name, small.CONFIGS[name], RECORDED[name]["shapes"])
    model = kusari.models.from_pretrained(folder)
    with inference():
        fast = check(model, lambda: arguments(name, rng), tolerance=1e-4)
    assert replays(fast) == 1, fast.explain()
    if name != "resnet18":
        params = list(model.params())
        fast = check(model, lambda: arguments(name, rng), params, 1e-3, jointly=True)
        assert replays(fast) == 1, fast.explain()


def test_a_loaded_file_becomes_fused_steps(rng, tmp_path):
    pytest.importorskip("onnx")
    L = kusari.links
    model = kusari.Sequential(
        L.Convolution2D(3, 16, 1), L.BatchNormalization(16), F.relu6,
        L.Convolution2D(16, 16, 3, pad=1, groups=16), F.silu,
        lambda h: F.mean(h, (2, 3)), L.Linear(16, 4), F.softmax,
    )  # fmt: skip
    x = rng.standard_normal((2, 3, 9, 9)).astype("f")
    kusari.onnx.export(model, x, tmp_path / "model.onnx")
    with inference():
        fast = check(kusari.onnx.load(tmp_path / "model.onnx"), lambda: [x + rng.rand()])
    assert [name for name in steps_of(fast) if name != "copy"] == ["depthwise", "filter", "softmax"]
    (program,) = fast._compiled._programs
    assert len(program.recording.expectation._attributes) < 100  # each costs every call some time


def test_what_a_mask_hides_may_be_anything(rng):
    def arguments():
        q, k, v = rng.standard_normal((3, 2, 5, 8)).astype("f")
        k[:, 3], v[:, 3], q[:, 0] = np.nan, np.inf, np.nan
        return [q, k, v, (np.arange(5) != 3) & (np.arange(5) != 0)[:, None]]

    with inference():
        fast = check(F.scaled_dot_product_attention, arguments)
        assert np.isfinite(fast(*arguments()).array).all() and "attention" in steps_of(fast)


@pytest.mark.parametrize("kind", ["lone pixel", "infinity", "masked taps", "one sign"])
def test_winograd_leaks_nothing(kind, rng):
    conv = kusari.links.Convolution2D(16, 24, 3, pad=1, nobias=True)
    x = rng.standard_normal((1, 16, 24, 24)).astype("f")
    if kind == "lone pixel":
        x[...], x[0, :, 9, 9] = 0, 1e6
    elif kind == "infinity":
        x[0, 3, 9, 9] = np.inf
    elif kind == "masked taps":
        conv.W.array[:, :, 2], x[:, :, 10:] = 0, 1e8
    else:
        conv.W.array[...], x = abs(conv.W.array), x**8
    fast = kusari.compile(conv)
    with inference():
        got = [fast(x).array for _ in range(3)][-1]
        with kusari.using_config("use_winograd", False):
            wanted = conv(x).array
    assert "winograd" in steps_of(fast)
    if kind == "masked taps":
        got, wanted = got[:, :, :10], wanted[:, :, :10]
    assert ((got == 0) == (wanted == 0)).all()
    np.testing.assert_allclose(got, wanted, 1e-3, 0 if kind == "one sign" else 1e-4)
