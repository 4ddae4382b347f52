"""The binding, the thread pool and the cache of buffers."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kusari.kernels import elementwise, native, products
from kusari.kernels.dispatch import plain_versions
from kusari.kernels.windows import Windows, windows_over

own_memory = pytest.mark.skipif(
    sys.platform != "linux" or "san.so" in os.environ.get("LD_PRELOAD", ""),
    reason="reads /proc, and the sanitizer manages memory itself",
)


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_every_accelerated_kernel_has_a_native_version(build):
    whole_for_gpus = {"rows_of", "spelled", "stack", "weighted_total"}
    assert {name for name in plain_versions if not hasattr(build, name)} <= whole_for_gpus


def test_other_kinds_of_arrays_take_the_plain_version(build):
    unaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
    swapped = np.ones(4, np.dtype(np.float32).newbyteorder())
    for x in unaligned, swapped, np.ones(4), np.ones((0, 3), "f"), np.ones((1,) * 9, "f"):
        assert build.shift(x, 1.0) is NotImplemented
        np.testing.assert_array_equal(elementwise.shift(x, 1.0), x + 1)


def test_read_only_and_overlapping_targets_are_declined(build):
    x = np.arange(40, dtype=np.float32)
    assert build.add_into(x[1:], x[:-1]) is NotImplemented
    x.flags.writeable = False
    assert build.add_into(x, x) is NotImplemented


def test_no_arguments_crash_a_kernel(build, draw, rng):
    """Plausible calls of every kernel with one argument replaced at random."""
    windows = windows_over((4, 5), (3, 3), (1, 1), (1, 1), (1, 1))
    image, matrix, row = draw(2, 3, 4, 5), draw(6, 3), draw(3)
    labels, numbers, pair = np.zeros(6, np.int32), np.zeros(image.shape, np.int32), draw(2, 3)
    calls = [
        [image, draw(3, 3, 3, 3), row, windows, 1, True],
        [image, draw(3, 1, 3, 3), row, windows, 3, True],
        [image, image, windows, 1, True],
        [image, numbers, windows], [image, windows], [image, windows, 1.0], [image, (0, 1), 1.0],
        [matrix], [matrix, matrix], [matrix, matrix.T], [matrix, labels], [matrix, (2, 2)],
        [matrix, labels, draw(6)], [matrix, matrix, row], [matrix, row, row, row],
        [matrix, row, row, 1.0], [matrix, matrix, row, 1.0], [matrix, matrix, row, row, row, row],
        [matrix.copy(), matrix, matrix.copy(), 1.0, 1.0], [matrix, 1], [matrix, matrix, 1],
        [image, numbers, 1], [image, numbers, 1, 4], [image, pair, pair], [matrix.astype("e")],
        [image, pair, pair, draw(2, 3, 5)], [image, image, image, None, True, 1.0],
        [image, image, image, draw(4, 4), image, draw(2, 3, 4, 1), image, True, 1.0],
        [image, image, image, None, True, 1.0, np.ones((2, 625), np.int32), 0.5],
        [np.ones(625, np.int32), 9, 0.5], [np.ones(625, np.int32), 9, 2], [matrix, labels[:1], 1.0],
    ]  # fmt: skip

    def odd_windows():
        fields = [list(field) for field in windows]
        fields[rng.randint(6)][rng.randint(2)] = int(rng.choice([-1, 0, 1, 2, 9, 2**40, 2**62]))
        return Windows(*map(tuple, fields))

    makers = [
        lambda: draw(*rng.randint(1, 7, rng.randint(6))),
        lambda: rng.randint(-9, 99, rng.choice([1, 6])).astype(np.int32),
        lambda: tuple(int(n) for n in rng.randint(-2, 9, rng.randint(4))),
        lambda: [None, -1, 0, 2**70, np.nan, "text"][rng.randint(6)],
        odd_windows,
    ]
    outcomes = set()
    for name in sorted(plain_versions.keys() & set(dir(build))):
        for call in calls * 12:
            args = list(call)
            position = rng.randint(len(args))
            maker = odd_windows if args[position] is windows else makers[rng.randint(len(makers))]
            args[position] = maker()
            with contextlib.suppress(MemoryError):
                outcomes.add(getattr(build, name)(*args) is NotImplemented)
    assert outcomes == {True, False}


def test_impossible_sizes_raise_memory_error(build):
    column = np.broadcast_to(np.float32(1), (2**30, 1))
    with pytest.raises(MemoryError, match="4 EiB in the kernel 'add'"):
        build.add(column, column.T)


def run_on(build, code):
    """Run `code` in a new process, with this build as `kernels`."""
    start = f"import numpy as np, {build.__name__} as kernels\n"
    result = python(start + textwrap.dedent(code))
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_python_exits_while_daemon_threads_are_in_kernels(build):
    code = """
        import threading, time
        x = np.ones((200, 200), "f")
        def serve():
            while True:
                kernels.matmul(x, x)
        class SlowToGo:  # so that the threads return while Python is exiting
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        import json
        json.last = SlowToGo()
        kernels.set_threads(2)
        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.05)
    """
    run_on(build, code)


@own_memory
@pytest.mark.parametrize("threads_at_first", [1, 4])
def test_threads_that_find_no_memory_raise_and_recover(build, threads_at_first):
    code = f"""
        import resource
        x, wide = np.ones((1000, 1000), "f"), np.broadcast_to(np.float32(1), (1 << 14, 1 << 14))
        kernels.matmul(x, x)  # leaves its result's buffer, so that the tasks are what fails
        kernels.set_threads({threads_at_first})
        kernels.scale(x, 2.0)
        kernels.set_threads(4)
        limits = resource.getrlimit(resource.RLIMIT_AS)
        held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held, limits[1]))
        for kernel, args in (kernels.matmul, (x, x)), (kernels.scale, (wide, 2.0)):
            try:
                kernel(*args)
            except MemoryError as error:
                message = str(error)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(message, (kernels.matmul(x, x) == 1000).all())
    """
    assert re.match(r"Unable to allocate 1 GiB in the kernel 'scale'.* True", run_on(build, code))


@own_memory
def test_the_cache_gives_memory_back_when_only_small_calls_follow(build):
    code = """
        import resource
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
        large, small = np.broadcast_to(np.float32(1), 16 << 20), np.ones(4, "f")
        before = resident()
        kernels.scale(large, 2.0)
        for calls in 10_000, 100_000:
            for _ in range(calls):
                kernels.scale(small, 2.0)
            print(resident() - before)
    """
    soon, later = map(int, run_on(build, code).split())
    assert soon >= 60 and later < 8


def test_a_buffer_is_not_reused_while_a_view_lives(build):
    x = np.ones(100_000, np.float32)
    view = build.scale(x, 2.0)[5:9]
    others = [build.scale(x, 3.0) for _ in range(4)]
    assert (view == 2).all() and not any(np.shares_memory(view, other) for other in others)


def test_results_repeat_bit_for_bit_also_from_several_threads(build, draw):
    a, b = draw(50, 3000), draw(3000, 40)
    wanted = build.matmul(a, b)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: build.matmul(a, b), range(40)):
            np.testing.assert_array_equal(result, wanted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_kernels_work_in_a_forked_child(draw):
    a = draw(300, 300)
    wanted = products.matmul(a, a)
    if (child := os.fork()) == 0:
        os._exit(0 if np.array_equal(products.matmul(a, a), wanted) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.delenv("KUSARI_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert native.default_threads() == 5
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("MPI_LOCALNRANKS", str(os.cpu_count()))
    assert native.default_threads() == 1


def test_instruction_set_can_be_chosen():
    code = "from kusari.kernels import native; print(native.instruction_set)"
    assert python(code, KUSARI_ISA="baseline").stdout == "baseline\n"
    assert "KUSARI_ISA is 'mmx'" in python(code, KUSARI_ISA="mmx").stderr


def test_without_the_native_module_it_warns_once_and_works():
    result = python(
        "import sys; sys.modules['kusari._native.baseline'] = None\n"
        "import numpy, kusari\n"
        "x = numpy.ones((1, 1, 3, 3), 'f')\n"
        "print(kusari.functions.convolution_2d(x, x).item())",
        KUSARI_ISA="",
    )
    assert result.stdout == "9.0\n" and result.stderr.count("native kernels did not load") == 1


def test_many_threads_on_few_cores_finish_every_task(build):
    x = np.arange(1 << 20, dtype=np.float32)
    for round_, threads in enumerate([33, 2, 64, 5] * 10):
        build.set_threads(threads)
        part = x[: len(x) >> round_ % 5]
        assert (build.shift(part, float(round_)) == part + round_).all()
        time.sleep(0.003 * (round_ % 3 == 0))  # long enough for the workers to fall asleep
