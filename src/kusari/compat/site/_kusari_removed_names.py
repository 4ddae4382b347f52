"""Restores what NumPy and Python have removed since Chainer's time, as each module loads.

Any Python 3 that a program starts may read this file, so it keeps to old syntax.
"""

import sys
from importlib.machinery import ModuleSpec

import _kusari_advice


def _numpy(np):
    import _kusari_numpy_calls
    import _kusari_old_numpy

    _kusari_numpy_calls.rescue_numpy(np)
    _kusari_old_numpy.restore_lib(np)
    _kusari_old_numpy.restore_array_methods(np)
    _kusari_old_numpy.allow_stacking_generators()
    return _kusari_old_numpy.removed_names(np)


def _numpy_random(random):
    import _kusari_numpy_calls

    _kusari_numpy_calls.rescue_random(random)
    return {}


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
    "numpy.random": _numpy_random,
    "time": lambda time: {"clock": time.perf_counter},
    "unittest": _unittest,
}


def _complete(module):
    for name, value in _REMOVED[module.__name__](module).items():
        vars(module).setdefault(name, value)


class _Finder:
    """Completes the modules of `_REMOVED`, and stands in for ``pkg_resources`` and ``cupy``."""

    def find_spec(self, name, path=None, target=None):
        is_cupy = name.partition(".")[0] in ("cupy", "cupyx") and sys.version_info[:2] >= (3, 11)
        if name not in _REMOVED and name != "pkg_resources" and not is_cupy:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (
            finder.find_spec(name, path, target)
            for finder in others
            if hasattr(finder, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if is_cupy:
            return spec or __import__("_kusari_absent_cupy").find_spec(name)
        if name == "pkg_resources":
            return spec or ModuleSpec(name, self)
        if spec is not None and hasattr(spec.loader, "path"):  # a loader for this one file
            load = spec.loader.exec_module

            def load_and_complete(module):
                vars(spec.loader).pop("exec_module", None)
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
        _kusari_advice.install()
        for name in _REMOVED.keys() & sys.modules.keys():
            _complete(sys.modules[name])
