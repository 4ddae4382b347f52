"""CuPy accepts every call of Kusari's, gives the host's shapes and dtypes, and never waits."""

import re

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import optimizers, serializers, training
from kusari.backends import cuda
from kusari.kernels.gpu import launch
from tests.device import test_links, test_table, test_training
from tests.idle_gpu.runtime import recorded

CPU = kusari.get_device(-1)


def kinds(arrays):
    return [None if x is None else (x.shape, x.dtype) for x in arrays]


# CuPy links to cuFFT directly, so that cannot be redirected. A kernel counts what a mask selects.
ROWS = [row for row in test_table.ROWS if not row.name.startswith(("fft", "ifft", "get_item-4"))]


@pytest.mark.parametrize("row", ROWS, ids=test_table.name_of)
def test_row(row, gpu, paths):
    for dtype in row.dtypes:
        order = row.order if dtype == "float64" else min(row.order, 1)
        with recorded() as (_, waits):
            found = test_table.results(row, dtype, order, gpu)
        assert not waits or row.name.startswith(test_table.WAITING)
        assert kinds(found) == kinds(test_table.results(row, dtype, order, CPU))


@pytest.mark.parametrize("text", test_links.LINKS)
def test_link_on_the_gpu_that_is_not_current(text, cupy, paths):
    found, wanted = (test_links.exercise(text, kusari.get_device(n))[0] for n in (1, -1))
    assert kinds(found) == kinds(wanted) and {x.device.id for x in found} == {1}


@pytest.mark.parametrize("name", test_training.OPTIMIZERS)
def test_optimizer_with_every_hook(name, gpu, paths):
    optimizer = getattr(optimizers, name)().setup(test_training.network().to_device(gpu))
    for hook in test_training.HOOKS:
        optimizer.add_hook(hook)
    with recorded() as (_, waits):
        test_training.steps(optimizer, gpu)
    assert optimizer.t == 3 and not waits


def test_a_trainer_runs_and_resumes(gpu, paths, tmp_path, monkeypatch):
    # Here every test of values on the GPU comes out false.
    monkeypatch.setattr(training.extensions.FailOnNonNumber, "__call__", lambda *args: None)
    test_training.trainer_on(0, tmp_path, 1).run()
    serializers.load_npz(tmp_path / "best", resumed := test_training.trainer_on(0, tmp_path, 2))
    resumed.run()
    assert resumed.updater.epoch == 2


@pytest.mark.parametrize("ignore_label", [255, 0, -1, None])
def test_an_ignored_label_costs_no_wait(ignore_label, cupy, paths):
    x, t = kusari.Variable(cupy.ones((4, 3, 5), np.float32)), cupy.ones((4, 5), np.int32)
    with recorded() as (_, waits):
        F.softmax_cross_entropy(x, t, ignore_label=ignore_label).backward()
    assert not waits


def test_a_wait_is_noticed(cupy):
    with recorded() as (_, waits):
        cupy.ones(2).get()
    assert waits


LAYOUTS = {
    "slice": lambda x: x[:, 1:3],
    "channels-last": lambda x: x.transpose(0, 3, 1, 2),
    "reversed": lambda x: x[::-1],
    "broadcast": lambda x: cuda.cupy.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_passes_between_gpus(layout, cupy):
    x = LAYOUTS[layout](cupy.ones((2, 3, 4, 5), np.float32))
    with cupy.cuda.Device(1):
        targets = [LAYOUTS["reversed"](cupy.empty(x.shape, x.dtype)) for _ in range(2)]
    kusari.backend.copyto(targets[0], x)
    copies = [
        cuda.to_gpu(x, 1),
        cuda.copy(x, out_device=1),
        cuda.copy(x, targets[1]),
        F.copy(x, 1).array,
        kusari.dataset.to_device(1, x),
        L.Parameter(x).to_device(1).W.array,
    ]
    assert {(y.device.id, y.shape) for y in copies} == {(1, x.shape)}


def test_a_network_spans_gpus(cupy, paths):
    near = kusari.Sequential(L.Convolution2D(3, 4, 3), L.BatchNormalization(4)).to_device(0)
    far = L.Convolution2D(4, 2, 3).to_device(1)
    for link in near, far:
        link.cleargrads()
    y = far(F.copy(near(cupy.ones((2, 3, 8, 8), np.float32)), 1))
    F.sum(F.copy(y, 0)).backward()
    assert (near[0].W.grad.device.id, far.W.grad.device.id) == (0, 1)


@pytest.mark.parametrize("architecture", ["70", "90"])
@pytest.mark.parametrize("source", sorted(path.stem for path in launch.SOURCES.glob("*.cu")))
def test_the_source_compiles(source, architecture, cupy):
    code = launch.code_of(source)
    binary, _ = cupy.cuda.compiler.compile_using_nvrtc(code, launch.OPTIONS, architecture)
    assert all(name.encode() in binary for name in re.findall(r"^KERNEL (\w+)", code, re.M))
