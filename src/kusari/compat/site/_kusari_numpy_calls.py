"""Accepts calls that NumPy 1 accepted. Each rescue begins only once NumPy 2 has refused."""

import functools
import sys


@functools.lru_cache(maxsize=None)  # noqa: UP033, as an older Python may read this file
def _uses_chainer(package):
    modules = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] == package]
    values = (
        value for module in modules for value in list(getattr(module, "__dict__", {}).values())
    )
    return any(type(value).__module__ == "kusari.compat.facade" for value in values)


def _is_old_code(frame):
    """Tell a program, or a library built on Chainer, from code that counts on NumPy 2's errors."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package == "kusari":
        return False
    file = frame.f_code.co_filename
    return _uses_chainer(package) if "site-packages" in file or "dist-packages" in file else True


class _Rescued:
    """One of NumPy's functions with a second try. Like those, it does not bind as a method."""

    def __init__(self, module, name, retry):
        self._function, self._retry = getattr(module, name), retry
        functools.update_wrapper(self, self._function, updated=())
        self.__module__, self.__qualname__ = module.__name__, name

    def __call__(self, *args, **kwargs):
        try:
            return self._function(*args, **kwargs)
        except ValueError as error:
            if _is_old_code(sys._getframe(1)):
                result = self._retry(self._function, str(error), *args, **kwargs)
                if result is not NotImplemented:
                    return result
            raise

    def __getattr__(self, name):
        return getattr(self._function, name)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return repr(self._function)


def _make_array(function, message, *args, **kwargs):
    if "Unable to avoid copy" in message and function.__name__ == "array":
        return sys.modules["numpy"].array(*args, **dict(kwargs, copy=None))
    dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
    if "inhomogeneous shape" in message and dtype is None:
        return function(*args[:1], **dict(kwargs, dtype=object))
    return NotImplemented


def _on_ragged_rows(position):
    def retry(function, message, *args, **kwargs):
        if "inhomogeneous shape" not in message or len(args) <= position:
            return NotImplemented
        rows = sys.modules["numpy"].array(args[position], dtype=object)
        return function(*args[:position], rows, *args[position + 1 :], **kwargs)

    return retry


def _from_bytes(function, message, string, dtype=float, count=-1, sep=""):
    if sep:
        return NotImplemented
    data = string.encode() if isinstance(string, str) else string
    return sys.modules["numpy"].frombuffer(data, dtype, count).copy()


def _reshape(a, shape=None, order="C", *, newshape=None, copy=None):
    options = {} if copy is None else {"copy": copy}
    shape = newshape if shape is None else shape
    return _wrapfunc(a, "reshape", shape, order=order, **options)  # noqa: F821


def _reshape_operands(a, shape=None, order=None, *, newshape=None, copy=None):
    return (a,)


def _accept_newshape(np):
    """Swap the code behind ``np.reshape``, whose identity other array libraries dispatch on."""
    home = sys.modules.get("numpy._core.fromnumeric")
    pairs = (
        (getattr(np.reshape, "_implementation", None), _reshape),
        (getattr(home, "_reshape_dispatcher", None), _reshape_operands),
    )
    if hasattr(home, "_wrapfunc") and all(hasattr(theirs, "__code__") for theirs, _ in pairs):
        for theirs, ours in pairs if "newshape" not in pairs[0][0].__code__.co_varnames else ():
            for name in "__code__", "__defaults__", "__kwdefaults__":
                setattr(theirs, name, getattr(ours, name))


def _rescue(module, **retries):
    for name, retry in retries.items():
        setattr(module, name, _Rescued(module, name, retry))


def rescue_numpy(np):
    if int(np.__version__.partition(".")[0]) >= 2:
        _rescue(np, array=_make_array, asarray=_make_array, asanyarray=_make_array)
        _rescue(np, fromstring=_from_bytes)
        _accept_newshape(np)


def rescue_random(random):
    _rescue(random, permutation=_on_ragged_rows(0), choice=_on_ragged_rows(0))
