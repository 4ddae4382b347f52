"""Variables and Parameters as values: arithmetic, gradients' storage, copies and text."""

import copy
import operator
import pickle

import numpy as np
import pytest

import kusari
from kusari import Parameter, Variable
from kusari.utils.type_check import InvalidType


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("data", [[1.0], 1.0, np.float32(1), Variable(f32(1))])
def test_only_arrays_are_held(data):
    with pytest.raises(TypeError, match="holds a NumPy or CuPy array"):
        Variable(data)


def test_the_array_is_not_copied_and_may_be_replaced():
    array = f32(1, 2)
    x = Variable(array)
    assert x.array is array and x.data is array
    x.data = np.zeros((3, 4))
    assert (x.shape, x.ndim, x.size, len(x), x.dtype) == ((3, 4), 2, 12, 3, np.float64)
    assert x.node.label == "(3, 4), float64"


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "pow"])
@pytest.mark.parametrize("other", [2, 2.0, np.float64(2), np.array(2.0), np.array([2, 2])])
def test_arithmetic_keeps_the_variables_dtype(name, other):
    operate, x = getattr(operator, name), f32(3, 5)
    for y, expected in (
        (operate(Variable(x), other), operate(x, 2)),
        (operate(other, Variable(x)), operate(2, x)),
    ):
        assert isinstance(y, Variable) and y.dtype == np.float32
        np.testing.assert_allclose(y.array, expected, rtol=1e-6)


def test_dividing_by_a_numpy_zero_gives_infinities():
    with np.errstate(divide="ignore"):
        assert (Variable(f32(1, -1)) / np.int64(0)).array.tolist() == [np.inf, -np.inf]


def test_a_fraction_is_never_dropped_to_fit_integers():
    assert (Variable(np.array([1, 2])) * 2).array.tolist() == [2, 4]
    with pytest.raises(InvalidType):
        Variable(np.array([1, 2])) + 1.5


@pytest.mark.parametrize("use", [bool, hash, lambda x: x == x, lambda x: x < 1, lambda x: x + [1]])  # noqa: RUF005
def test_ambiguous_uses_are_refused(use):
    with pytest.raises(TypeError):
        use(Variable(f32(1)))


def test_rows_unpack_and_stay_differentiable():
    x = Variable(f32(2, 3))
    a, b = x
    (a * b).backward()
    assert x.grad.tolist() == [3, 2]


@pytest.mark.parametrize(
    "grad, error", [(f32(1), ValueError), (np.ones(2), TypeError), ([1, 1], TypeError)]
)
def test_a_gradient_must_fit(grad, error):
    with pytest.raises(error):
        Variable(f32(1, 2)).grad = grad


def test_addgrad_leaves_the_source_alone():
    source, target = Variable(f32(0), grad=f32(1)), Variable(f32(0))
    target.addgrad(source)
    target.addgrad(source)
    assert (source.grad[0], target.grad[0]) == (1, 2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_the_state_and_leave_the_graph(duplicate):
    y = Variable(f32(1), requires_grad=False) * 2
    y.name, y.grad, y.note = "y", f32(5), "mine"
    twin = duplicate(y)
    assert (twin.array[0], twin.grad[0], twin.name, twin.note) == (2, 5, "y", "mine")
    assert twin.creator is None and not twin.requires_grad
    assert not np.shares_memory(twin.array, y.array)


def test_text():
    assert repr(Variable(f32(1, 2), name="a")) == "variable a([1., 2.])"
    assert str(Variable(f32(1, 2))) == "variable([1. 2.])"
    assert repr(Variable(None)) == "variable(None)"


def test_a_lazy_parameter_gets_its_array_later_and_so_do_its_copies():
    param = Parameter(kusari.initializers.Constant(3, np.float16))
    twin = copy.copy(param)
    assert not param.is_initialized and param.dtype == np.float16
    with pytest.raises(AttributeError, match="no array yet"):
        param.shape  # noqa: B018
    param.initialize((2,))
    assert twin.array is param.array and param.array.tolist() == [3, 3]


def test_forgetting_to_clear_a_new_parameters_gradient_shows_as_nan():
    param = Parameter(1, (1,))
    (param * 2).backward()
    assert np.isnan(param.grad).all()
    param.cleargrad()
    (param * 2).backward()
    assert param.grad.tolist() == [2]
