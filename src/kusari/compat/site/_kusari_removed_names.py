"""Restores what NumPy and Python have removed since Chainer's time, as each module loads.

Any Python 3 that a program starts may read this file, so it keeps to old syntax.
"""

import sys
from importlib.machinery import ModuleSpec


def _numpy(np):
    import math

    renamed = (
        "float_=float64 complex_=complex128 cfloat=complex128 longfloat=longdouble unicode_=str_ "
        "string_=bytes_ bool8=bool_ int0=intp uint0=uintp Inf=inf Infinity=inf infty=inf PINF=inf "
        "NaN=nan NAN=nan product=prod cumproduct=cumprod alltrue=all sometrue=any round_=round "
        "row_stack=vstack trapz=trapezoid mat=asmatrix"
    )
    names = {
        old: getattr(np, new)
        for old, new in (pair.split("=") for pair in renamed.split())
        if hasattr(np, new)
    }
    for name in "AxisError", "ComplexWarning", "RankWarning", "VisibleDeprecationWarning":
        if hasattr(getattr(np, "exceptions", None), name):
            names[name] = getattr(np.exceptions, name)

    def asfarray(a, dtype=float):
        return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)

    return dict(
        names,
        **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
        unicode=str,
        NINF=-math.inf,
        math=math,
        asfarray=asfarray,
        asscalar=lambda a: a.item(),
        in1d=lambda ar1, ar2, *args, **kwargs: np.isin(ar1, ar2, *args, **kwargs).ravel(),
    )


def _collections(collections):
    import collections.abc

    return {
        name: vars(collections.abc)[name]
        for name in collections.abc.__all__
        if name != "ByteString"
    }


def _inspect(inspect):
    import collections

    ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")
    return {"ArgSpec": ArgSpec, "getargspec": lambda f: ArgSpec(*inspect.getfullargspec(f)[:4])}


def _unittest(unittest):
    for old, new in (
        ("assertEquals", "assertEqual"),
        ("assertNotEquals", "assertNotEqual"),
        ("assertAlmostEquals", "assertAlmostEqual"),
        ("assertRaisesRegexp", "assertRaisesRegex"),
        ("assertRegexpMatches", "assertRegex"),
    ):
        if not hasattr(unittest.TestCase, old):
            setattr(unittest.TestCase, old, getattr(unittest.TestCase, new))
    return {}


_REMOVED = {
    "collections": _collections,
    "fractions": lambda fractions: {"gcd": __import__("math").gcd},
    "inspect": _inspect,
    "numpy": _numpy,
    "time": lambda time: {"clock": time.perf_counter},
    "unittest": _unittest,
}


def _complete(module):
    for name, value in _REMOVED[module.__name__](module).items():
        vars(module).setdefault(name, value)


class _Finder:
    """Completes the modules of `_REMOVED`, and supplies ``pkg_resources`` if there is none."""

    def find_spec(self, name, path=None, target=None):
        if name not in _REMOVED and name != "pkg_resources":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (
            finder.find_spec(name, path, target)
            for finder in others
            if hasattr(finder, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if name == "pkg_resources":
            return spec or ModuleSpec(name, self)
        if spec is not None and hasattr(spec.loader, "path"):  # a loader for this one file
            load = spec.loader.exec_module

            def load_and_complete(module):
                del spec.loader.exec_module
                load(module)
                _complete(module)

            spec.loader.exec_module = load_and_complete
        return spec

    def create_module(self, spec):
        return None

    def exec_module(self, pkg_resources):
        from importlib import metadata

        pkg_resources.get_distribution = metadata.distribution
        pkg_resources.DistributionNotFound = metadata.PackageNotFoundError


def restore():
    """Complete the modules that are loaded, and the others as they load."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        for name in _REMOVED.keys() & sys.modules.keys():
            _complete(sys.modules[name])
