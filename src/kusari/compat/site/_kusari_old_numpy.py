"""Gives NumPy 2 back what programs written for NumPy 1 count on."""

import ctypes
import gc
import math
import sys

_RENAMED = """
    float_=float64 complex_=complex128 cfloat=complex128 longfloat=longdouble unicode_=str_
    string_=bytes_ bool8=bool_ int0=intp uint0=uintp Inf=inf Infinity=inf infty=inf PINF=inf
    NaN=nan NAN=nan product=prod cumproduct=cumprod alltrue=all sometrue=any round_=round
    row_stack=vstack trapz=trapezoid mat=asmatrix
"""
_IN_LIB = "append array_split delete dstack insert kron meshgrid pad split tile unique"
_KINDS = {
    "int": "int8 int16 int32 int64",
    "uint": "uint8 uint16 uint32 uint64",
    "float": "float16 float32 float64 longdouble",
    "complex": "complex64 complex128 clongdouble",
}
_SLOT_IDS = {"__float__": 11, "__int__": 26}  # Py_nb_float and Py_nb_int, fixed by the stable ABI
_NUMBER_SLOTS = 36
# Positions in a class: of tp_as_number, and of tp_repr and tp_str (with their ids) on either side.
_NUMBER_TABLE, _LANDMARKS = 10, {9: 66, 15: 70}


class _Casts:
    """``np.cast[dtype](x)``"""

    def __init__(self, np):
        self.np = np

    def __getitem__(self, dtype):
        return lambda x: self.np.asarray(x).astype(dtype)


def restore_lib(np):
    """``np.lib.pad`` and the like."""
    for name in _IN_LIB.split():
        vars(np.lib).setdefault(name, getattr(np, name))


def removed_names(np):
    pairs = (pair.split("=") for pair in _RENAMED.split())
    names = {old: getattr(np, new) for old, new in pairs if hasattr(np, new)}
    for name in "AxisError", "ComplexWarning", "RankWarning", "VisibleDeprecationWarning":
        if hasattr(getattr(np, "exceptions", None), name):
            names[name] = getattr(np.exceptions, name)

    kinds = {kind: [getattr(np, name) for name in row.split()] for kind, row in _KINDS.items()}

    def asfarray(a, dtype=float):
        return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)

    return dict(
        names,
        **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
        unicode=str,
        NINF=-math.inf,
        cast=_Casts(np),
        sctypes=dict(kinds, others=[bool, object, bytes, str, np.void]),
        msort=lambda a: np.sort(a, axis=0),
        math=math,
        asfarray=asfarray,
        asscalar=lambda a: a.item(),
        in1d=lambda ar1, ar2, *args, **kwargs: np.isin(ar1, ar2, *args, **kwargs).ravel(),
    )


def allow_stacking_generators():
    """Drop the check that refuses them. Wrappers would change the identity of ``np.stack``."""
    for name in "numpy._core.shape_base", "numpy.lib._shape_base_impl":
        if name in sys.modules:
            sys.modules[name]._arrays_for_stack_dispatcher = lambda arrays: (
                tuple(arrays) if hasattr(arrays, "__getitem__") else ()
            )


def _set_method(cls, name, function):
    """Assign on a built-in class, which `setattr` refuses."""
    (members,) = gc.get_referents(cls.__dict__)
    members[name] = function
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def _allow_one_element(cls, name):
    """Let ``float(x)`` or ``int(x)`` take an array of one element at any rank."""
    strict = getattr(cls, name)

    def convert(self):
        return strict(self.view(cls).reshape(()) if self.ndim and self.size == 1 else self)

    # The interpreter calls a C slot, not the method. A Python class's slot looks the method up,
    # so that one is copied over NumPy's, once NumPy's has been found where it should be.
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
        ("PyType_GetSlot", ctypes.pythonapi)
    )
    fields = (ctypes.c_void_p * 16).from_address(id(cls) + object.__basicsize__)
    if any(fields[at] != get_slot(cls, slot) for at, slot in _LANDMARKS.items()):
        return  # this Python lays a class out in another way
    slots = (ctypes.c_void_p * _NUMBER_SLOTS).from_address(fields[_NUMBER_TABLE])
    position = list(slots).index(get_slot(cls, _SLOT_IDS[name]))
    _set_method(cls, name, convert)
    slots[position] = get_slot(type("Model", (), {name: convert}), _SLOT_IDS[name])


def restore_array_methods(np):
    if sys.implementation.name != "cpython":
        return
    if not hasattr(np.ndarray, "tostring"):
        _set_method(np.ndarray, "tostring", np.ndarray.tobytes)
    if not hasattr(np.empty(0), "ptp"):
        _set_method(np.ndarray, "ptp", lambda self, *args, **kwargs: np.ptp(self, *args, **kwargs))
    if tuple(map(int, np.__version__.split(".")[:2])) >= (2, 4):
        for name in _SLOT_IDS:
            _allow_one_element(np.ndarray, name)
