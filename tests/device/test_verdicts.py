"""A fast path that is broken gives way to the plain one, and says so."""

import io
import re
import shutil
import warnings

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.kernels.gpu import engines, launch, verdicts
from tests.device.conftest import forget_verdicts
from tests.device.standin import cudnn

X = np.array([[-1, 2]], np.float32)


@pytest.fixture
def sources(fast_paths, tmp_path, monkeypatch):
    """A new installation, whose CUDA sources may be edited."""

    def forget():
        forget_verdicts()
        launch.compiled.cache_clear()

    monkeypatch.setenv("KUSARI_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(launch, "SOURCES", shutil.copytree(launch.SOURCES, tmp_path / "sources"))
    forget()
    yield launch.SOURCES
    forget()


def report():
    kusari.print_runtime_info(out := io.StringIO())
    return out.getvalue()


@pytest.mark.parametrize(
    "broken, fault", [("x < 0 ? 0.01f : x", "differs"), ("x <", "fails")], ids=["wrong", "invalid"]
)
def test_a_broken_kernel_warns_once_and_falls_back(broken, fault, sources, gpu):
    file = sources / "elementwise.cu"
    file.write_text(file.read_text().replace("x < 0 ? 0.0f : x", broken))
    with pytest.warns(UserWarning, match=f"'fused' version of relu {fault}"):
        assert F.relu(gpu.send(X)).array.tolist() == [[0, 2]]
    with warnings.catch_warnings(action="error"):
        assert F.relu(gpu.send(X)).array.tolist() == [[0, 2]]
        assert F.softmax(gpu.send(X)).shape == X.shape
    assert re.search(rf"relu[\w, ]*: {fault}", report())


def test_a_broken_library_falls_back(standin, sources, monkeypatch):
    def refuse():
        raise RuntimeError("Unable to load any libcudart.so")

    monkeypatch.setattr(cudnn, "create_handle", refuse)
    engines._handle.cache_clear()
    engines._plan.cache_clear()
    x = standin.ones((1, 1, 3, 3), np.float32)
    with pytest.warns(UserWarning, match="'cudnn' version of convolve fails .*libcudart"):
        assert F.convolution_2d(x, x).item() == 9
    assert "0 of 5 kernels agree" in report()


def test_a_verdict_outlives_the_process_but_not_the_code(sources, gpu, monkeypatch):
    checked, check = [], verdicts._checked
    monkeypatch.setattr(verdicts, "_checked", lambda name: checked.append(name) or check(name))
    for edit, count in [("", 1), ("", 1), ("// new\n", 2)]:
        with (sources / "elementwise.cu").open("a") as file:
            file.write(edit)
        forget_verdicts()
        F.relu(gpu.send(X))
        assert checked == ["relu"] * count


def test_a_damaged_or_unwritable_cache_only_costs_the_check(sources, gpu, tmp_path, monkeypatch):
    assert verdicts.verdict("relu", 0) == verdicts.AGREES
    (file,) = (tmp_path / "cache").iterdir()
    file.write_text('["re')
    for folder in file.parent, file / "below a file":
        monkeypatch.setenv("KUSARI_CACHE_DIR", str(folder))
        forget_verdicts()
        assert verdicts.verdict("relu", 0) == verdicts.AGREES


def test_the_check_leaves_the_random_streams_alone(sources, gpu):
    F.relu(gpu.send(X))
    assert np.random.rand() == np.random.RandomState(0).rand()
