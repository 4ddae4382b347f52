"""How many kernels a step launches, and on how many blocks."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from benchmarks import kusari_side
from benchmarks.cases import GPU_WORKLOADS
from kusari import optimizer_hooks, optimizers
from tests.idle_gpu.runtime import MULTIPROCESSORS, recorded


@pytest.mark.parametrize(
    "name, most", [("resnet-50", 799), ("lstm", 80), ("transformer", 125), ("ctc", 22)]
)
def test_launches_in_a_step(name, most, gpu, monkeypatch):
    monkeypatch.setattr(kusari_side, "device", gpu)
    builder, sizes = GPU_WORKLOADS[name]
    step = getattr(kusari_side, builder)(**sizes)
    step()
    with recorded() as (launches, waits):
        step()
    assert len(launches) <= most and not waits


def zero_grads(link):
    for param in link.params():
        param.grad = param.xp.zeros_like(param.array)


@pytest.mark.parametrize("name", ["SGD", "MomentumSGD", "Adam", "AdamW"])
def test_an_update_is_one_launch_and_its_decay_another(name, gpu):
    model = L.Linear(3, 3).repeat(300).to_device(gpu)
    optimizer = getattr(optimizers, name)().setup(model)
    zero_grads(model)
    optimizer.update()
    for count in 1, 2:
        with recorded() as (launches, _):
            optimizer.update()
        assert [launch.name for launch in launches] == ["update_all"] * count
        optimizer.add_hook(optimizer_hooks.WeightDecay(0.1), f"decay {count}")


def clipped(x):
    link = L.Parameter(x.array).to_device(0)
    zero_grads(link)
    optimizer_hooks.GradientClipping(1)(optimizers.SGD().setup(link))
    return x


REDUCTIONS = {
    "batch norm": lambda x: F.batch_normalization(x, *[x.xp.ones(64, x.dtype)] * 2),
    "group norm": lambda x: F.group_normalization(x, 4, *[x.xp.ones(64, x.dtype)] * 2),
    "bias": lambda x: F.bias(x, kusari.Variable(x.xp.ones(64, x.dtype))),
    "sum": F.sum,
    "means of channels": lambda x: F.mean(x, (0, 2, 3)),
    "means of examples": lambda x: F.mean(x, (1, 2, 3)),
    "maxima of channels": lambda x: F.max(x, (0, 2, 3)),
    "clipping": clipped,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_large_reductions_fill_the_gpu(name, channels_last, dtype, cupy, paths, monkeypatch):
    x = kusari.Variable(cupy.empty((8, 64, 64, 64), dtype))
    x = F.transpose(x, (0, 3, 1, 2)) if channels_last else x
    large = []

    def watched(method):
        def reduce(array, *args, **kwargs):
            first = len(launches)
            result = method(array, *args, **kwargs)
            if array.size >= 2**20:
                large.append(launches[first])
            return result

        return reduce

    for method in "sum", "max", "min", "mean":
        monkeypatch.setattr(cupy.ndarray, method, watched(getattr(cupy.ndarray, method)))
    with recorded() as (launches, _):
        y = REDUCTIONS[name](x)
        y.grad = cupy.ones(y.shape, dtype)
        y.backward()
    large += [launch for launch in launches if launch.name.startswith("partial_")]
    assert large and min(launch.blocks for launch in large) >= MULTIPROCESSORS, large
