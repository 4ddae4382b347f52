"""What ``kusari run`` does about NumPy 2, Python 2 and a missing CuPy."""

import importlib.util

import pytest

without_cupy = pytest.mark.skipif(importlib.util.find_spec("cupy"), reason="CuPy is installed")


def test_calls_of_numpy_1_work(kusari_run):
    kusari_run("""
        import pickle
        import numpy as np

        rows = [[1], [2, 3], [4, 5, 6]]
        for make in np.array, np.asarray, np.asanyarray:
            assert make(rows).dtype == object and make(rows).tolist() == rows
        pairs = [(np.full(3, n), n) for n in range(5)]
        np.random.seed(0)
        shuffled = np.random.permutation(pairs)
        assert shuffled.shape == (5, 2) and all(x[0] == n for x, n in shuffled)
        assert shuffled[:, 1].tolist() == np.random.RandomState(0).permutation(5).tolist()
        assert np.random.choice(rows) in rows

        assert np.lib.pad([1], 1, "constant").tolist() == [0, 1, 0]
        assert np.cast["float32"](2).dtype == np.cast[np.float32]([1]).dtype == np.float32
        assert np.float32 in np.sctypes["float"] and np.int8 not in np.sctypes["uint"]
        assert np.reshape([1, 2, 3, 4], newshape=(2, 2), order="F").tolist() == [[1, 3], [2, 4]]
        assert np.reshape(np.ones(4), (4, 1)).shape == (4, 1)
        if not np.__version__.startswith("2.0."):
            assert np.reshape(np.ones(4), shape=(4, 1)).shape == (4, 1)
        assert np.array([1, 2], copy=False).tolist() == [1, 2]
        assert np.fromstring(b"ab", np.uint8).tolist() == [97, 98]

        class Holder:
            convert = np.array

        assert Holder().convert([1]).tolist() == [1]
        assert pickle.loads(pickle.dumps(np.array)) is np.array
    """)


def test_todays_libraries_still_get_numpy_2s_error(kusari_run, tmp_path):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    rows = "import numpy as np\ndef stack(): return np.array([[1], [2, 3]])\n"
    (folder / "modern.py").write_text(rows)
    (folder / "chainerish.py").write_text(f"import chainer\n{rows}")
    kusari_run("""
        import sys, unittest
        sys.path.append("site-packages")
        import chainerish, modern, numpy as np

        assert chainerish.stack().dtype == object
        unittest.TestCase().assertRaises(ValueError, modern.stack)
        with unittest.TestCase().assertRaises(ValueError):
            np.array([[1], [2, 3]], np.float32)
    """)


ERRORS = {
    "chainer.links.Linear(2, 2)(np.ones((1, 2), 'f') / np.sqrt(2))": "NumPy 2",
    "np.ones(2).itemset(0, 1)": "NumPy 2 has changed this. Write a[index] = value",
    "np.ones(2, np.uint8) + 300": "NumPy 2",
    "np.random.RandomState(0).permutation([[1], [2, 3]])": "dtype=object",
    "exec('try: pass\\nexcept OSError, e: pass\\nprint 1')": "fissix",
    "xrange(3)": "fissix",
    "pickle.loads(b'\\x80\\x02U\\x01\\xff.')": "latin1",
    "chainer.functions.relu(np.ones(1), use_cudnn=False)": "--chainer 1",
    "chainer.functions.dropout(np.ones(1), 0.5, False)": "--chainer 1",
    "chainer.links.BatchNormalization(1)(np.ones((2, 1), 'f'), True)": "--chainer 1",
    "exec('from chainer import FunctionSet')": "--chainer 1",
    "1 / 0": "division by zero",
    "exec('1 +* 2')": "invalid syntax",
}


def test_an_error_that_comes_of_age_ends_with_advice(python):
    script = f"""
        import pickle, sys, chainer, numpy as np
        for line in {list(ERRORS)!r}:
            try:
                exec(line)
            except Exception:
                sys.excepthook(*sys.exc_info())
            print("=====", file=sys.stderr)
    """
    reports = python("-m", "kusari", "run", "script.py", script=script).stderr.split("=====\n")
    for report, (line, advice) in zip(reports[:-1], ERRORS.items(), strict=True):
        assert advice in report.splitlines()[-1], line


def test_a_script_in_python_2_gets_a_pointer(python):
    result = python("-m", "kusari", "run", "script.py", script="print 'epoch', 1")
    assert result.returncode == 1 and "fissix" in result.stderr.splitlines()[-1]


@without_cupy
@pytest.mark.parametrize("options", [[], ["-m", "cProfile", "-o", "profile"]])
def test_a_bare_import_of_cupy_passes_and_every_probe_fails(python, tmp_path, options):
    (tmp_path / "gpu_only.py").write_text("import cupy")
    script = """
        import contextlib, importlib.util, sys, unittest
        import cupy as cp
        import cupy.cuda.runtime
        from cupy import cuda
        import chainer, numpy as np

        assert not any(name.startswith("cupy") for name in sys.modules)
        found = [cp.is_available(), cuda.is_available(), chainer.cuda.available]
        found.append(importlib.util.find_spec("cupy"))
        for statement in "import cupy", "from cupy.cuda import Device", "import gpu_only":
            try:
                exec(statement)
                found.append(statement)
            except ImportError:
                pass
        with contextlib.suppress(ImportError):
            import cupy as again
            found.append(again)
        with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
            found.append(cupy.cuda.runtime.getDeviceCount() + 1)
        assert not any(found), found

        kernel = cp.ElementwiseKernel("T x", "T y", "y = x")
        x = np.ones((1, 2), cp.float32)
        assert cp.get_array_module(x) is np and not isinstance(x, cp.ndarray)
        chainer.functions.sum(chainer.links.Linear(2)(x)).backward()
        for use in kernel, cp.asarray, cp.cuda.Device:
            unittest.TestCase().assertRaisesRegex(RuntimeError, "not installed", use, x)
        print("done")
    """
    result = python("-m", "kusari", "run", *options, "script.py", script=script)
    assert result.stdout == "done\n", result.stderr
