import functools
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from kusari.datasets import TransformDataset
from kusari.iterators import MultiprocessIterator, streams


def loading(transform, size=8, batch_size=4, **options):
    options = {"repeat": False, "shuffle": False, "n_processes": 2, **options}
    return MultiprocessIterator(TransformDataset(range(size), transform), batch_size, **options)


def draw(_):
    return np.random.rand(), random.random()


# Where workers are spawned, they find these by name.
def process_id(_):
    return os.getpid()


def die_at_six(die, i):
    return die() if i == 6 else i


def kill_self():
    os.kill(os.getpid(), 9)


def refuse(i):
    class Unpicklable(Exception):
        pass

    raise Unpicklable("no such record")


def lock(_):
    return threading.Lock()


def large(i):
    return np.full(i * 300_000, i)


def slow_then_stuck(i):
    time.sleep(0.1 if i < 4 else 600)


def uniform(_):
    return np.random.rand()


def flat(iterator):
    with iterator:
        return np.ravel([example for batch in iterator for example in batch]).tolist()


@pytest.fixture(autouse=True)
def _nothing_is_left_behind():
    before = set(multiprocessing.active_children()), set(threading.enumerate())
    yield
    assert set(multiprocessing.active_children()) <= before[0]
    # On Windows, multiprocessing keeps a thread that hands sockets to children.
    assert {t for t in threading.enumerate() if not t.name.endswith("(_serve)")} <= before[1]


def test_no_random_number_repeats_across_workers_passes_or_iterators():
    one, other = loading(draw, maxtasksperchild=1), loading(draw)
    draws = flat(one) + flat(other)
    one.reset()
    draws += flat(one)
    with loading(draw, repeat=True) as endless:
        draws += np.ravel([next(endless) for _ in range(4)]).tolist()
    assert len(set(draws)) == len(draws) == 80


def test_draws_follow_the_seed_and_not_the_number_of_workers():
    def run(seed, n_processes):
        np.random.seed(seed)
        return flat(loading(draw, n_processes=n_processes))

    assert run(1, 1) == run(1, 3) != run(2, 3)


@pytest.mark.parametrize("drawn", [0, 1, 311, 312, 313])
def test_taking_a_seed_leaves_the_global_draws_alone(drawn):
    np.random.rand(drawn)
    assert streams.new_seed() != streams.new_seed()
    assert (np.random.rand(2000) == np.random.RandomState(0).rand(drawn + 2000)[drawn:]).all()


def test_workers_are_replaced_on_request():
    assert len(set(flat(loading(process_id, 16, maxtasksperchild=2)))) == 4


@pytest.mark.parametrize("maxtasksperchild", [None, 1])
@pytest.mark.parametrize(
    "die, message",
    [
        (functools.partial(os._exit, 37), "status 37"),
        (functools.partial(sys.exit, 3), "status 3"),
        (kill_self, "status 9" if sys.platform == "win32" else r"signal 9 \(SIGKILL\)"),
    ],
)
def test_a_workers_death_is_reported(die, message, maxtasksperchild):
    iterator = loading(functools.partial(die_at_six, die), 20, maxtasksperchild=maxtasksperchild)
    assert next(iterator) == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match=message):
        next(iterator)


def test_errors_keep_the_workers_traceback():
    with pytest.raises(RuntimeError, match=r"(?s)example 0.*in refuse.*no such record"):
        flat(loading(refuse))
    with pytest.raises(TypeError, match="sending its examples"):
        flat(loading(lock))


def test_large_and_uneven_examples_arrive_whole_and_writable():
    with loading(large, 4) as iterator:
        for i, x in enumerate(next(iterator)):
            assert x.flags.writeable and x.sum() == i * i * 300_000


def test_a_slow_batch_warns_and_a_stuck_worker_is_ended():
    iterator = loading(slow_then_stuck, dataset_timeout=0.01)
    with iterator, pytest.warns(MultiprocessIterator.TimeoutWarning):
        next(iterator)


def test_dropping_the_iterator_ends_its_workers():
    before = len(multiprocessing.active_children())
    iterator = loading(draw)
    next(iterator)
    assert len(multiprocessing.active_children()) == before + 2
    del iterator
    assert len(multiprocessing.active_children()) == before


SCRIPT = """
import multiprocessing, os, sys, time
import numpy as np
import kusari

def product(i):
    time.sleep(600 * (i > 1))
    x = np.full((256, 256), i + 1, np.float32)
    return float(kusari.functions.matmul(x, x).array[0, 0]), np.random.rand()

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    product(0)  # starts the native threads
    np.random.seed(0)
    data = kusari.datasets.TransformDataset(range(4), product)
    iterator = kusari.iterators.MultiprocessIterator(data, 2, shuffle=False, n_processes=2)
    print(next(iterator), flush=True)
    if sys.argv[2] == "killed":
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(
    "method, end",
    [("fork", "exits"), ("fork", "killed"), ("spawn", "killed"), ("forkserver", "exits")],
)
def test_every_start_method_gives_one_result_and_outlives_no_parent(tmp_path, method, end):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"there is no {method} here")
    (tmp_path / "main.py").write_text(SCRIPT)
    # The pipe ends only when the workers, which hold it too, have gone.
    command = [sys.executable, tmp_path / "main.py", method, end]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60).stdout
    first, second = flat(loading(uniform, 2))
    assert output.strip() == str([(256.0, first), (1024.0, second)])


def test_spawning_without_a_main_guard_fails_without_hanging(tmp_path):
    (tmp_path / "main.py").write_text(
        "import multiprocessing, numpy, kusari\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "next(kusari.iterators.MultiprocessIterator(numpy.ones(10**6), 2, n_processes=1))\n"
    )
    command = [sys.executable, tmp_path / "main.py"]
    assert "status 1" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
