"""The fused kernels and cuDNN against the plain kernels in float64, at sizes that span blocks."""

import shutil
import subprocess

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.backend.arrays import arrays_in
from kusari.backends import cuda
from kusari.kernels import dispatch, updates  # noqa: F401
from kusari.kernels.gpu import launch
from kusari.kernels.windows import windows_over
from tests.device.standin import cudnn

rng = np.random.RandomState(0)


def normal(*shape):
    return rng.randn(*shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def spoiled(x, *values):
    x.reshape(len(x), -1)[: len(values), 1] = values
    return x


def matrix_cases(rows, width):
    x, g, vector = normal(rows, width), normal(rows, width), normal(width)
    labels = rng.randint(-1, width, rows).astype(np.int32)
    yield from ((name, (30 * x,)) for name in ("softmax", "log_softmax"))
    yield from ((name, (x, g)) for name in ("softmax_grad", "log_softmax_grad", "relu_grad"))
    yield "cross_entropy", (30 * x, labels)
    yield "cross_entropy_grad", (x, labels, normal(rows))
    yield "layer_norm", (x, vector, -vector, 1e-5)
    yield "layer_norm_grad", (x, g, vector, 1e-5)
    yield "column_moments", (x + 1e4,)
    yield "column_affine", (x, *normal(3, width))
    yield "column_grad_sums", (x, g, vector)
    yield "column_affine_grad", (x, g, *normal(4, width))
    yield "scaled_sum", (x, (0,), 0.5)
    yield "add_scaled", (x, g, 0.3)
    yield "sgd_update", (x, g, 0.3)
    yield "momentum_update", (x, g, x * g, 0.1, 0.9)
    yield "adam_update", (x, g, x * g, x * x, 0.9, 0.999, 1e-8, 0.1, 0.99)
    yield "lstm_cell", (x, 5 * normal(rows, 4 * width))
    yield "lstm_cell_grad", (x, normal(rows, 4 * width), g, x * g)


def window_cases(size, ksize, stride, pad, cover_all):
    windows = windows_over(size, ksize, stride, pad, (1,) * len(size), cover_all)
    x, gy = normal(2, 6, *size), normal(2, 6, *windows.out_size)
    yield "max_pool", (spoiled(x.round(), np.nan, -np.inf), windows)
    yield "add_to_taps", (gy, rng.randint(windows.taps, size=gy.shape).astype(np.int32), windows)
    yield "sum_pool", (x, windows, 0.25)
    yield "sum_pool_transposed", (gy, windows, 0.25)
    for groups in 1, 3:
        weight = normal(6, 6 // groups, *ksize)
        yield "convolve", (x, weight, normal(6), windows, groups, False)
        yield "convolve_transposed", (gy, weight, normal(6), windows, groups, False)
        yield "convolve_weight_grad", (x, gy, windows, groups, False)


def sequence_cases():
    sizes, width = (9, 9, 4, 1), 33
    for reverse in False, True:
        layer = sizes, 0, reverse
        gates, weight = normal(23, 4 * width), normal(4 * width, width) / 6
        yield "recur", (gates, weight, normal(4 * width), *normal(2, 9, width), *layer)
        yield (
            "recur_grad",
            (np.tanh(gates), weight, *normal(3, 23, width), *normal(2, 9, width), *layer),
        )
    for length, longest, time in (3, 1, 7), (5, 3, 6), (140, 1, 12), (20, 2, 30):
        logits, lengths = 3 * normal(time, 4, 7), ints(length, min(length, 4), 0, 2)
        logits[:, 1, 2], logits[time - 1, 3] = -1e30, np.nan
        grams = rng.randint(1, 7, (4, length, longest)).astype(np.int32)
        grams[np.arange(length) >= lengths[:, None]] = -1
        for with_grad in False, True:
            yield (
                "lattice_loss",
                (logits, grams, ints(time, time, 2, time - 1), lengths, 0, with_grad),
            )


CASES = [
    *(case for shape in [(1, 1), (70, 33), (2, 1100)] for case in matrix_cases(*shape)),
    ("softmax", (spoiled(normal(3, 5), np.nan, np.inf, -np.inf),)),
    ("cross_entropy", (spoiled(normal(3, 5), np.nan, np.nan, -np.inf), ints(-1, 0, 0))),
    ("scaled_sum", (normal(3, 4, 5, 6).transpose(0, 3, 1, 2), (0, 2, 3), 1.0)),
    *window_cases((9,), (3,), (2,), (1,), False),
    *window_cases((8, 7), (3, 2), (2, 3), (1, 0), True),
    *window_cases((4, 5, 3), (2, 3, 3), (1, 2, 3), (1, 2, 0), False),
    *sequence_cases(),
]


def test_every_gpu_version_has_a_case():
    dispatch._gpu_version("relu")
    assert set(launch.FUSED) <= {name for name, _ in CASES}


@pytest.mark.parametrize("name, args", CASES, ids=[name for name, _ in CASES])
def test_against_the_plain_kernel(name, args, gpu, fast_paths):
    path, version = dispatch._gpu_version(name)
    if not dispatch.gpu_path_is_on(path):
        pytest.skip("needs cuDNN")
    ours = [gpu.xp.array(x) if isinstance(x, np.ndarray) else x for x in args]
    wide = [x.astype(float) if getattr(x, "dtype", None) == np.float32 else x for x in args]
    found = version(*ours)
    assert found is not NotImplemented
    with np.errstate(invalid="ignore"):
        wanted = dispatch.plain_versions[name](*wide)
    for got, want in zip(arrays_in([found, ours]), arrays_in([wanted, wide]), strict=True):
        np.testing.assert_allclose(got.get(), want, rtol=2e-5, atol=5e-5)


def test_unchecked_labels_stay_within_the_arrays(gpu, fast_paths):
    x, far = kusari.Variable(gpu.send(normal(4, 2, 3))), gpu.send(ints(10**9, -(10**9)))
    for loss in (
        lambda: F.softmax_cross_entropy(x[0], far),
        lambda: F.connectionist_temporal_classification(x, far[:, None], 0, far, far),
    ):
        with pytest.raises(ValueError, match="1000000000"):
            loss().backward()


def test_images_stay_channels_last(standin, fast_paths):
    x, weight, ones = map(cuda.to_gpu, (normal(2, 3, 6, 6), normal(4, 3, 3, 3), normal(4)))
    h = F.batch_normalization(F.convolution_2d(x, weight), ones, ones)
    assert F.relu(F.max_pooling_2d(F.relu(h + h), 2)).array.strides[1] == 4


def test_an_unknown_path_is_refused(gpu):
    with kusari.using_config("gpu_paths", "fused,cuddn"), pytest.raises(ValueError, match="cuddn"):
        F.relu(gpu.xp.ones(2))


@pytest.mark.parametrize(
    "settings, dtype, engine",
    [
        ({"gpu_paths": ""}, "f", None),
        ({"use_cudnn": "never"}, "f", None),
        ({}, "f", 2),
        ({}, "e", 1),
        ({"use_cudnn_tensor_core": "always"}, "f", 1),
        ({"use_cudnn_tensor_core": "never"}, "e", 2),
        ({"autotune": True}, "f", 3),
        ({"cudnn_deterministic": True}, "f", 3),
        ({"cudnn_deterministic": True, "cudnn_workspace_size": 100}, "f", 4),
        ({"cudnn_deterministic": True, "cudnn_workspace_size": 0}, "f", None),
    ],
)
@pytest.mark.filterwarnings("ignore:cuDNN has no engine")
def test_cudnn_follows_the_settings_and_plans_once(settings, dtype, engine, standin, monkeypatch):
    for name, value in {"gpu_paths": "cudnn", **settings}.items():
        monkeypatch.setattr(kusari.global_config, name, value)
    x = standin.ones(10, dtype)[1:].reshape(1, 1, 3, 3)  # which is not aligned
    for _ in range(2):
        cudnn.executed.clear()
        cudnn.graphs.clear()
        assert F.convolution_2d(x, x).item() == 9
    assert (cudnn.graphs, cudnn.executed) == ([], [] if engine is None else [engine])


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_sources_compile(architecture, tmp_path):
    paths = launch.SOURCES / "common.cuh", *sorted(launch.SOURCES.glob("*.cu"))
    (tmp_path / "all.cu").write_text("".join(path.read_text() for path in paths))
    flags = *launch.OPTIONS, f"-arch={architecture}", "-cubin", "-Werror=all-warnings"
    subprocess.run(["nvcc", *flags, "all.cu"], cwd=tmp_path, check=True)
