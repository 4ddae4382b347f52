"""A resumed run draws on the GPU what the uninterrupted one drew."""

import json
import subprocess
import sys

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import serializers, training


def noisy_run(cupy, gpu, out, seed, resume=None):
    """Return the noise of each step and the last weights. Iterations 2, 4 and 6 are saved."""
    np.random.seed(0)
    cupy.random.seed(seed)
    model, noise = L.Linear(33, 2).to_device(gpu), []

    def loss(x):
        # cuRAND draws the first two, and CuPy's own kernels the third, from a separate counter.
        drawn = F.dropout(x).array, cupy.random.normal(size=3), cupy.random.standard_gamma(2.0, 3)
        noise.append([part.tolist() for part in drawn])
        return F.sum(model(drawn[0]))

    iterator = kusari.iterators.SerialIterator(np.ones((8, 33), np.float32), 2)
    optimizer = kusari.optimizers.SGD().setup(model)
    updater = training.StandardUpdater(iterator, optimizer, device=gpu, loss_func=loss)
    trainer = training.Trainer(updater, (6, "iteration"), out)
    trainer.extend(training.extensions.snapshot(), trigger=(2, "iteration"))
    if resume:
        serializers.load_npz(resume, trainer)
    trainer.run()
    return noise, model.W.array.tolist()


def test_a_resumed_run_draws_the_same_noise(cupy, gpu, tmp_path):
    noise, weights = noisy_run(cupy, gpu, tmp_path, seed=1)
    for kind in range(3):
        assert len({str(step[kind]) for step in noise}) == 6
    resumed = noisy_run(cupy, gpu, tmp_path / "b", seed=2, resume=tmp_path / "snapshot_iter_2")
    assert resumed == (noise[2:], weights)


def test_the_users_seed_still_decides_after_a_snapshot(cupy, gpu, tmp_path):
    first, again, other = (noisy_run(cupy, gpu, tmp_path, seed)[0] for seed in (1, 1, 2))
    assert first == again
    assert first[-1] != other[-1]


def with_seeds(cupy, gpu, folder, seeds):
    noisy_run(cupy, gpu, folder, seed=1)
    with np.load(folder / "snapshot_iter_2") as file:
        entries = dict(file)
    record = json.loads(str(entries["resume/checkpoint"])) | {"gpu_seeds": seeds}
    serializers.save_npz(folder / "edited", entries | {"resume/checkpoint": json.dumps(record)})
    return folder / "edited"


def test_a_gpu_that_is_gone_is_passed_over(cupy, gpu, tmp_path):
    snapshot = with_seeds(cupy, gpu, tmp_path, {"99": 5})
    assert len(noisy_run(cupy, gpu, tmp_path, seed=1, resume=snapshot)[0]) == 4


def test_a_bad_seed_is_refused_at_the_load(cupy, gpu, tmp_path):
    snapshot = with_seeds(cupy, gpu, tmp_path, {"0": -1})
    with pytest.raises(ValueError, match="GPU 0 has the seed -1"):
        noisy_run(cupy, gpu, tmp_path, seed=1, resume=snapshot)


def test_a_run_on_the_cpu_does_not_import_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    script = (
        "from kusari.training.checkpoint import Checkpoint\n"
        "record = Checkpoint.capture(None, {}).record()\n"
        "assert 'gpu_seeds' not in record\n"
        "Checkpoint.from_record(record | {'gpu_seeds': {'0': 1}}).restore_random_streams()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
