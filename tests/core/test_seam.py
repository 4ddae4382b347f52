"""Users read C order and their writes land, while built-ins convert nothing."""

import copy
import ctypes
import pickle
import weakref

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.autograd import computed, peek, seam
from kusari.function_hooks import TimerHook
from kusari.kernels import layout
from tests.device.test_links import LINKS, drawn, hooked, variables
from tests.table import all_rows
from tests.table.row import make
from tests.test_operations import as_list

SHAPE = (2, 6, 4, 8)
VALUES = np.random.RandomState(0).uniform(1, 2, SHAPE).astype(np.float32)
ROWS = [row for row in all_rows() if "float32" in row.dtypes]


def hidden():
    """Return a leaf, and an equal result that lies channels-last."""
    x = kusari.Variable(VALUES.copy())
    h = F.max_pooling_2d(x, 1)
    assert not peek(h).flags.c_contiguous
    return x, h


def scrambled(x):
    return computed(np.asfortranarray(x) if x.ndim else x)


@pytest.fixture
def conversions(monkeypatch):
    """Lists the shape of each array that the seam copies."""
    found, c_ordered = [], seam.c_ordered

    def counted(array):
        if (result := c_ordered(array)) is not array:
            found.append(array.shape)
        return result

    monkeypatch.setattr(seam, "c_ordered", counted)
    return found


def retained_input(h):
    return F.square(h).creator.get_retained_inputs()[0].array


def moved_to_cpu(h):
    h.to_cpu()
    return h.array


def inside_forget(h):
    seen = []
    F.sum(F.forget(lambda x: seen.append(x.array) or x * 1, h)).backward()
    assert seen[0].flags.c_contiguous
    return seen[1]


READS = {
    "array": lambda h: h.array,
    "data": lambda h: h.data,
    "as_array": kusari.as_array,
    "to_cpu": moved_to_cpu,
    "copy": lambda h: copy.copy(h).array,
    "deepcopy": lambda h: copy.deepcopy(h).array,
    "pickle": lambda h: pickle.loads(pickle.dumps(h)).array,
    "identity": lambda h: F.identity(h, h)[0].array,
    "node.data": lambda h: F.square(h * 1).creator.inputs[0].data,
    "get_variable": lambda h: F.square(h * 1).creator.inputs[0].get_variable().array,
    "retained input": retained_input,
    "output_data": lambda h: F.relu(h).creator.output_data[0],
    "forget": inside_forget,
    "grad": lambda h: kusari.grad([F.sum(h * h)], [h], None, [h * -1])[0].array,
    "as_strided": lambda h: F.as_strided(h, SHAPE, (192, 32, 8, 1)).array,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_raw_memory_holds_the_values_in_c_order(read):
    array = read(hidden()[1])
    memory = (ctypes.c_float * array.size).from_address(array.ctypes.data)
    np.testing.assert_array_equal(np.array(memory), VALUES.ravel())


def test_a_result_is_converted_once(conversions):
    _, h = hidden()
    y, twin, alias = F.square(h), copy.copy(h), F.identity(h)
    assert h.array is h.data is twin.array is alias.array is y.creator.inputs[0].data
    assert conversions == [SHAPE]


def test_a_seed_written_through_ravel():
    x, h = hidden()
    h.grad = np.zeros_like(h.array)
    h.grad.ravel()[5] = 1
    h.backward()
    assert np.flatnonzero(x.grad).tolist() == [5]


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("route", ["variable", "node", "copy", "view"])
def test_writes_reach_retained_inputs(route, recorded):
    x, h = hidden()
    loss = F.sum(F.square(h)) + F.sum(F.square(F.swapaxes(h, 2, 3)))
    holder = {"variable": h, "node": h.node, "copy": copy.copy(h), "view": h[0]}[route]
    del h
    holder.data.ravel()[7] = 10
    loss.backward(enable_double_backprop=recorded)
    wanted = 4 * VALUES
    wanted.ravel()[7] = 40
    np.testing.assert_allclose(x.grad, wanted, 1e-6)


def test_writes_reach_retained_outputs():
    x, h = hidden()
    y = F.exp(h)
    loss = F.sum(y)
    y.array.reshape(-1)[:] = 3
    loss.backward()
    np.testing.assert_array_equal(x.grad, 3)


def test_conversion_frees_the_old_array_and_views_keep_none_alive():
    y = F.exp(hidden()[1])
    old = weakref.ref(peek(y))
    assert y.array is not old() and old() is None
    h = hidden()[1] * 2
    old, loss = weakref.ref(peek(h)), F.sum(h[:, :3])
    del h
    assert old() is None and loss.creator is not None


VIEWS = {
    "row": lambda x: x[1],
    "channels": lambda x: x[:, 1:4],
    "steps": lambda x: x[::-1, ::2, 1:, ::-3],
    "chain": lambda x: x[:, 2:].transpose(1, 0, 3, 2)[1:3, None, 1],
    "pixels": lambda x: x.reshape(2, 6, 32),
    "groups": lambda x: x.reshape(2, 2, 3, 4, 8)[:, 1],
    "transposed": lambda x: x.T,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("view_first", [False, True])
@pytest.mark.parametrize("backprop", [False, True])
def test_views_are_those_of_a_c_ordered_array(view, view_first, backprop):
    with kusari.using_config("enable_backprop", backprop):
        _, h = hidden()
        part, wanted = view(h), VALUES.copy()
    for target, array in [(h, wanted), (part, view(wanted))][:: -1 if view_first else 1]:
        target.array[...] += np.arange(array.size).reshape(array.shape)
        array += np.arange(array.size).reshape(array.shape)
        np.testing.assert_array_equal((h * 1).array, wanted)
        np.testing.assert_array_equal((part * 1).array, view(wanted))
    assert h.array.flags.c_contiguous
    assert part.array.flags.c_contiguous == view(wanted).flags.c_contiguous


def test_a_broadcast_view_follows_and_stays_read_only():
    _, h = hidden()
    wide = F.broadcast_to(h, (3, *SHAPE))
    h.array[...] = 7
    assert (wide.array == 7).all() and not wide.array.flags.writeable


def test_a_view_that_c_order_cannot_have_is_a_copy():
    _, h = hidden()
    part = h.transpose(0, 2, 3, 1).reshape(2, -1)[:, ::5]
    assert part.array.flags.c_contiguous
    np.testing.assert_array_equal(part.array, VALUES.transpose(0, 2, 3, 1).reshape(2, -1)[:, ::5])


def test_a_view_of_what_is_gone_is_converted_alone(conversions):
    assert hidden()[1][:, 1].array.flags.c_contiguous
    assert conversions == [(2, 4, 8)]


@pytest.mark.parametrize("seed", range(200))
def test_same_view_of_random_indexing(seed):
    rng = np.random.RandomState(seed)
    shape, order = rng.randint(1, 5, 4), rng.permutation(4)
    old = np.empty(shape[order]).transpose(np.argsort(order))
    old[...] = np.arange(old.size).reshape(shape)
    new, view = old.copy("C"), old
    for _ in range(2):
        index = tuple(slice(rng.randint(n), None, int(rng.choice([1, 2, -1]))) for n in view.shape)
        view = view[index].transpose(rng.permutation(4))
    if old.size > 1:
        found = layout.same_view(view, old, new)
        np.testing.assert_array_equal(found, view)
        assert np.shares_memory(found, new)


@pytest.mark.parametrize("own", [np.asfortranarray(VALUES), VALUES.copy()[:, ::2]])
def test_a_users_array_keeps_its_identity(own, conversions):
    x, (_, h) = kusari.Variable(own), hidden()
    twin = copy.copy(h)
    twin.array = own
    for variable in x, copy.copy(x), F.identity(x), F.identity(own), F.cast(x, "f"), twin, h:
        assert variable.array is own
    assert F.square(own).creator.inputs[0].data is own
    for view in x.T, x[::2], F.broadcast_to(x, (2, *x.shape)), F.split_axis(x, 2, 3)[1]:
        assert np.shares_memory(view.array, own)
    assert not conversions


class Clip(kusari.FunctionNode):
    """Writes into its input."""

    def forward(self, inputs):
        self.retain_inputs((0,))
        inputs[0].reshape(-1)[1] = 0
        return (inputs[0].copy(),)

    def backward(self, indexes, grads):
        (x,) = self.get_retained_inputs()
        assert x.array.flags.c_contiguous and grads[0].array.flags.c_contiguous
        return grads


@pytest.mark.parametrize("view", [lambda h: h, lambda h: h[0].reshape(6, 32), lambda h: h[0, 0].T])
def test_a_users_function_gets_c_order_and_its_writes_land(view):
    _, h = hidden()
    wanted = VALUES.copy()
    view(wanted).flat[1] = 0
    F.sum(Clip().apply((view(h),))[0].T * 2).backward()
    np.testing.assert_array_equal(h.array, wanted)


class Checking(kusari.FunctionHook):
    calls = 0

    def forward_preprocess(self, function, *groups):
        self.calls += 1
        assert all(x is None or x.flags.c_contiguous for arrays in groups for x in arrays)

    forward_postprocess = backward_preprocess = backward_postprocess = forward_preprocess


def network():
    return kusari.Sequential(
        L.Convolution2D(8, 3), L.BatchNormalization(8), F.relu,
        lambda h: F.concat(F.split_axis(h, 2, 1)[::-1]), L.Convolution2D(8, 1),
        lambda h: F.max_pooling_2d(h, 2), L.Linear(3), F.sum,
    )  # fmt: skip


@pytest.mark.parametrize(
    "method", ["gradient", "smoothgrad", "integrated_gradients", "occlusion", "grad_cam"]
)
def test_saliency_is_c_ordered(method):
    model = kusari.Sequential(*network()[:-1])
    options = {"layer": "0"} if method == "grad_cam" else {}
    images = VALUES.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    assert getattr(kusari.saliency, method)(model, images, **options).flags.c_contiguous


def test_hooks_get_c_order():
    with Checking() as hook:
        network()(VALUES).backward()
    assert hook.calls > 30


def test_a_hooks_writes_land():
    class Masking(kusari.FunctionHook):
        def forward_preprocess(self, function, in_data):
            if function.label == "Square":
                in_data[0].ravel()[0] = 0

        def backward_preprocess(self, function, in_data, out_grad):
            if function.label == "Square":
                out_grad[0].ravel()[1] = 0

    x, h = hidden()
    with Masking():
        F.sum(F.max_pooling_2d(F.square(h), 1)).backward()
    assert np.flatnonzero(x.grad == 0).tolist() == [0, 1]


@pytest.mark.parametrize("recorded", [False, True])
def test_training_converts_nothing(conversions, recorded):
    model, seen = network(), {}
    model.insert(3, lambda h: kusari.report({"h": h}) or (str(h) and h))
    optimizer = kusari.optimizers.Adam().setup(model)
    with kusari.Reporter().scope(seen), TimerHook(), kusari.using_config("debug", recorded):
        optimizer.update(model, VALUES)
        model(VALUES).backward(enable_double_backprop=recorded)
    assert not conversions
    assert seen["h"].array.flags.c_contiguous and len(conversions) == 1


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_operations_convert_nothing_and_leak_nothing(row, conversions):
    arrays = make(row.inputs, "float32")
    operands = [scrambled(x) if x.dtype.kind == "f" else x for x in arrays]
    inputs = variables(operands)
    found = latest = as_list(row.call(F, *operands))
    for step in range(row.order):
        latest = [y for y in latest if y is not None and y.dtype.kind == "f"]
        latest = kusari.grad(latest, inputs, enable_double_backprop=step + 1 < row.order)
        found = found + latest
    assert not conversions or row.name.startswith(("as_strided", "sparse_matmul"))  # they read
    for y in found:
        if y is not None and not y.array.flags.c_contiguous:
            assert any(np.shares_memory(y.array, x.array) for x in inputs)


@pytest.mark.parametrize("text", LINKS)
def test_links_convert_nothing_and_leak_nothing(text, conversions):
    link = eval(text, {**vars(L), "np": np, "kusari": kusari, "hooked": hooked})
    arguments = drawn(LINKS[text], np.random.RandomState(1), kusari.get_device(-1))
    arguments = [scrambled(peek(x)) if isinstance(x, kusari.Variable) else x for x in arguments]
    outputs = variables(link(*arguments))
    F.sum(F.stack([F.sum(F.sin(y)) for y in outputs])).backward()
    with kusari.using_config("train", False):
        outputs += variables(link(*arguments))
    assert not conversions
    assert all(y.array.flags.c_contiguous for y in outputs)
