"""Optimizers, hooks, files and the Trainer on a GPU, against the same run on the host."""

import pickle

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import optimizer_hooks as hooks
from kusari import optimizers, serializers, training
from kusari.training import extensions
from tests.device.waiting import no_waiting

CPU = kusari.get_device(-1)
OPTIMIZERS = [name[:-4] for name in optimizers.__all__ if name.endswith("Rule") and name[0] != "U"]
OPTIMIZERS += ["AdamW", "AMSGrad", "AdaBound", "AMSBound"]
rng = np.random.RandomState(0)
X, T = rng.randn(24, 1, 6, 6).astype(np.float32), rng.randint(3, size=24).astype(np.int32)


def network(normalized=True):
    np.random.seed(0)
    layers = [L.Convolution2D(1, 4, 3, nobias=True), L.BatchNormalization(4)][: 1 + normalized]
    pool = kusari.Sequential(F.relu, lambda h: F.max_pooling_2d(h, 2))
    return L.Classifier(kusari.Sequential(*layers, pool, L.Linear(16, 3)))


def steps(optimizer, device, count=3, dtype=np.float32):
    x, t = device.send((X.astype(dtype), T))
    for _ in range(count):
        optimizer.update(optimizer.target, x, t)


def assert_same(got, want, tolerance=1e-4):
    tables = serializers.DictionarySerializer(), serializers.DictionarySerializer()
    for table, source in zip(tables, (got, want), strict=True):
        table.save(source)
    assert tables[0].target.keys() == tables[1].target.keys()
    for key, value in tables[1].target.items():
        if value.dtype.kind in "fi":
            got = tables[0].target[key]
            np.testing.assert_allclose(got, value, tolerance, tolerance, err_msg=key)


def on_both(gpu, make, **options):
    pair = [make().setup(network().to_device(device)) for device in (gpu, CPU)]
    with no_waiting():
        steps(pair[0], gpu, **options)
    steps(pair[1], CPU, **options)
    return pair


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name, gpu, either_path):
    ours, hosts = on_both(gpu, getattr(optimizers, name))
    assert_same(ours.target, hosts.target)
    assert_same(ours, hosts, 1e-3)


HOOKS = [
    hooks.WeightDecay(0.1),
    hooks.Lasso(0.1),
    hooks.GradientClipping(0.1),
    hooks.GradientHardClipping(-0.01, 0.01),
    hooks.GradientLARS(),
    hooks.GradientNoise(1e-12),
]


@pytest.mark.parametrize("hook", HOOKS, ids=lambda hook: hook.name)
def test_hook(hook, gpu, either_path):
    pair = [optimizers.SGD().setup(network().to_device(device)) for device in (gpu, CPU)]
    for optimizer in pair:
        optimizer.add_hook(hook)
        with no_waiting():
            steps(optimizer, optimizer.target.device)
    assert_same(*(optimizer.target for optimizer in pair))


@pytest.mark.parametrize("dtype", [np.float16, kusari.mixed16])
def test_float16_with_loss_scaling(dtype, gpu, either_path):
    with kusari.using_config("dtype", dtype):
        pair = [optimizers.MomentumSGD().setup(network().to_device(d)) for d in (gpu, CPU)]
    for optimizer in pair:
        optimizer.use_fp32_update()
        optimizer.loss_scaling(scale=128)
        steps(optimizer, optimizer.target.device, dtype=np.float16)
    assert_same(*(optimizer.target for optimizer in pair), 1e-2)


def test_tied_parameters_take_their_steps_in_turn(gpu, fast_paths):
    def trained(device):
        link = L.Linear(3, 3, initialW=np.eye(3)).to_device(device)
        optimizer = optimizers.MomentumSGD().setup(model := kusari.ChainList(link))
        with link.init_scope():
            link.again = link.W
        with pytest.warns(UserWarning, match="tied"):
            for _ in range(2):
                optimizer.update(lambda: F.sum(link(device.send(X[:2, 0, 0, :3])) ** 2))
        return model

    assert_same(trained(gpu), trained(CPU))


@pytest.mark.parametrize("how", ["subclass", "hook"])
def test_users_code_sees_each_step_at_once(how, gpu, fast_paths):
    class Watching(optimizers.SGDRule):
        def update_core(self, param):
            super().update_core(param)
            seen.append(param.array.item())

    seen, link = [], L.Parameter(np.zeros(1, np.float32)).to_device(gpu)
    optimizer = optimizers.SGD(0.5).setup(link)
    if how == "hook":
        link.W.update_rule.add_hook(lambda rule, w: seen.append(w.array.item()), "watch", "post")
    else:
        link.W.update_rule = Watching(lr=0.5)
    optimizer.update(lambda: F.sum(link()))
    assert seen == [-0.5]


def test_an_overflow_skips_the_update(gpu):
    optimizer = optimizers.SGD().setup(network(False).to_device(gpu))
    optimizer.loss_scaling(scale=1e39)
    with pytest.warns(Warning, match="not finite"):
        steps(optimizer, gpu, 1)
    assert_same(optimizer.target, network(False), 0)


def test_the_optimizers_state_follows_the_model(gpu):
    moved, stayed = (optimizers.Adam().setup(network()) for _ in range(2))
    for device in CPU, gpu, CPU:
        moved.target.to_device(device)
        steps(moved, device, 1)
    steps(stayed, CPU)
    assert_same(moved.target, stayed.target)


@pytest.mark.parametrize("kind", ["npz", "hdf5", "safetensors"])
def test_files_pass_between_devices(kind, gpu, tmp_path):
    pytest.importorskip({"npz": "numpy", "hdf5": "h5py"}.get(kind, kind))
    saved = on_both(gpu, optimizers.Adam)[0]
    for device in gpu, CPU:
        loaded = optimizers.Adam().setup(network().to_device(device))
        for source, target in (saved.target, loaded.target), (saved, loaded):
            getattr(serializers, f"save_{kind}")(tmp_path / "file", source)
            getattr(serializers, f"load_{kind}")(tmp_path / "file", target)
            assert_same(target, source, 0)
        steps(loaded, device, 1)
        assert all(param.device == device for param in loaded.target.params())


def test_a_lazy_link_loads_onto_its_device(gpu, tmp_path):
    serializers.save_npz(tmp_path / "file", source := L.Linear(2, 3))
    serializers.load_npz(tmp_path / "file", link := L.Linear(3).to_device(gpu))
    assert link.W.device == gpu
    assert_same(link, source, 0)
    assert pickle.loads(pickle.dumps(link)).W.device == gpu


def trainer_on(device, out, epochs):
    model, data = network(), kusari.datasets.TupleDataset(X, T)
    optimizer = optimizers.MomentumSGD(0.05).setup(model)
    batches = kusari.iterators.SerialIterator(data, 8, shuffle=False)
    updater = training.StandardUpdater(batches, optimizer, device=device)
    trainer = training.Trainer(updater, (epochs, "epoch"), out)
    held_out = kusari.iterators.SerialIterator(data, 10, False, False)
    trainer.extend(extensions.Evaluator(held_out, model, device=device))
    trainer.extend(extensions.ParameterStatistics(model), trigger=(1, "epoch"))
    trainer.extend(extensions.FailOnNonNumber(), trigger=(1, "epoch"))
    trainer.extend(extensions.ExponentialShift("lr", 0.9), trigger=(1, "epoch"))
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["main/loss", "validation/main/accuracy"]))
    best = training.triggers.MinValueTrigger("validation/main/loss")
    trainer.extend(extensions.snapshot(filename="best"), trigger=best)
    return trainer


def test_a_trainer_runs_and_resumes(gpu, either_path, tmp_path):
    trainer_on(0, tmp_path, 2).run()
    resumed, straight = trainer_on(0, tmp_path, 4), trainer_on(-1, tmp_path / "host", 4)
    serializers.load_npz(tmp_path / "best", resumed)
    assert resumed.updater.epoch == 2
    resumed.run()
    straight.run()
    log, wanted = (trainer.get_extension("LogReport").log for trainer in (resumed, straight))
    assert log[-1]["main/loss"] < log[0]["main/loss"]
    for entry, want in zip(log, wanted, strict=True):
        assert entry | {"elapsed_time": 0} == pytest.approx(want | {"elapsed_time": 0}, abs=1e-3)


def test_a_trainer_waits_only_when_it_logs(gpu, tmp_path):
    batches = kusari.iterators.SerialIterator(kusari.datasets.TupleDataset(X, T), 8)
    updater = training.StandardUpdater(batches, optimizers.Adam().setup(network()), device=0)
    trainer = training.Trainer(updater, (2, "iteration"), tmp_path, [extensions.LogReport()])
    with no_waiting():
        trainer.run()
    assert updater.iteration == 2


def test_training_on_a_gpu_that_is_not_current(second_gpu, cupy, either_path):
    ours, hosts = on_both(second_gpu, optimizers.Adam)
    assert_same(ours.target, hosts.target)
    assert cupy.cuda.Device().id == 0


@pytest.mark.parametrize("processes", [False, True])
def test_parallel_updaters(processes, second_gpu):
    def run(devices):
        optimizer = optimizers.MomentumSGD().setup(network(False))
        data = kusari.datasets.TupleDataset(X, T)
        batches = [kusari.iterators.SerialIterator(data[i::2], 4, shuffle=False) for i in (0, 1)]
        if processes:
            with pytest.warns(UserWarning, match="lr"):
                updater = training.updaters.MultiprocessParallelUpdater(
                    batches, optimizer, devices=devices
                )
        else:
            updater = training.ParallelUpdater(batches[0], optimizer, devices=devices)
        with no_waiting():
            updater.update()
            updater.update()
        return optimizer.target

    assert_same(run({"main": 0, "second": 1}), run({"main": -1, "second": -1}))
