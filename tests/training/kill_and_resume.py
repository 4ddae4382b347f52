"""Kill a training run at random moments, resume it each time, and compare with an unbroken run.

    python tests/training/kill_and_resume.py --kills 100

Each life gets SIGKILL, or SIGTERM or SIGINT, a random time after a random iteration. The seed
fixes those choices; where in the code a signal lands is up to the operating system.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import training
from kusari.training import extensions, triggers

STEPS_PER_KILL = 12


class Net(kusari.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(None, 4, 3)
            self.norm = L.BatchNormalization(axis=(0, 2, 3))
            self.head = L.Linear(None, 3)

    def forward(self, x):
        return self.head(F.dropout(F.relu(self.norm(self.conv(x))), 0.3))


class MeanWeights(training.Extension):
    """Has lazily sized state, and runs after the snapshot."""

    priority = -200
    total = None

    def __call__(self, trainer):
        weights = trainer.updater.get_optimizer("main").target.predictor.head.W.array
        self.total = weights.copy() if self.total is None else self.total + weights

    def serialize(self, serializer):
        self.total = serializer("total", self.total)


def augment(example):
    x, label = example
    return (x * random.uniform(0.8, 1.2) + np.random.normal(0, 0.1)).astype(np.float32), label


def train(out, steps, life, workers, pause):
    data = np.random.RandomState(0)
    examples = kusari.datasets.TupleDataset(
        data.randn(50, 1, 6, 6).astype(np.float32), data.randint(0, 3, 50).astype(np.int32)
    )
    # Until there is a snapshot, a new life has to repeat the first.
    seed = life if list(Path(out).glob("snapshot_iter_*")) else 0
    np.random.seed(seed)
    random.seed(seed)
    model = L.Classifier(Net())
    optimizer = kusari.optimizers.Adam(0.01).setup(model)
    optimizer.add_hook(kusari.optimizer_hooks.GradientNoise(1e-4))
    augmented = kusari.datasets.TransformDataset(examples, augment)
    if workers:
        batches = kusari.iterators.MultiprocessIterator(augmented, 8, n_processes=workers)
    else:
        batches = kusari.iterators.SerialIterator(augmented, 8)
    stop = triggers.EarlyStoppingTrigger(patience=steps, max_trigger=(steps, "iteration"))
    trainer = training.Trainer(training.StandardUpdater(batches, optimizer), stop, out)

    def anneal(trainer):
        optimizer.beta1 *= 0.999

    def heartbeat(trainer):
        print(trainer.updater.iteration, flush=True)
        if trainer.updater.iteration >= pause:
            sys.stdin.read()  # on a busy machine, do not finish before the signal comes

    held_out = kusari.iterators.SerialIterator(examples, 16, repeat=False)
    writer = extensions.snapshot_writers.ThreadQueueWriter()
    log, mean_weights = extensions.LogReport(), MeanWeights()
    trainer.extend(extensions.Evaluator(held_out, model))
    trainer.extend(extensions.ExponentialShift("alpha", 0.99), trigger=(1, "epoch"))
    trainer.extend(anneal, trigger=triggers.MaxValueTrigger("main/accuracy", (4, "iteration")))
    trainer.extend(log)
    trainer.extend(mean_weights)
    trainer.extend(heartbeat)
    trainer.extend(
        extensions.snapshot(writer=writer, n_retains=2, autoload=True, snapshot_on_signal=True),
        trigger=(3, "iteration"),
    )
    trainer.run()
    kusari.serializers.save_npz(Path(out, "final"), model)
    rest = [{k: v for k, v in entry.items() if k != "elapsed_time"} for entry in log.log]
    rest += [mean_weights.total.tolist(), stop.best, stop.count, random.random(), np.random.rand()]
    Path(out, "rest").write_text(json.dumps(rest))


@contextlib.contextmanager
def life_of(out, *numbers):
    command = [sys.executable, __file__, "--train", *map(str, (out, *numbers))]
    with (
        open(f"{out}.errors", "w") as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        ) as child,
    ):
        try:
            yield child
        finally:
            child.kill()


def outcome(out):
    with np.load(Path(out, "final")) as weights:
        return {key: weights[key].tobytes() for key in weights}, Path(out, "rest").read_text()


def kill_and_resume(folder, signals, seed=0, workers=0):
    """Send each of `signals` to one life, and raise AssertionError if the results differ."""
    choices, steps = random.Random(seed), STEPS_PER_KILL * len(signals) + 40
    whole, broken = Path(folder, "whole"), Path(folder, "broken")
    moments = sorted(choices.sample(range(1, steps - 40), len(signals)))
    for life, (number, moment) in enumerate(zip(signals, moments, strict=True)):
        with life_of(broken, steps, life, workers, moment + 20) as child:
            next((line for line in child.stdout if int(line) >= moment), None)
            time.sleep(choices.uniform(0, 0.01))
            os.killpg(child.pid, number)  # the group is this child and its workers
            child.stdin.close()
            last = child.stdout.read().split()[-1:] or [moment]
            assert child.wait() == -number, Path(f"{broken}.errors").read_text()
        if number != signal.SIGKILL:
            saved = [int(path.name.rpartition("_")[2]) for path in broken.glob("snapshot_iter_*")]
            assert max(saved) >= int(last[0]), "the signal's snapshot is missing"
        if (broken / "log").exists():
            json.loads((broken / "log").read_text())
    for out, life in (broken, len(signals)), (whole, 0):
        with life_of(out, steps, life, workers, steps) as child:
            child.communicate()
            assert child.returncode == 0, Path(f"{out}.errors").read_text()
    assert outcome(broken) == outcome(whole), "the resumed run differs from the unbroken one"
    return steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=0, help="processes that load the data")
    parser.add_argument("--train", nargs=5, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        return train(args.train[0], *map(int, args.train[1:]))
    kinds = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT]
    signals = random.Random(args.seed).choices(kinds, [8, 1, 1], k=args.kills)
    with tempfile.TemporaryDirectory() as folder:
        steps = kill_and_resume(folder, signals, args.seed, args.workers)
    counts = dict(collections.Counter(number.name for number in signals))
    print(f"After {counts} in {steps} iterations, weights and log are the same bit for bit.")


if __name__ == "__main__":
    main()
