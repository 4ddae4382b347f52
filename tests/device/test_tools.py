"""What stands around training also takes a model on a GPU: inspection, decoders, benchmarks."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from benchmarks import kusari_gpu_side, kusari_side
from benchmarks.cases import GPU_WORKLOADS
from kusari import ctc, function_hooks, link_hooks, saliency
from kusari.backends import cuda
from tests.device.conftest import has_gpu

IMAGES = np.random.RandomState(0).randn(2, 1, 6, 6).astype(np.float32)


def model_on(device):
    np.random.seed(0)
    layers = L.Convolution2D(1, 2, 3), L.BatchNormalization(2), F.relu, L.Linear(32, 3)
    return kusari.Sequential(*layers).to_device(device), kusari.get_device(device).send(IMAGES)


@pytest.mark.parametrize(
    "use",
    [
        saliency.gradient,
        saliency.integrated_gradients,
        saliency.occlusion,
        lambda model, x: saliency.smoothgrad(model, x, seed=0),
        lambda model, x: saliency.grad_cam(model, x, layer="0"),
    ],
)
def test_saliency(use, gpu):
    found, wanted = (cuda.to_cpu(use(*model_on(device))) for device in (0, -1))
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-5)


def test_summary_and_timers(gpu):
    model, x = model_on(0)
    assert "(2, 2, 4, 4)" in str(kusari.summary(model, x))
    with function_hooks.TimerHook() as functions, link_hooks.TimerHook() as links:
        F.sum(model(x)).backward()
    assert functions.total_time() > 0 and links.total_time() > 0


def test_onnx_export(gpu):
    runtime = pytest.importorskip("onnxruntime")
    model, x = model_on(0)
    session = runtime.InferenceSession(kusari.onnx.export(model, x).SerializeToString())
    with kusari.using_config("train", False):
        wanted = model(x).array.get()
    (found,) = session.run(None, {session.get_inputs()[0].name: IMAGES})
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_decoders(gpu):
    logits = np.random.randn(9, 2, 4).astype(np.float32)
    for decode in (
        lambda x: ctc.greedy_decode(x),
        lambda x: ctc.beam_search(x),
        lambda x: ctc.align(x, [[1, 2], [3]]),
    ):
        assert decode(gpu.send(logits)) == decode(logits)


SMALL = {"batch": 2, "size": 8, "steps": 5, "width": 8, "vocab": 6, "labels": 2}


@pytest.mark.parametrize("name", GPU_WORKLOADS)
def test_benchmarks_run(name, gpu, either_path, monkeypatch):
    monkeypatch.setattr(kusari_side, "device", gpu)
    monkeypatch.setattr(kusari_side, "RESNET50_BLOCKS", [(4, 2, True), (4, 1, False)])
    monkeypatch.setattr(kusari.global_config, "autotune", False)
    builder, sizes = GPU_WORKLOADS[name]
    step = getattr(kusari_gpu_side, builder)(**{k: SMALL.get(k, n) for k, n in sizes.items()})
    assert step()[1] > 0


def test_users_kernels(cupy):
    if not has_gpu():
        pytest.skip("needs CuPy's own code generator")
    x = cupy.arange(4, dtype=np.float32)
    assert cuda.elementwise("T x", "T y", "y = x * x", "square")(x).tolist() == [0, 1, 4, 9]
    assert cuda.reduce("T x", "T y", "x * x", "a + b", "y = a", "0", "squares")(x) == 14
    assert cuda.fuse()(lambda a: a * a + 1)(x).tolist() == [1, 2, 5, 10]
    code = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'
    cuda.raw(code, "twice")((1,), (4,), (x,))
    assert x.tolist() == [0, 2, 4, 6]
