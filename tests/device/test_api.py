"""Moving arrays, users' own GPU functions, and what goes wrong between devices."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import Variable
from kusari.backends import cuda
from tests.device.waiting import no_waiting


def test_transfers(cupy, gpu):
    x = np.arange(6.0).reshape(2, 3)
    with cuda.Stream.null as stream:
        there = cuda.to_gpu(x, stream=stream)
    assert cuda.available and isinstance(there, cuda.ndarray)
    assert cuda.get_array_module(Variable(there)) is cupy is gpu.xp
    assert cuda.to_gpu(there) is there and cuda.get_device_from_array(x, there).id == 0
    assert kusari.get_device("@cupy:0") == gpu == kusari.get_device(cuda.get_device_from_id(0))
    np.testing.assert_array_equal(cuda.to_cpu(cuda.copy(there)), x)
    kusari.backend.copyto(there, -x)
    kusari.backend.copyto(x, there)
    assert x[1, 2] == -5 == Variable(there)[1, 2].item()
    assert "-5." in repr(Variable(there))


def test_using_device(cupy, second_gpu):
    with kusari.using_device(second_gpu):
        x = cuda.to_gpu(np.ones(2))
    assert (x.device.id, cupy.cuda.Device().id) == (1, 0)
    assert cuda.copy(x, out_device=0).device.id == cuda.to_gpu(x, 0).device.id == 0


def test_the_guard_against_waiting_notices_it(cupy):
    with no_waiting(), pytest.raises(RuntimeError):
        cupy.ones(2).get()


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integers_add_up_at_their_indexes(dtype, gpu):
    a, index, b = gpu.send((np.array([5, -7], dtype), np.array([1, 1]), np.array([-2, 1], dtype)))
    total = F.scatter_add(a, index, b).array
    assert total.dtype == dtype and total.tolist() == [5, -8]


@pytest.mark.parametrize(
    "shape, axes",
    [
        ((70001, 5), (0,)),
        ((3, 100003), (1,)),
        ((7, 3, 130, 131), (0, 2, 3)),
        ((300, 1001), (0, 1)),
        ((40000, 9), (1,)),
    ],
)
def test_large_reductions(shape, axes, gpu, either_path):
    x = np.random.randn(*shape)
    for reduce, reference in (F.sum, np.sum), (F.max, np.max), (F.min, np.min):
        np.testing.assert_allclose(reduce(gpu.send(x), axes).array.get(), reference(x, axes), 1e-9)


def test_converters(gpu):
    batch = [(np.ones(2), 1), (np.ones(3), 2)]
    for examples in batch, [(gpu.send(x), t) for x, t in batch]:
        x, t = kusari.dataset.concat_examples(examples, 0, padding=0)
        assert x.get().tolist() == [[1, 1, 0], [1, 1, 1]] and t.get().tolist() == [1, 2]
    x, t = kusari.dataset.ConcatWithAsyncTransfer()(batch[:1], 0)
    assert gpu.is_array_supported(x) and gpu.is_array_supported(t)


@pytest.mark.parametrize("name", ["HeNormal", "GlorotUniform", "Orthogonal", "Identity", "One"])
def test_initializers(name, gpu):
    array = gpu.xp.zeros((3, 3), np.float16)
    getattr(kusari.initializers, name)()(array)
    assert np.isfinite(array.get()).all() and array.get().any()


def test_a_model_spans_devices(cupy, second_gpu):
    x = Variable(cupy.asarray([1.0, 2.0]))
    far, near = F.copy(x, 1), F.copy(x, -1)
    (F.copy(F.sum(far * far), 0) + F.copy(F.sum(near), 0) + F.sum(x)).backward()
    assert x.grad.get().tolist() == [4, 6] and cupy.cuda.Device().id == 0


def test_mixing_with_the_host_names_both(gpu):
    with pytest.raises(TypeError, match="@numpy, @cupy:0"):
        L.Linear(2, 2).to_gpu()(np.ones((1, 2), np.float32))
    with pytest.raises(TypeError, match=r"@numpy.*@cupy:0"):
        Variable(gpu.xp.ones(2)).grad = np.ones(2)


def test_mixing_gpus_names_both(gpu, second_gpu):
    with pytest.raises(TypeError, match="@cupy:0, @cupy:1"):
        Variable(gpu.send(np.ones(2))) + second_gpu.send(np.ones(2))


def test_a_missing_gpu_or_driver_is_explained(standin, monkeypatch):
    with pytest.raises(RuntimeError, match="no GPU 5: CUDA sees 2"):
        kusari.get_device(5)

    def no_driver():
        raise standin.cuda.runtime.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(standin.cuda.runtime, "getDeviceCount", no_driver)
    for ask in L.Linear(1).to_gpu, lambda: cuda.get_device_from_id(0), lambda: cuda.to_gpu(1.0):
        with pytest.raises(RuntimeError, match="Install NVIDIA's driver"):
            ask()
    F.sum(Variable(np.ones(2))).backward()  # the CPU needs none


class OldStyle(kusari.Function):
    def forward_gpu(self, inputs):
        self.seen = list(inputs)
        return (inputs[0] * 2,)

    def backward_gpu(self, inputs, grad_outputs):
        self.seen += [*inputs, *grad_outputs]
        return (grad_outputs[0] * 2,)


class NewStyle(kusari.FunctionNode):
    def __call__(self, x):
        return self.apply((x,))[0]

    def forward_gpu(self, inputs):
        self.retain_inputs((0,))
        self.seen = list(inputs)
        return (inputs[0] * 2,)

    def backward(self, indexes, grad_outputs):
        self.seen += [x.array for x in (*self.get_retained_inputs(), *grad_outputs)]
        return (grad_outputs[0] * 2,)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("kind", [OldStyle, NewStyle])
def test_users_functions_get_c_contiguous_arrays(kind, recorded, cupy):
    x, function = Variable(cupy.arange(6.0).reshape(2, 3)), kind()
    F.sum(function(x.T).T * x).backward(enable_double_backprop=recorded)
    assert [array.flags.c_contiguous for array in function.seen] == [True] * 3
    assert x.grad.get().tolist() == [[0, 4, 8], [12, 16, 20]]


def test_gradient_check(cupy):
    x, gy = cupy.asarray(np.random.randn(2, 2, 3))
    kusari.gradient_check.check_backward(F.tanh, x, gy)
    kusari.testing.assert_allclose(F.tanh(x).array, np.tanh(x.get()))


WRONG_VALUES = {
    "label": (ValueError, "label 7", lambda x, t: F.softmax_cross_entropy(x, t)),
    "id": (IndexError, "is 7", lambda x, t: F.embed_id(t, x)),
    "index": (IndexError, "holds 7", lambda x, t: x[..., t]),
    "selection": (IndexError, "holds 7", lambda x, t: F.select_item(x, t)),
    "scatter": (IndexError, "holds 7", lambda x, t: F.scatter_add(x, t, x)),
    "symbol": (
        ValueError,
        "holds 7",
        lambda x, t: F.connectionist_temporal_classification([x, x], t[:, None], 0),
    ),
}


@pytest.mark.parametrize("kind", WRONG_VALUES)
class TestWrongValues:
    @pytest.fixture
    def case(self, kind, cupy):
        error, text, function = WRONG_VALUES[kind]
        x, t = Variable(cupy.ones((2, 3), np.float32)), cupy.asarray([1, 7], np.int32)
        return x, lambda: function(x, t), pytest.raises((error, ValueError), match=text)

    def test_stop_the_backward_pass_without_waiting(self, case):
        x, run, raises = case
        with no_waiting():
            loss = F.sum(run())
        with raises:
            loss.backward()
        assert x.grad is None

    def test_stop_a_transfer_to_the_host(self, case):
        _, run, raises = case
        y = run()
        with raises:
            cuda.to_cpu(y.array)

    @pytest.mark.parametrize("setting", [("debug", True), ("enable_backprop", False)])
    def test_stop_the_call_in_debug_mode_and_in_inference(self, case, setting):
        _, run, raises = case
        with kusari.using_config(*setting), raises:
            run()
