"""A stand-in for CuPy that computes on the host, with two devices, for machines without a GPU.

It refuses implicit conversion to NumPy, host operands and arrays of a device that is not current.
It wraps indexes that are out of range, returns 0-d arrays for scalars, and notices each wait for
the GPU. Whether CuPy has a function or a parameter is for `tests.idle_gpu` to show.
"""

import contextlib
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.sparse
import scipy.special

from tests.device.standin import cublas, cudnn, nccl, rules
from tests.device.standin.arrays import call, ndarray, ufunc, unwrap, wrap
from tests.device.standin.kernels import RawKernel

CREATING = {"arange", "empty", "eye", "full", "identity", "indices", "linspace", "ones", "tri",
            "tril_indices", "triu_indices", "zeros"}  # fmt: skip
CONVERTING = {"array", "asarray", "asanyarray"}
# These take a number or a text where the others take their first array.
LOOSE = {"einsum", "polygamma", "where", "zeta"}
HOST_ONLY = {"broadcast_shapes", "can_cast", "isscalar", "issubdtype", "promote_types"}


def _convert(name, source, dtype=None, **kwargs):
    kwargs["dtype"] = dtype
    if isinstance(source, ndarray):
        result = getattr(np, name)(source._host, **kwargs)
        if source._on == rules.state.current:
            return source if result is source._host else wrap(result)
    return wrap(np.array(unwrap(source, anywhere=True, host_too=True), **kwargs | {"copy": True}))


def _function(name, function):
    def run(*args, **kwargs):
        if name in CONVERTING:
            return _convert(name, *args, **kwargs)
        if name in CREATING or name in LOOSE:
            if name == "where" and not isinstance(args[0], ndarray):
                raise TypeError(f"where: Unsupported type {type(args[0])}")
            result = wrap(function(*unwrap(args), **unwrap(kwargs)), dense="order" not in kwargs)
        else:
            result = call(name, function, args, kwargs)
        if name.startswith("empty"):  # so that reading what was never written shows
            result._host.fill(np.nan if result.dtype.kind == "f" else 77)
        return result

    return run


def _mirror(title, source):
    module = ModuleType(title)
    for name in source.__all__:
        value = vars(source).get(name)
        if isinstance(value, np.ufunc):
            value = ufunc(value)
        elif callable(value) and not isinstance(value, type) and name not in HOST_ONLY:
            value = _function(name, value)
        setattr(module, name, value)
    return module


class RandomState:
    """Draws from a stream of its own, since CuPy's numbers are not NumPy's."""

    def __init__(self, seed=None):
        self._stream = np.random.RandomState(np.random.PCG64(seed))

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(self._stream, name):
            raise AttributeError(name)

        def draw(*args, dtype=None, **kwargs):
            if args and isinstance(args[-1], np.dtype | type):
                *args, dtype = args
            values = getattr(self._stream, name)(*unwrap(args), **unwrap(kwargs))
            return wrap(np.asarray(values, dtype))

        return draw


def _random():
    module, current = ModuleType("cupy.random"), [RandomState(0)]
    module.RandomState = RandomState
    module.get_random_state = lambda: current[0]
    module.set_random_state = lambda rs: current.__setitem__(0, rs)
    module.seed = lambda seed=None: module.set_random_state(RandomState(seed))
    module.__getattr__ = lambda name: getattr(current[0], name)
    return module


class coo_matrix:
    def __init__(self, arg1, shape):
        self._host = scipy.sparse.coo_matrix(unwrap(arg1), shape)

    def tocsr(self):
        rules.wait("tocsr")
        return self

    def __matmul__(self, other):
        return wrap(self._host @ unwrap(other))


def _as_strided(x, shape=None, strides=None):
    return wrap(np.lib.stride_tricks.as_strided(unwrap(x, anywhere=True), shape, strides), x._on)


def _module(title, **names):
    module = ModuleType(title)
    vars(module).update(names)
    return module


def _modules():
    cupy = _mirror("cupy", np)
    runtime = SimpleNamespace(
        getDeviceCount=lambda: rules.DEVICE_COUNT,
        getDevice=lambda: rules.state.current,
        getDeviceProperties=lambda device: {"name": b"stand-in", "totalGlobalMem": 2**30},
        driverGetVersion=lambda: 0,
        runtimeGetVersion=lambda: 0,
        CUDARuntimeError=rules.CUDARuntimeError,
    )
    vars(cupy).update(
        __version__="stand-in",
        ndarray=ndarray,
        ufunc=ufunc,
        RawKernel=RawKernel,
        asnumpy=lambda a: a.get() if isinstance(a, ndarray) else np.asarray(a),
        fft=_mirror("cupy.fft", np.fft),
        linalg=_mirror("cupy.linalg", np.linalg),
        lib=SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_as_strided)),
        random=_random(),
        cuda=_module(
            "cupy.cuda",
            Device=rules.Device,
            Event=rules.Event,
            Stream=rules.Stream,
            get_current_stream=lambda: rules.Stream.null,
            get_elapsed_time=lambda start, stop: stop.time - start.time,
            runtime=runtime,
            cublas=cublas,
            get_cublas_handle=lambda: rules.state.current,
        ),
    )
    special = _mirror("cupyx.scipy.special", scipy.special)
    sparse = _module("cupyx.scipy.sparse", coo_matrix=coo_matrix)
    cupyx = _module(
        "cupyx",
        scipy=_module("cupyx.scipy", special=special, sparse=sparse),
        empty_pinned=np.empty,
        errstate=lambda linalg: contextlib.nullcontext(),
    )
    modules = cupy, cupy.fft, cupy.linalg, cupy.random, cupy.cuda, cupyx, cupyx.scipy
    return {module.__name__: module for module in (*modules, special, sparse)} | {
        "cudnn": cudnn,
        "cuda.pathfinder": cudnn.pathfinder,
        "cupy.cuda.nccl": nccl,
    }


MODULES = _modules()
"""What goes into ``sys.modules``."""
