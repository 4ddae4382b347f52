"""An array that computes with NumPy, and refuses what a ``cupy.ndarray`` refuses."""

import ctypes
import operator
import sys
from types import SimpleNamespace

import numpy as np

from tests.device.standin import rules
from tests.device.standin.rules import Device, state, wait

# The size of these results depends on the values.
WAITING = {"argwhere", "bincount", "compress", "extract", "flatnonzero", "histogram", "nonzero",
           "percentile", "quantile", "unique", "item", "tolist", "tobytes"}  # fmt: skip
VIEWS = {"broadcast_arrays", "broadcast_to", "diagonal", "expand_dims", "flip", "moveaxis",
         "rollaxis", "split", "array_split", "squeeze", "swapaxes", "transpose", "view",
         "atleast_1d", "atleast_2d", "atleast_3d", "ndim", "shape", "size", "result_type",
         "may_share_memory", "shares_memory", "item", "tolist", "tobytes"}  # fmt: skip
COPY_IF_NEEDED = {"astype", "ascontiguousarray", "ravel", "reshape"}
KEEP_LAYOUT = VIEWS | COPY_IF_NEEDED | {"array", "asarray", "asanyarray", "asfortranarray", "copy"}
SCATTERED = "i4", "u4", "u8", "f2", "f4", "f8"  # the dtypes of add.at in CuPy 14.0


def wrap(value, device=None, dense=False):
    """Put NumPy's results on a device. Scalars become 0-d arrays, as in CuPy."""
    if isinstance(value, tuple | list):
        parts = [wrap(part, device, dense) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.char not in "?bhilqBHILQefdFD":
        raise ValueError(f"Unsupported dtype {value.dtype}")
    array = object.__new__(ndarray)
    array._host = np.asarray(value, order="C" if dense else None)
    array._on = state.current if device is None else device
    return array


def unwrap(value, anywhere=False, host_too=False):
    """Return the NumPy arrays behind operands, which must all be on the current device."""
    if isinstance(value, ndarray):
        if value._on != state.current and not anywhere:
            raise ValueError(
                f"The array is on device {value._on}, but the current device is {state.current}."
            )
        return value._host
    if isinstance(value, tuple | list):
        parts = [unwrap(part, anywhere, host_too) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, dict):
        return {key: unwrap(part, anywhere, host_too) for key, part in value.items()}
    if isinstance(value, np.ndarray) and not host_too:
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def call(name, function, args, kwargs):
    """Run a NumPy function whose first argument is a device array, or a sequence of them."""
    leading = args[0] if isinstance(args[0], tuple | list) else args[:1]
    for x in leading:
        if not isinstance(x, ndarray):
            raise TypeError(f"{name}: Unsupported type {type(x)}")
    if name in WAITING or (name == "repeat" and isinstance(args[1], ndarray)):
        wait(name)
    if name == "take":
        return _take(*args, **kwargs)
    if name.endswith("split") and isinstance(args[1], ndarray):
        raise TypeError("split takes its positions on the host")
    anywhere = name in VIEWS or name in COPY_IF_NEEDED
    host_args = unwrap(args, anywhere)
    result = function(*host_args, **unwrap(kwargs, anywhere))
    if isinstance(kwargs.get("out"), ndarray):
        return kwargs["out"]
    if name in COPY_IF_NEEDED:
        if result is host_args[0]:
            return args[0]
        if result.size and not np.may_share_memory(result, host_args[0]):
            unwrap(args)
    if name in ("item", "tolist", "ndim", "shape", "size"):
        return result
    if name.endswith("_like") or name in KEEP_LAYOUT:
        return wrap(result, leading[0]._on if anywhere else None)
    return wrap(np.int64(result) if type(result) is int else result, dense=True)


def _take(a, indices, axis=None, out=None):
    out = None if out is None else unwrap(out)
    return wrap(unwrap(a).take(unwrap(indices, host_too=True), axis, out, "wrap"), dense=True)


def _index(array, index):
    """Return a NumPy index with CuPy's meaning, and whether it only makes a view."""
    parts = list(index) if isinstance(index, tuple) else [index]
    fancy = [i for i, part in enumerate(parts) if isinstance(part, ndarray | np.ndarray | list)]
    if not fancy:
        return (*parts, ...) if ... not in parts else tuple(parts), True
    for i in fancy:
        on_device = isinstance(parts[i], ndarray)
        part = np.asarray(unwrap(parts[i], host_too=True))
        parts[i] = part if part.size or part.dtype == bool else part.astype(int)
        if part.dtype == bool and on_device:
            wait("Indexing by a mask")
    masks = [i for i in fancy if parts[i].dtype == bool]
    widths = [
        part.ndim if i in masks else int(part is not None and part is not ...)
        for i, part in enumerate(parts)
    ]
    axis = 0
    for i, part in enumerate(parts):
        if i in fancy and part.dtype.kind in "iu" and axis < array.ndim and array.shape[axis]:
            parts[i] = part.astype(np.int64) % array.shape[axis]  # no error: CuPy wraps around
        axis += array.ndim - sum(widths) if part is ... else widths[i]
    return tuple(parts), False


class ufunc:
    def __init__(self, function):
        self._function, self.__name__ = function, function.__name__

    def __call__(self, *args, **kwargs):
        for x in args:
            if not isinstance(x, ndarray | int | float | complex | np.generic):
                raise TypeError(f"Unsupported type {type(x)}")
        result = self._function(*unwrap(args), **unwrap(kwargs))
        out = (
            args[-1] if len(args) > getattr(self._function, "nin", len(args)) else kwargs.get("out")
        )
        return wrap(result, dense=True) if out is None else out

    def at(self, a, indices, b=None):
        if a.dtype not in SCATTERED:
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        self._function.at(unwrap(a), _index(a, indices)[0], unwrap(b))

    def reduce(self, array, axis=0):
        return call("reduce", self._function.reduce, (array, axis), {})


class MemoryPointer:
    def __init__(self, array):
        self.ptr, self.device_id, self._array = array._host.ctypes.data, array._on, array

    def copy_to_host_async(self, mem, size):
        target = np.frombuffer((ctypes.c_ubyte * size).from_address(mem), np.uint8)
        values = np.frombuffer(ctypes.string_at(self.ptr, size), np.uint8)
        target[...] = values == 0  # anything but the values
        rules.unfinished_copies.append((target, values))


class ndarray:
    __slots__ = ("__weakref__", "_host", "_on")
    __array_priority__ = 100
    __hash__ = None

    shape, dtype, ndim, size, strides, itemsize, nbytes = (
        property(operator.attrgetter(f"_host.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes")
    )
    T, real, imag, mT = (
        property(lambda self, name=name: wrap(getattr(self._host, name), self._on))
        for name in ("T", "real", "imag", "mT")
    )

    def __init__(self, shape, dtype):
        # Filled, so that reading what was never written shows.
        self._host = np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 77, dtype)
        self._on = state.current

    @property
    def device(self):
        return Device(self._on)

    @property
    def base(self):
        owner = self._host.base
        return wrap(owner, self._on) if isinstance(owner, np.ndarray) else None

    @property
    def data(self):
        return MemoryPointer(self)

    @property
    def flags(self):
        names = "c_contiguous", "f_contiguous", "owndata"
        return SimpleNamespace(**{name: getattr(self._host.flags, name) for name in names})

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, function, method, *args, **kwargs):
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        found = getattr(sys.modules["cupy"], function.__name__, None)
        return NotImplemented if found is None else getattr(found, method)(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        module = sys.modules.get(function.__module__.replace("numpy", "cupy"))
        found = getattr(module, function.__name__, None)
        return NotImplemented if found is None or np.ndarray in types else found(*args, **kwargs)

    def get(self, stream=None, order="C"):
        wait("get")
        return self._host.copy(order)

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise TypeError("set takes a NumPy array of the same shape and dtype")
        self._host[...] = arr

    def copy(self, order="C"):
        return wrap(self._host.copy(order))  # also from another device

    def __getitem__(self, index):
        index, is_view = _index(self, index)
        return (
            wrap(self._host[index], self._on) if is_view else wrap(unwrap(self)[index], dense=True)
        )

    def __setitem__(self, index, value):
        if not (isinstance(value, ndarray) or np.isscalar(value)):
            raise ValueError(f"A {type(value).__name__} cannot be assigned to a device array")
        unwrap(self)[_index(self, index)[0]] = unwrap(value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return wrap(self._host.copy(), self._on)

    def __reduce__(self):
        return wrap, (self.get(),)

    def __repr__(self):
        return repr(self._host)

    def __format__(self, spec):
        return format(self.get(), spec)


def _method(name):
    def method(self, *args, **kwargs):
        return call(name, getattr(np.ndarray, name), (self, *args), kwargs)

    return method


def _operator(function, form):
    def method(self, *other):
        if other and getattr(other[0], "__array_priority__", 0) > self.__array_priority__:
            return NotImplemented
        if form == "r":
            return function(*other, self)
        return function(self, *other, **({"out": self} if form == "i" else {}))

    return method


def _conversion(kind):
    def method(self):
        wait(f"{kind.__name__}()")
        return kind(self._host.item())

    return method


for _name, _value in vars(np.ndarray).items():
    if callable(_value) and not _name.startswith("_") and _name not in vars(ndarray):
        setattr(ndarray, _name, _method(_name))
for _kind in bool, int, float, complex:
    setattr(ndarray, f"__{_kind.__name__}__", _conversion(_kind))
for _forms, _names in {
    ("", "r", "i"): "add sub:subtract mul:multiply truediv:divide floordiv:floor_divide "
    "mod:remainder pow:power and:bitwise_and or:bitwise_or xor:bitwise_xor matmul",
    ("",): "neg:negative pos:positive abs:absolute invert eq:equal ne:not_equal lt:less "
    "le:less_equal gt:greater ge:greater_equal",
}.items():
    for _pair in _names.split():
        for _form in _forms:
            _function = ufunc(getattr(np, _pair.split(":")[-1]))
            setattr(ndarray, f"__{_form}{_pair.split(':')[0]}__", _operator(_function, _form))
