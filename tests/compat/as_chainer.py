"""What a Chainer program sees. test_facade.py runs this file."""

import importlib
import pickle
import pkgutil
import warnings
from pathlib import Path
from unittest import mock

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest

import kusari
from kusari.compat import dropped
from kusari.compat.paths import HOMES, PLACES


def test_every_module_imports_and_every_place_exists():
    for path in PLACES:
        assert importlib.import_module(path).__name__ == path
    places = {place for row in PLACES.values() for place in row}
    assert [place for place in sorted(places) if not importlib.util.find_spec(place)] == []


def test_unexported_names_come_from_the_table_alone():
    assert [n for n, home in HOMES.items() if not hasattr(importlib.import_module(home), n)] == []
    assert not hasattr(F.math.average, "_mean")  # Kusari's helper of that name does something else


def test_the_objects_are_kusaris_own():
    from chainer.functions.activation.relu import ReLU, relu
    from chainer.links.connection.linear import Linear
    from chainer.optimizers.adam import AdamRule

    assert chainer.variable.Variable is kusari.Variable and Linear is kusari.links.Linear
    assert relu is kusari.functions.relu and type(relu(np.ones(1)).creator) is ReLU
    assert isinstance(chainer.optimizers.Adam().create_update_rule(), AdamRule)
    assert type(pickle.loads(pickle.dumps(L.Linear(1)))) is Linear


def test_a_model_pickled_by_chainer_goes_on_training():
    # Chainer 7.8.1 pickled Adam, with weight decay, after one step on a small CNN, together with
    # the batch and the loss that its own next step led to.
    saved = pickle.loads(Path(__file__).with_name("chainer-7.8.1.pkl").read_bytes())
    optimizer, batch = saved["optimizer"], (saved["x"], saved["t"])
    optimizer.update(optimizer.target, *batch)
    assert optimizer.target(*batch).item() == pytest.approx(saved["next_loss"], rel=1e-4)


def test_one_name_means_the_right_thing_in_each_module():
    assert L.Parameter is not chainer.Parameter
    assert issubclass(F.normalization.batch_normalization.BatchNormalization, chainer.FunctionNode)
    assert issubclass(L.normalization.batch_normalization.BatchNormalization, chainer.Link)
    vision = L.model.vision
    assert len({vision.vgg.prepare, vision.resnet.prepare, vision.googlenet.prepare}) == 3


def test_a_module_named_like_its_function_does_not_hide_it():
    from chainer.utils.experimental import experimental

    assert chainer.utils.experimental is experimental


def test_aliases_stars_and_typos():
    import chainer.cuda

    assert chainer.cuda is chainer.backends.cuda is chainer.backend.cuda
    names = {}
    exec("from chainer import *; from chainer.functions import *", names)
    assert names["functions"] is F and names["relu"] is F.relu and "relu" in dir(F)
    with pytest.raises(AttributeError, match="no attribute 'rleu'"):
        F.rleu  # noqa: B018
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("chainer.functions.nothing")


def test_a_switch_reaches_kusari(monkeypatch):
    monkeypatch.setattr(chainer, "disable_experimental_feature_warning", True)
    with warnings.catch_warnings(action="error"):
        chainer.utils.experimental("anything")
    monkeypatch.undo()
    assert chainer.disable_experimental_feature_warning is False


def test_a_patch_on_a_package_reaches_users_but_not_the_library():
    original = F.linear
    with mock.patch("chainer.functions.linear", return_value="patched"):
        assert F.linear() == "patched"
        assert L.Linear(1)(np.ones((1, 1), "f")).shape == (1, 1)
    assert F.linear is original is kusari.functions.linear


def test_a_patch_on_the_defining_module_reaches_the_library():
    original = F.linear
    with mock.patch("chainer.functions.connection.linear.linear", return_value="patched"):
        assert L.Linear(1)(np.ones((1, 1), "f")) == "patched"
    assert L.Linear(1)(np.ones((1, 1), "f")).shape == (1, 1) and kusari.functions.linear is original


def test_a_patch_may_call_the_other_name_of_its_function():
    with mock.patch.object(F, "tanh", lambda x: F.activation.tanh.tanh(x) + 1):
        assert F.tanh(np.zeros(1)).array == 1
    with mock.patch.object(F.activation.sigmoid, "sigmoid", lambda x: F.sigmoid(x) * 2):
        assert F.activation.sigmoid.sigmoid(np.zeros(1)).array == 1


def test_a_name_first_used_during_a_patch_is_restored_too():
    with mock.patch("chainer.reporter.report"):
        chainer.report({})
    assert chainer.report is kusari.reporter.report and not isinstance(chainer.report, mock.Mock)


def test_arrays_of_one_element_convert_to_numbers_as_in_numpy_1():
    loss, target = np.full((1, 1), 2.5), np.zeros(2)
    target[0] = loss[0]
    assert (float(loss), int(loss), f"{target[0]}", float(np.array(3))) == (2.5, 2, "2.5", 3)
    assert target.ptp() == 2.5 and target.tostring() == target.tobytes()
    with pytest.raises(TypeError):
        float(target)


@pytest.mark.parametrize("stack", [np.stack, np.hstack, np.vstack, np.dstack, np.column_stack])
def test_generators_stack_as_in_numpy_1(stack):
    rows = [np.arange(2), np.arange(2, 4)]
    assert np.array_equal(stack(row for row in rows), stack(rows))


def test_chainerx_and_ideep_report_themselves_unavailable():
    import chainerx

    assert not chainerx.is_available() and not isinstance(np.ones(1), chainerx.ndarray)
    assert not chainer.backends.intel64.is_ideep_available()


@pytest.mark.parametrize(
    "module, name, word",
    [
        ("chainerx", "array", "ChainerX"),
        ("chainer.links", "TheanoFunction", "Theano"),
        ("chainermn.communicators._memory_utility", "DeviceMemory", "NCCL"),
    ],
)
def test_what_is_left_out_imports_and_says_so_on_use(module, name, word):
    stand_in = getattr(importlib.import_module(module), name)
    with pytest.raises(RuntimeError, match=word):
        stand_in()


@pytest.mark.parametrize("cover_all", [False, True])
def test_im2col_holds_the_windows_and_col2im_is_its_transpose(cover_all):
    rng, conv = np.random.RandomState(0), chainer.utils.conv
    x = rng.randn(2, 3, 6, 7)
    col = conv.im2col_cpu(x, 3, 2, 2, 1, 1, 0, pval=-np.inf, cover_all=cover_all)
    pooled = F.max_pooling_2d(x, (3, 2), (2, 1), (1, 0), cover_all)
    np.testing.assert_array_equal(col.max(axis=(2, 3)), pooled.array)
    col = conv.im2col(x, 3, 2, 2, 1, 1, 0, cover_all, dx=2)
    weights = rng.randn(*col.shape)
    back = conv.col2im(weights, 2, 1, 1, 0, 6, 7, dx=2)
    np.testing.assert_allclose((col * weights).sum(), (x * back).sum())


def test_the_private_lstm_step_is_one_step_of_the_layer():
    link = L.NStepLSTM(1, 3, 2, 0)
    x, h, c = (
        np.random.RandomState(n).randn(1, size).astype("f") for n, size in enumerate((3, 2, 2))
    )
    expected = link(h[None], c[None], [x])[:2]
    found = F.rnn.n_step_lstm._lstm(x, h, c, link.ws[0], link.bs[0])
    for y, value in zip(found, expected, strict=True):
        np.testing.assert_allclose(y.array, value.array[0], atol=1e-6)


def test_sequences_are_sorted_by_length_and_put_back():
    from chainer.links.connection.n_step_rnn import argsort_list_descent, permutate_list

    words = ["bb", "a", "ccc"]
    order = argsort_list_descent(words)
    assert permutate_list(words, order, inv=False) == ["ccc", "bb", "a"]
    assert permutate_list(["ccc", "bb", "a"], order, inv=True) == words


def test_onnx_chainer_keeps_the_examples_shapes_unless_told_otherwise():
    import onnx_chainer
    from onnx_chainer.testing import input_generator

    def first_length(**options):
        proto = onnx_chainer.export(
            chainer.links.Linear(3, 2), input_generator.increasing(4, 3), **options
        )
        length = proto.graph.input[0].type.tensor_type.shape.dim[0]
        return length.dim_param or length.dim_value

    assert (first_length(), first_length(input_shapes=("n", 3))) == (4, "n")


def test_the_package_has_a_folder_and_lists_its_modules():
    assert Path(chainer.__path__[0]) == Path(chainer.__file__).parent
    listed = {module.name for module in pkgutil.walk_packages(chainer.__path__, "chainer.")}
    assert {"chainer.variable", "chainer.functions.activation.relu"} <= listed <= PLACES.keys()


ONES = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    "use",
    [
        lambda: F.batch_matmul(ONES, ONES, transa=True),
        lambda: chainer.optimizer.WeightDecay(0.1),
        lambda: chainer.optimizers.SGD().use_cleargrads(),
        lambda: chainer.cuda.get_device(-1),
        lambda: chainer.DebugMode(True),
        lambda: chainer.gradient_check.assert_allclose(1, 1),
        lambda: chainer.training.extensions.snapshot(num_retain=1),
        lambda: chainer.function_hooks.PrintHook(""),
        lambda: F.exp(chainer.Variable(np.ones(1))).backward(),
        lambda: type("Own", (chainer.Link,), {"to_cpu": lambda self: self}),
        lambda: L.Linear(1)._device_id,
    ],
)
def test_what_chainer_deprecates_warns(use):
    with pytest.warns(DeprecationWarning):
        use()


def test_what_takes_its_place_does_not():
    with warnings.catch_warnings(action="error"):
        chainer.optimizer_hooks.WeightDecay(0.1)
        chainer.testing.assert_allclose(1, 1)
        chainer.training.extensions.snapshot(n_retains=1)
        F.sum(L.Linear(2, 2, True)(ONES)).backward()


@pytest.mark.parametrize(
    "use, kind",
    [
        (lambda: chainer.Variable(ONES, volatile=True), ValueError),
        (lambda: chainer.Variable(ONES, "on"), TypeError),
        (lambda: chainer.Variable(ONES).volatile, AttributeError),
        (lambda: L.BatchNormalization(2)(ONES, test=True), ValueError),
        (lambda: L.Linear(2, 2, wscale=2), TypeError),
        (lambda: L.MLPConvolution2D(1, [1], 1, wscale=2), ValueError),
        (lambda: F.dropout(ONES, train=False), ValueError),
        (lambda: F.Linear, AttributeError),
        (lambda: chainer.FunctionSet, AttributeError),
        (lambda: chainer.optimizers.SGD().zero_grads, AttributeError),
    ],
)
def test_chainer_1s_api_names_the_flag(use, kind):
    with pytest.raises(kind, match="--chainer 1"):
        use()


def test_a_scale_in_the_place_of_nobias_warns():
    with pytest.warns(UserWarning, match="wscale.*--chainer 1"):
        assert L.Linear(2, 2, 0.5).b is None


def test_dropped_classes_are_called_or_applied():
    x = chainer.Variable(np.arange(16.0).reshape(1, 1, 4, 4))
    pool = F.MaxPooling2D(2, 2)
    y = pool(x)
    assert y.array.ravel().tolist() == [5, 7, 13, 15] and isinstance(y.creator, F.MaxPooling2D)
    spread = F.upsampling_2d(y, pool.indexes, (pool.kh, pool.kw), outsize=(4, 4)).array
    assert np.array_equal(spread, x.array * np.isin(x.array, y.array))
    assert np.array_equal(F.pooling.max_pooling_2d.MaxPooling2D(2).apply((x,))[0].array, y.array)
    assert F.spatial_pyramid_pooling_2d(x, 1, F.MaxPooling2D).item() == 15
    assert F.ReLU()(-x).array.max() == 0 and F.Flatten()(x).shape == (16,)


def test_every_dropped_class_names_arguments_that_its_function_has():
    import inspect

    for name, function, *arguments in dropped._ROWS:
        taken = inspect.signature(getattr(F, function)).parameters
        assert {*arguments} - {"use_cudnn", "deterministic"} <= taken.keys(), name


@pytest.mark.parametrize("kind", ["SerialIterator", "MultithreadIterator"])
def test_an_iterator_is_rewound_by_assignment(kind):
    batches = getattr(chainer.iterators, kind)(range(5), 2, repeat=False, shuffle=False)
    first = list(batches)
    batches.epoch, batches.current_position, batches.is_new_epoch = 0, 0, False
    assert list(batches) == first == [[0, 1], [2, 3], [4]]
    batches.epoch, batches._order = 0, np.arange(5)[::-1]
    assert next(batches) == [4, 3] and chainer.iterators.SerialIterator([1], 1)._shuffle
    batches.finalize()


def test_a_device_compares_with_numbers():
    cpu = chainer.get_device(-1)
    assert cpu < 0 and not cpu >= 0 and L.Linear(1)._cpu


@pytest.mark.parametrize("dense, norm", [("", ""), ("connection.", "normalization.")])
def test_a_pickle_from_before_links(dense, norm):
    def instance(path, state):
        module, name = f"chainer.{path}".rsplit(".", 1)
        return f"c{module}\n{name}\n)\x81".encode("latin1") + state + b"b"

    def plain(value):
        return pickle.dumps(value, 0)[:-1]

    W, one = np.array([[1, 2]], "f"), np.ones((1, 1, 1), "f")
    arrays = {"gamma": 3 * one, "beta": one, "avg_mean": one, "avg_var": 4 * one}
    rest = {"ggamma": one, "gbeta": one, "size": (1,), "N": [0], "eps": 1, "decay": 0.9}
    first = instance(f"functions.{dense}linear.Linear", plain({"W": W, "gW": W, "b": None}))
    second = instance(
        f"functions.{norm}batch_normalization.BatchNormalization", plain(arrays | rest)
    )
    children = b"(" + plain("a") + first + plain("b") + second + b"d"
    model = pickle.loads(instance("function_set.FunctionSet", children) + b".")
    with chainer.using_config("train", False):
        assert model.b(model.a(W)).item() == (5 - 1) / 2 * 3 + 1
    assert len(model.parameters) == 3 and F.linear is kusari.functions.linear


def test_the_steps_of_a_caffe_model_that_chainer_1_pickled():
    from chainer.links.caffe import caffe_function as old

    norm = old._SingleArgumentFunction(L.BatchNormalization(2, eps=3), test=True, finetune=False)
    softmax = old._SingleArgumentFunction(F.softmax, use_cudnn=False)
    dropout = old._DropoutFunction()
    dropout.ratio = 0.5
    assert (norm(ONES).array == 0.5).all() and (softmax(ONES).array == 0.5).all()
    assert {*dropout(np.ones(99)).array} == {0, 2}


OLD_FILES = Path(__file__).with_name("old_files")


@pytest.mark.parametrize("version", ["1.24.0", "2.1.0", "3.5.0", "4.5.0", "5.4.0", "6.7.0"])
def test_an_older_chainers_pickle_and_snapshot_go_on_as_it_did(version, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(OLD_FILES)
    resume = importlib.import_module("old_files").resumed_losses
    expected, *found = resume(OLD_FILES / f"{version}.npz", tmp_path)
    np.testing.assert_allclose(found, [expected] * 2, rtol=2e-5)
