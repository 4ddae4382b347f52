"""An array that remembers how it was computed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias, overload

import numpy as np

from kusari.autograd import printing, seam
from kusari.autograd.variable_node import VariableNode
from kusari.backend import Device, copyto, get_device, get_device_from_array, is_array
from kusari.backend.devices import CPU, cupy_device
from kusari.device_resident import unsupported_backend
from kusari.utils.array import Array, Shape, force_array
from kusari.utils.spellings import advise

if TYPE_CHECKING:
    from kusari.autograd.function_node import FunctionNode

NEVER_CLEARED: Any = object()
"""The gradient of a new Parameter. It reads as NaN, which exposes a forgotten `cleargrads`."""


class OwedGradient:
    """Stands for a gradient that is computed when it is first read; see `postponing`."""

    changes: list[Callable[[Any], None]]  # to call with the Variable once it has the gradient

    def settle(self, leaf: Variable) -> None:
        """Give `leaf` the gradient in place of this."""
        raise NotImplementedError


def _checked(array: Any) -> Any:
    if array is None or is_array(array):
        return array
    hint = "Use its .array" if isinstance(array, Variable) else "Convert it with numpy.asarray"
    raise TypeError(f"A Variable holds a NumPy or CuPy array, not {type(array).__name__}. {hint}.")


class Variable:
    """An array, with its gradient and the graph that produced it.

    Args:
        data: A NumPy or CuPy array, which is not copied.
        name: Shown in printed values and drawn graphs.
        grad: The initial gradient.
        requires_grad: If false, `backward` computes no gradient for it.

    >>> x = Variable(np.array(3.0))
    >>> (x * x).backward()
    >>> x.grad
    array(6.)
    """

    __array_priority__ = 200  # makes `array * variable` call __rmul__
    __hash__ = None  # type: ignore[assignment]

    _data: list[Any]  # one element: shallow copies share the list, and so a later array
    _node: VariableNode
    _whole: Array | None = None  # the unread result that this is a view of; see `seam`
    _grad: Any = None  # an array, or a Variable once one was given or asked for
    _loss_scale: float | None = None
    layout = None

    def __init__(
        self,
        data: Array | None = None,
        *,
        name: str | None = None,
        grad: Array | None = None,
        requires_grad: bool = True,
        layout: None = None,
    ) -> None:
        if layout is not None:
            raise ValueError(f"Kusari chooses memory layouts itself; leave out layout={layout!r}.")
        self._data = [data if type(data) is np.ndarray else _checked(data)]
        self._node = VariableNode(self, name)
        self._node.requires_grad = requires_grad
        if grad is not None:
            self.grad = grad

    # The array

    @property
    def array(self) -> Array:
        """The value, to read or to write into. Assigning another keeps the place in the graph.

        A computed one is C-contiguous. Your own array stays itself, and a view stays a view.
        """
        cell, guard = self._data, self._node._guard
        if guard is not None:
            cell[0] = guard.on_read(self._node, cell[0])
        return cell[0]

    @array.setter
    def array(self, array: Array) -> None:
        # Arithmetic on a 0-d array, as in `v.array = v.array * 2`, gives a scalar.
        array = np.asarray(array) if isinstance(array, np.generic) else _checked(array)
        self._data[0] = array
        self._node.describe(array)
        if self._node._guard is not None:
            seam.release(self._node)
            self._whole = None

    data = array
    raw_array = array

    def _initialized_array(self) -> Array:
        if self._data[0] is None:
            raise AttributeError(
                f"{self.summary()} has no array yet. A lazily sized parameter gets one when its "
                "link is first called or loaded."
            )
        return self._data[0]

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        shape: Shape = self._initialized_array().shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
        dtype: np.dtype[Any] = self._initialized_array().dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return int(self._initialized_array().size)

    def __len__(self) -> int:
        return len(self._initialized_array())

    def item(self) -> Any:
        """Return the only element as a Python number."""
        return CPU.send_array(self._initialized_array()).item()

    def __float__(self) -> float:
        if self.size != 1:
            raise TypeError(
                f"Only a Variable of one element is a number, but this one has shape {self.shape}. "
                "Reduce it first, or use its .array."
            )
        return float(self.item())

    def copydata(self, var: Variable) -> None:
        """Copy the values of `var`, from any device. A lazy Parameter takes the other's shape."""
        if peek(var) is None and peek(self) is None:
            return
        for lazy, sized in (self, var), (var, self):
            if peek(lazy) is None:
                lazy._take_shape_of(sized)
        if self.shape != var.shape:
            raise ValueError(f"Cannot copy an array of shape {var.shape} into {self.shape}.")
        copyto(self.array, peek(var))

    def _take_shape_of(self, other: Variable) -> None:
        self.array = self.xp.full(other.shape, np.nan, other.dtype)

    # The gradient

    @property
    def grad(self) -> Array | Any:
        """The gradient as an array, or None."""
        grad = self._grad
        if type(grad) is np.ndarray:
            return grad
        if isinstance(grad, OwedGradient):
            grad.settle(self)
            grad = self._grad
        elif grad is NEVER_CLEARED:
            if self._data[0] is None:
                return None
            grad = self._grad = self._filled(np.nan)
        return grad.array if isinstance(grad, Variable) else grad

    @grad.setter
    def grad(self, grad: Array | None) -> None:
        grad = np.asarray(grad) if isinstance(grad, np.generic) else _checked(grad)
        self._check_grad(grad)
        self._grad = grad

    @property
    def grad_var(self) -> Variable | None:
        """The gradient as a Variable. It has a graph after a pass with double backprop."""
        if self.grad is None:
            return None
        if not isinstance(self._grad, Variable):
            self._grad = Variable(self._grad)
        return self._grad

    @grad_var.setter
    def grad_var(self, grad: Variable | None) -> None:
        self._check_grad(peek(grad))
        self._grad = grad

    def _check_grad(self, grad: Array | None) -> None:
        array = self._data[0]
        if grad is None or array is None:
            return
        if isinstance(grad, np.ndarray) != isinstance(array, np.ndarray):
            raise TypeError(
                f"The gradient is on {get_device_from_array(grad)}, "
                f"but {self.summary()} is on {self.device}."
            )
        if grad.dtype != array.dtype:
            raise TypeError(f"The gradient is {grad.dtype}, but {self.summary()} is {array.dtype}.")
        if grad.shape != array.shape:
            raise ValueError(
                f"The gradient has shape {grad.shape}, but {self.summary()} has {array.shape}."
            )

    def _filled(self, value: float) -> Array:
        with self.device.create_context():
            return self.xp.full(self.shape, value, self.dtype)

    def cleargrad(self) -> None:
        """Drop the gradient. `backward` adds to a gradient that it finds."""
        self._grad = None

    def zerograd(self) -> None:
        """Fill the gradient with zeros. Deprecated: `cleargrad` is cheaper."""
        warnings.warn("zerograd is deprecated; use cleargrad.", DeprecationWarning, stacklevel=2)
        self._zero_grad()

    def _zero_grad(self) -> None:
        if not isinstance(self._grad, OwedGradient) and self.grad is not None:
            self._grad = self.grad  # without its graph
            self._grad.fill(0)
        elif self._data[0] is not None:
            self._grad = self._filled(0)

    def addgrad(self, var: Variable) -> None:
        """Add the gradient of `var`, from any device, to this one's."""
        if var.grad is None:
            return
        if self._data[0] is None:
            self._take_shape_of(var)
        addend = self.device.send(var.grad)
        with self.device.create_context():
            self.grad = addend.copy() if self.grad is None else force_array(self.grad + addend)

    def backward(
        self,
        retain_grad: bool = False,
        enable_double_backprop: bool = False,
        loss_scale: float | None = None,
    ) -> None:
        """Add the gradient of this Variable to the `grad` of every leaf that it depends on.

        A Variable of one element starts from 1. For any other, set `grad` first.

        Args:
            retain_grad: Keep the gradients of intermediate Variables too.
            enable_double_backprop: Record the pass, so that `grad_var` can be differentiated.
            loss_scale: Start from this in place of 1. Optimizers divide it out again.
        """
        from kusari.autograd.engine import backward_from

        if self._node.creator_node is None:
            if self.grad is None and self.size == 1:
                self._grad = self._filled(loss_scale or 1)
            return
        seed = self._grad
        if seed is None and self.size == 1:
            seed = self._filled(loss_scale or 1)
        backward_from([(self, seed)], retain_grad, enable_double_backprop, loss_scale)

    # The graph

    @property
    def node(self) -> VariableNode:
        return self._node

    @property
    def name(self) -> str | None:
        """What printed values and drawn graphs call it, or None."""
        return self._node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._node.name = name

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` computes a gradient for it."""
        return self._node.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self._node.requires_grad = requires_grad

    _requires_grad = requires_grad  # Chainer's is read-only, so programs assign to this

    @property
    def label(self) -> str:
        return self._node.label

    @property
    def rank(self) -> int:
        return self._node.rank

    @property
    def creator(self) -> Any:
        """The `Function` or `FunctionNode` that made this Variable, or None for a leaf."""
        return self._node.creator

    @creator.setter
    def creator(self, creator: Any) -> None:
        self._node.set_creator(creator)

    @property
    def creator_node(self) -> FunctionNode | None:
        return self._node.creator_node

    @creator_node.setter
    def creator_node(self, creator_node: FunctionNode | None) -> None:
        self._node.set_creator_node(creator_node)

    def set_creator(self, gen_func: Any) -> None:
        self._node.set_creator(gen_func)

    def set_creator_node(self, fnode: FunctionNode) -> None:
        self._node.set_creator_node(fnode)

    def retain_data(self) -> None:
        """Keep the array for as long as the graph lives."""
        self._node._array = self._data[0]

    def unchain(self) -> None:
        """Cut the link to the creator, so that gradients stop here."""
        self._node.creator_node = None

    def unchain_backward(self) -> None:
        """Cut every link in the graph behind this Variable, as truncated BPTT needs."""
        pending = [self._node]
        while pending:
            creator = pending.pop().creator_node
            if creator is not None:
                pending += creator.inputs or ()
                creator.unchain()

    # Devices

    @property
    def device(self) -> Device:
        """The device that holds the array."""
        return get_device_from_array(self._data[0])

    @property
    def xp(self) -> Any:
        """The array module of `device`."""
        return self.device.xp

    def to_device(self, device: Any) -> None:
        """Move the array and the gradient to `device`."""
        device = get_device(device)
        if self._data[0] is None or device == self.device:
            return
        if self._grad is not NEVER_CLEARED:
            self._grad = device.send(self.grad)
        array = device.send(self.array)
        self._data = [None]  # copies stay behind
        self.array = array

    def to_cpu(self) -> None:
        """Move the array and the gradient to the CPU."""
        self.to_device(CPU)

    def to_gpu(self, device: Any = None) -> None:
        """Move the array and the gradient to a GPU: `device`, or the current one."""
        self.to_device(cupy_device() if device is None else device)

    def to_intel64(self) -> None:
        unsupported_backend("iDeep")

    def to_chx(self) -> None:
        unsupported_backend("ChainerX")

    def from_chx(self) -> None:
        """Do nothing: no Variable is ever on a ChainerX device."""

    # Copies and pickles start a graph of their own.

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__setstate__(self._state_without_graph())
        if self._data[0] is not None:
            if self._data[0].flags.c_contiguous and self._node._guard is seam.UNREAD:
                self._node._guard = None  # the twin may give both of them the user's own array
            seam.note_view(twin, self._node, self._data[0])
        return twin

    def __getstate__(self) -> dict[str, Any]:
        as_array(self)  # a stored array is the user's own from then on
        return self._state_without_graph()

    def _state_without_graph(self) -> dict[str, Any]:
        state = {**vars(self), "name": self.name, "requires_grad": self.requires_grad}
        del state["_node"]
        state.pop("_whole", None)
        state["never_cleared"] = self._grad is NEVER_CLEARED
        state["_grad"] = None if state["never_cleared"] else self.grad
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, requires_grad = state.pop("name"), state.pop("requires_grad")
        if state.pop("never_cleared"):
            state["_grad"] = NEVER_CLEARED
        vars(self).update(state)
        self._node = VariableNode(self, name)
        self._node.requires_grad = requires_grad

    # Text

    def summary(self) -> str:
        return f"<variable {self.name}>" if self.name else f"<variable at {id(self):#x}>"

    def debug_print(self) -> str:
        """Return a report of the shape, dtype and statistics of the array and the gradient."""
        return printing.report(self)

    def __repr__(self) -> str:
        return printing.text(self, ", ")

    def __str__(self) -> str:
        return printing.text(self, " ")

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        return format(self.item() if self.size == 1 else float(self), spec)

    def _refuse_comparison(self, other: object) -> NoReturn:
        raise TypeError(
            'Variables cannot be compared. For a mask, use F.compare(x, "<", y). '
            "Otherwise compare their .array, or use `is`."
        )

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_comparison

    def __bool__(self) -> NoReturn:
        raise TypeError("A Variable has no truth value. Test its .array, or use `is None`.")

    if TYPE_CHECKING:  # kusari.functions.operators binds these
        # Iteration goes by __getitem__, since code that walks nested states must see a leaf here.
        def __iter__(self) -> Iterator[Variable]: ...
        def __getitem__(self, slices: Any) -> Variable: ...
        def __neg__(self) -> Variable: ...
        def __pos__(self) -> Variable: ...
        def __abs__(self) -> Variable: ...
        def __add__(self, other: Any) -> Variable: ...
        def __radd__(self, other: Any) -> Variable: ...
        def __sub__(self, other: Any) -> Variable: ...
        def __rsub__(self, other: Any) -> Variable: ...
        def __mul__(self, other: Any) -> Variable: ...
        def __rmul__(self, other: Any) -> Variable: ...
        def __truediv__(self, other: Any) -> Variable: ...
        def __rtruediv__(self, other: Any) -> Variable: ...
        def __floordiv__(self, other: Any) -> Variable: ...
        def __rfloordiv__(self, other: Any) -> Variable: ...
        def __pow__(self, other: Any) -> Variable: ...
        def __rpow__(self, other: Any) -> Variable: ...
        def __matmul__(self, other: Any) -> Variable: ...
        def __rmatmul__(self, other: Any) -> Variable: ...
        def detach(self) -> Variable: ...
        def reshape(self, *shape: Any) -> Variable: ...
        def transpose(self, *axes: Any) -> Variable: ...
        def sum(self, axis: Any = None, keepdims: bool = False) -> Variable: ...
        def mean(
            self, axis: Any = None, *, weights: Any = None, keepdims: bool = False
        ) -> Variable: ...
        @property
        def T(self) -> Variable: ...


advise(
    Variable,
    view="use .reshape(...)",
    permute="use .transpose(...), which takes all the axes",
    numpy="the NumPy array is .array",
    unsqueeze="use F.expand_dims(x, axis)",
    contiguous="that is never needed",
)

Operand: TypeAlias = Variable | Array
"""What a differentiable function accepts."""


def as_variable(obj: Operand) -> Variable:
    """Return a Variable as it is, and wrap an array in one that needs no gradient."""
    return obj if isinstance(obj, Variable) else Variable(obj, requires_grad=False)


def computed(array: Array, requires_grad: bool = True) -> Variable:
    """Wrap an array that a built-in has computed, so that a user who reads it gets C order."""
    variable = Variable(array, requires_grad=requires_grad)
    variable._node._guard = seam.UNREAD
    return variable


@overload
def as_array(obj: Operand) -> Array: ...
@overload
def as_array(obj: None) -> None: ...
def as_array(obj: Operand | None) -> Array | None:
    """Return an array as it is, and unwrap a Variable."""
    return obj.array if isinstance(obj, Variable) else obj


def peek(obj: Any) -> Any:
    """The built-ins' `as_array`: the array as it lies in memory, to read but not to hand out."""
    return obj._data[0] if isinstance(obj, Variable) else obj
