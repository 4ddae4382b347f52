"""The fused kernels and cuDNN against the plain kernels in float64, at sizes that span blocks."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.backends import cuda
from kusari.kernels import dispatch
from kusari.kernels.gpu import VERSIONS, samples, sequences, verdicts
from kusari.kernels.windows import windows_over
from tests.device.standin import cudnn

rng = np.random.RandomState(0)


def normal(*shape):
    return rng.randn(*shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def spoiled(x, *values):
    x.reshape(len(x), -1)[: len(values), 1] = values
    return x.astype(float)


def masked_lattices(*sizes):
    for name, (logits, *rest) in samples.lattices(rng, *sizes):
        logits[:, 1, 2], logits[-1, 3] = -1e30, np.nan  # the last sample ends before its NaN
        yield name, (logits, *rest)


FAR = normal(70, 12) + 1e4
CASES = [
    *(
        case
        for shape in [(1, 1), (2, 1100), (300, 8), (9, 260)]
        for case in samples.matrices(rng, *shape)
    ),
    ("column_moments", (FAR.astype(float),)),
    ("batch_norm", (*samples.normal(rng, 1, 5, 4), *np.ones((2, 4)), (None, None), 1e-5, 0.9)),
    ("softmax", (spoiled(normal(3, 5), np.nan, np.inf, -np.inf),)),
    ("relu", (spoiled(normal(3, 5), np.nan, np.inf, -np.inf),)),
    ("cross_entropy", (spoiled(normal(3, 5), np.nan, np.nan, -np.inf), ints(-1, 0, 0))),
    (
        "max_pool",
        (
            spoiled(normal(2, 3, 9).round(), np.nan, -np.inf),
            windows_over((9,), (3,), (2,), (1,), (1,), False),
        ),
    ),
    *samples.images(rng, (9,), (3,), (2,), (1,), False),
    *samples.images(rng, (4, 5, 3), (2, 3, 3), (1, 2, 3), (1, 2, 0), False),
    *samples.layers(rng, (17, 3, 0), 5),
    *samples.layers(rng, (2, 1), 130),
    *(
        case
        for sizes in [(7, 3, 1), (6, 5, 3), (12, 140, 1), (30, 20, 2), (2, 300, 1)]
        for case in masked_lattices(*sizes)
    ),
    *samples.heads(rng, 8, 8, 8),
    *samples.labels(rng, 300, 2),
    *samples.stacks(rng, 300, 2, 3),
    *samples.stacks(rng, 2),
    *samples.products(rng, (), 1, 1, 1),
    *samples.products(rng, (2, 1, 3, 2), 1, 5, 3),
    *samples.heads(rng, 70, 264, 64),
]


def assert_agrees(name, args):
    rtol, atol = (5e-3, 5e-3) if name.startswith("attention") else (2e-5, 5e-5)
    found = verdicts.results(VERSIONS[name].run, verdicts.on_gpu(name, args))
    for got, want in zip(found, verdicts.on_host(name, args), strict=True):
        np.testing.assert_allclose(got, want, rtol, atol)


def test_every_gpu_version_is_checked_on_first_use():
    assert set(VERSIONS) == {name for name, _ in samples.for_first_use()}


@pytest.mark.parametrize("name, args", CASES, ids=[name for name, _ in CASES])
def test_against_the_plain_kernel(name, args, gpu, fast_paths):
    if not dispatch.gpu_path_is_on(VERSIONS[name].path):
        pytest.skip("needs cuDNN")
    assert_agrees(name, args)


@pytest.mark.parametrize("name, args", list(samples.layers(rng, (9, 9, 4, 1), 33)))
def test_large_lstm_layers_take_their_products_from_cublas(name, args, fast_paths, monkeypatch):
    monkeypatch.setattr(sequences, "_SMALL_PRODUCT", 0)
    assert_agrees(name, args)


VIEWS = [
    lambda x: x,
    lambda x: x.swapaxes(-1, -2),
    lambda x: x[..., ::-1],
    lambda x: x[..., ::-1, :],
    lambda x: x.swapaxes(0, -2),
    lambda x: x.swapaxes(0, -1)[::-1],
    lambda x: np.broadcast_to(x[:1], x.shape),
]


@pytest.mark.parametrize("ndim", [2, 4])
@pytest.mark.parametrize("view", range(len(VIEWS)))
def test_products_of_views(view, ndim, gpu, fast_paths):
    x, inner = normal(*[7] * ndim), (slice(1, 6),) * ndim
    for other in VIEWS:
        found, wanted = (F.matmul(VIEWS[view](z[inner]), other(z[inner])) for z in (gpu.send(x), x))
        np.testing.assert_allclose(found.array.get(), wanted.array, atol=1e-5)


def test_views_that_begin_anywhere(gpu, fast_paths):
    """Wide loads need addresses that are multiples of 16 bytes."""
    flat = normal(1 + 12 * 8)

    def results(device):
        x = device.send(flat)[1:].reshape(12, 8)
        return F.relu(x), F.add(x, x), F.sum(x, 0), F.batch_normalization(x, x[0], x[1])

    for got, want in zip(results(gpu), results(kusari.get_device(-1)), strict=True):
        np.testing.assert_allclose(got.array.get(), want.array, atol=1e-5)


def test_sums_of_channels_last_images(gpu, fast_paths):
    x = normal(3, 4, 5, 6)
    images = F.transpose(gpu.send(x), (0, 3, 1, 2))
    np.testing.assert_allclose(F.sum(images, (0, 2, 3)).array.get(), x.sum((0, 1, 2)), atol=1e-5)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("queries", [8, 24, 32])
def test_attention_in_float16(queries, padded, causal, gpu, fast_paths):
    arrays = [normal(2, n, 3, 16).astype(np.float16).swapaxes(1, 2) for n in (queries, 24, 24)]
    mask = np.arange(24) >= np.array([0, 20]).reshape(2, 1, 1, 1)
    if padded:
        arrays[1][1, :, 0] = arrays[2][1, :, 0] = np.nan

    def results(device, dtype):
        inputs = [kusari.Variable(device.send(x.astype(dtype))) for x in arrays]
        options = {"mask": device.send(mask) if padded else None, "causal": causal}
        y = F.scaled_dot_product_attention(*inputs, **options)
        first = kusari.grad([F.sin(y)], inputs)
        (slope,) = kusari.grad([F.sin(y)], inputs[:1], enable_double_backprop=True)
        return [cuda.to_cpu(x.array) for x in (y, *first, *kusari.grad([slope], inputs[2:]))]

    wanted = results(kusari.get_device(-1), np.float64)
    for got, want in zip(results(gpu, np.float16), wanted, strict=True):
        assert got.dtype == np.float16
        np.testing.assert_allclose(got, want, atol=1e-2 * np.abs(want).max())


def test_attention_reaches_cudnn(standin, fast_paths):
    x = kusari.Variable(standin.ones((1, 2, 4, 8), np.float16))
    cudnn.executed.clear()
    F.sum(F.scaled_dot_product_attention(x, x, x, causal=True)).backward()
    assert len(cudnn.executed) == 2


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
    assert kusari.autograd.peek(F.relu(F.max_pooling_2d(F.relu(h + h), 2))).strides[1] == 4


@pytest.mark.parametrize("axis", range(4))
def test_joined_images_stay_channels_last(axis, gpu, fast_paths):
    x = normal(2, 3, 4, 5)
    images = F.transpose(gpu.send(x), (0, 3, 1, 2))
    joined = F.concat([images, images * 2], axis)
    assert kusari.autograd.peek(joined).strides[1] == 4
    wanted = np.concatenate([z.transpose(0, 3, 1, 2) for z in (x, 2 * x)], axis)
    np.testing.assert_array_equal(joined.array.get(), wanted)


@pytest.mark.parametrize("cut", [F.separate, lambda x: F.split_axis(x, [1, 1, 2], 0)])
def test_pieces_are_views(cut, gpu):
    whole = kusari.Variable(gpu.xp.zeros((3, 2, 2), np.float32))
    cut(whole)[-1].array[...] = 1
    assert whole.array.get().sum((1, 2)).tolist() == [0, 0, 4]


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
