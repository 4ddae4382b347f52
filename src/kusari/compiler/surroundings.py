"""All that a function can reach besides its arguments, and whether any of it has changed.

The search goes through links, closures, containers, and those globals and attributes of other
objects that some reachable code names.
"""

from __future__ import annotations

import contextvars
import datetime
import decimal
import dis
import functools
import itertools
import logging
import operator
import os
import random
import re
import sys
import threading
import types
import weakref
from collections import defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any, Generic, NamedTuple

import numpy as np

from kusari.autograd import Parameter, Variable
from kusari.compiler.description import described, is_operand, is_value, parts_of
from kusari.configuration import GlobalConfig, LocalConfig
from kusari.graph import Node
from kusari.links.link import Link

MOST_ITEMS = 1024  # of a container that is followed item by item; of a longer one, only its length
ABSENT: Any = object()
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "cupy"}
_OURS = ("kusari", "chainer", "chainermn")
_ANY = "*"  # stands for every name, once users' code may make names up
_NEVER_RUN = {"__init__", "__dict__", "__weakref__", "__getstate__", "__setstate__", "__repr__"}
_NEVER_RUN |= {"__annotations__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl"}
_NEVER_RUN |= {"__doc__", "__module__", "__slots__", "__slotnames__", "__orig_bases__"}
_GENERATORS = (np.random.RandomState, np.random.Generator, random.Random)
# They cannot change, or hold nothing that a result could depend on.
_INERT = (
    *(Variable, Node, GlobalConfig, LocalConfig, np.ufunc, type(np.sum), re.Pattern, PurePath),
    *(logging.Logger, logging.Handler, type(threading.Lock()), type(threading.RLock())),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(
        types.MethodDescriptorType,
        types.GenericAlias,
        types.UnionType,
        type(vars(namedtuple("_", "a"))["a"]),
    ),
    *(datetime.date, datetime.time, datetime.timedelta, decimal.Decimal),
)
_TRANSPARENT = (object, types.SimpleNamespace, threading.local, functools.partial, Generic)
_IMMUTABLE_TYPE = 1 << 8


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _is_users(module: Any) -> bool:
    package = _package(module)
    return package == "__main__" or not (package in _LIBRARIES or package in _OURS)


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> frozenset[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            names.add(constant)
    return frozenset(names)


def _imports(code: types.CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return dis.opmap["IMPORT_NAME"] in code.co_code[::2] or any(map(_imports, inner))


class Slot(NamedTuple):
    """A key of a dict, an index of a list, or an attribute of anything else."""

    holder: Any
    key: Any
    label: str

    def set(self, value: Any) -> None:
        if isinstance(self.holder, dict | list):
            self.holder[self.key] = value
        else:
            setattr(self.holder, self.key, value)

    def get(self) -> Any:
        holder, key, _ = self
        if isinstance(holder, dict | type):
            return (holder if isinstance(holder, dict) else vars(holder)).get(key, ABSENT)
        if isinstance(holder, list):
            return holder[key]
        return getattr(holder, key, ABSENT)


def is_data(item: Any) -> bool:
    """Tell whether `item` is an array or a Variable, or a tree of such and of plain values."""
    pending, found, count = [item], False, 0
    while pending:
        item = pending.pop()
        if is_operand(item):
            if (
                isinstance(item, Parameter)
                or type(getattr(item, "_data", [item])[0]) is not np.ndarray
            ):
                return False
            found = True
        elif (parts := parts_of(item)) is not None and (count := count + len(parts)) <= MOST_ITEMS:
            pending += parts
        elif not is_value(item):
            return False
    return found


class Surroundings:
    """The slots that can be reached from `roots`.

    Attributes:
        slots: In the order in which `read` gives their contents.
        data: The positions of the slots that hold arrays or Variables, which may be exchanged.
        weights: The Parameters and the links' persistent arrays.
        homes: For each of the latter, its slots.
        generators: Of random numbers.
        obstacle: Why no trace could be right, if that is plain already.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._dicts: list[dict[Any, Any]] = []
        self._sequences: list[Any] = []
        self._readers: list[Callable[[], Any]] = []
        self._slots: tuple[list[Slot], ...] = [], [], []
        self._sized: list[Any] = []
        self._instances: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._names = {"forward"}
        self._waiting: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._pending = deque((root, getattr(root, "__name__", "")) for root in roots)
        self._buffers: set[int] = set()
        self.weights: list[Any] = []
        self.generators: list[Any] = []
        self.paths: dict[int, str] = {}
        self.obstacle = ""
        while self._pending:
            self._visit(*self._pending.popleft())
        self._waiting.clear()
        self._roots, self._seen = list(roots), {}
        self._outline = self._read_outline()
        self.slots = [slot for group in self._slots for slot in group]
        self.homes: dict[int, list[Slot]] = defaultdict(list)
        self.data: list[int] = []
        for position, item in enumerate(self.read()):
            if id(item) in self._buffers:
                self.homes[id(item)].append(self.slots[position])
            elif is_data(item):
                self.data.append(position)

    def read(self) -> list[Any]:
        flat = itertools.chain.from_iterable
        return [
            *flat(map(dict.values, self._dicts)),
            *flat(self._sequences),
            *self.read_attributes(),
        ]

    def read_attributes(self) -> list[Any]:
        """Return the contents of the last slots, which are no items of `holders`."""
        return list(map(operator.call, self._readers))

    def holders(self) -> list[Any]:
        return [*self._dicts, *self._sequences]

    def _read_outline(self) -> list[Any]:
        return [*map(len, self._sized), *map(type, self._instances)]

    def has_another_outline(self) -> bool:
        """Tell whether something has grown or shrunk, or has been given another class."""
        return self._read_outline() != self._outline

    def _follow(self, item: Any, label: str) -> None:
        if not is_value(item) and not is_data(item):
            self._pending.append((item, label))

    def _attribute(self, holder: Any, key: str, label: str) -> None:
        read: Any = functools.partial(getattr, holder, key, ABSENT)
        if isinstance(holder, dict):
            read = functools.partial(holder.get, key, ABSENT)
        elif isinstance(holder, type):
            read = functools.partial(vars(holder).get, key, ABSENT)
        self._readers.append(read)
        self._slots[2].append(Slot(holder, key, label))
        self._follow(read(), label)

    def _compare(self, holder: Any, read: Callable[[], Any], label: str) -> None:
        """Add a slot that cannot be set."""
        self._readers.append(read)
        self._slots[2].append(Slot(holder, ABSENT, label))

    def _once_named(self, names: Iterable[str], work: Callable[[], None]) -> None:
        work = functools.cache(work)
        for name in names:
            work() if name in self._names else self._waiting[name].append(work)

    def _when_named(self, holder: Any, names: Iterable[Any], label: str, *also: str) -> None:
        for name in list(names):
            reach = functools.partial(self._attribute, holder, name, f"{label}.{name}")
            is_special = isinstance(holder, type) and name[:2] == "__" == name[-2:]
            reach() if is_special else self._once_named((name, *also), reach)

    def _note(self, names: Iterable[str]) -> None:
        for name in set(names) - self._names:
            self._names.add(name)
            for reach in self._waiting.pop(name, ()):
                reach()

    def _visit(self, item: Any, label: str) -> None:
        if id(item) in self._seen or is_value(item):
            return
        self._seen[id(item)] = item
        if isinstance(item, Parameter):
            self.weights.append(item)
        elif isinstance(item, _GENERATORS):
            self.generators.append(item)
        elif isinstance(item, Link):
            self._link(item, label)
        elif isinstance(item, dict | list | tuple | set | deque):
            self._container(item, label)
        elif isinstance(item, types.FunctionType):
            self._function(item)
        elif isinstance(item, types.ModuleType):
            if _is_users(item.__name__):
                self._when_named(vars(item), vars(item), item.__name__)
        elif isinstance(item, type):
            self._class(item)
            if _is_users(item.__module__) and not issubclass(item, Link):
                self._follow(vars(item).get("__init__"), label)
        elif isinstance(item, types.BuiltinFunctionType | types.MethodWrapperType):
            self._follow(item.__self__, label)
        elif type(item) in (weakref.ref, contextvars.ContextVar):
            read = item if type(item) is weakref.ref else functools.partial(item.get, None)
            self._compare(item, read, label)
            self._follow_fixed(read(), label)
        elif type(item) is not np.ndarray and not isinstance(item, _INERT):
            self._object(item, label)

    def _follow_fixed(self, item: Any, label: str) -> None:
        """Follow what lies in a place where no stand-in can be put."""
        if is_data(item):
            self.obstacle = f"{label} holds arrays where they cannot be watched"
        self._follow(item, label)

    def _link(self, link: Link, label: str) -> None:
        attributes, is_ours = vars(link), not _is_users(type(link).__module__)
        self._class(type(link))
        self._instances.append(link)
        if id(attributes) in self._seen:
            return
        self._seen[id(attributes)], label = attributes, label or type(link).__name__
        self.paths[id(link)] = label
        if link._local_link_hooks:
            self.obstacle = f"{label} has a hook"
        self._dicts.append(attributes)
        for name, item in attributes.items():
            self._slots[0].append(Slot(attributes, name, f"{label}.{name}"))
            if type(item) is np.ndarray and name in link._persistent:
                if id(item) not in self._buffers:
                    self._buffers.add(id(item))
                    self.weights.append(item)
            elif name in ("_params", "_persistent", "_device", "_compiled_methods") or (
                name,
                type(item),
            ) == ("_children", set):
                continue
            elif not (is_ours and name[0] == "_") or self._may_compute(item):
                self._follow(item, f"{label}.{name}")

    @staticmethod
    def _may_compute(item: Any) -> bool:
        """Tell the layers, hooks and weights among a built-in link's private attributes."""
        parts = parts_of(item)
        some = [item] if parts is None else list(itertools.islice(parts, 4))
        return not some or any(callable(part) or is_operand(part) for part in some)

    def _container(self, items: Any, label: str) -> None:
        if len(items) > MOST_ITEMS and not isinstance(next(iter(parts_of(items) or items)), Link):
            self._sized.append(items)
            return
        pairs = list(items.items() if isinstance(items, dict) else enumerate(items))
        if isinstance(items, dict | set | deque):
            self._compare(items, functools.partial(tuple, items), label)
        if isinstance(items, dict | list):
            is_dict = isinstance(items, dict)
            holders: list[Any] = self._dicts if is_dict else self._sequences
            holders.append(items)
            self._slots[not is_dict].extend(Slot(items, k, f"{label}[{k!r}]") for k, _ in pairs)
        for key, item in pairs:
            follow = self._follow if isinstance(items, dict | list) else self._follow_fixed
            follow(item, f"{label}[{key!r}]")

    def _function(self, function: Any) -> None:
        if getattr(function, "_is_static_code", False):
            return
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._seen and not _is_empty(cell):
                self._seen[id(cell)] = cell
                self._attribute(cell, "cell_contents", name)
        module = function.__globals__.get("__name__")
        if _package(module) in _LIBRARIES and module != "__main__":
            return
        names = _names_in(code)
        self._note(names)
        if not _is_users(module):
            return
        if names & {"getattr", "vars", "__dict__", "attrgetter"}:
            self._note([_ANY])
        if names & {"environ", "getenv"}:
            self._follow(vars(os.environ)["_data"], "os.environ")
        self._when_named(vars(function), vars(function), function.__name__)
        self._sized.append(vars(function))
        package = function.__globals__.get("__package__")
        for name in sorted(names) if _imports(code) else ():
            for imported in name, f"{package}.{name}":
                self._follow(sys.modules.get(imported), name)
        # A notebook's autoreload gives the old function new code and defaults.
        self._compare(function, functools.partial(getattr, function, "__code__"), code.co_name)
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name):
                self._attribute(function, name, f"a default of {function.__name__}")
        for name in sorted(names & function.__globals__.keys()):
            if (key := hash((id(function.__globals__), name))) not in self._seen:
                self._seen[key] = None
                self._attribute(function.__globals__, name, name)

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            is_layer = issubclass(kind, Link) and not _is_users(base.__module__)
            is_library = _package(base.__module__) in _LIBRARIES - {"__main__"}
            if not (is_layer or is_library or -id(base) in self._seen):
                self._seen[-id(base)] = base
                self._when_named(base, sorted(vars(base).keys() - _NEVER_RUN), base.__name__)
                if _is_users(base.__module__):
                    self._sized.append(vars(base))

    def _object(self, item: Any, label: str) -> None:
        kind = type(item)
        if hasattr(kind, "__next__"):
            obstacle = f"it may take the next item of {label}"
            self._once_named(("next", "__next__"), lambda: setattr(self, "obstacle", obstacle))
        if isinstance(item, functools.partial):
            self._follow(item.func, label)
            self._follow_fixed(item.keywords, "a partial")
            self._follow_fixed(item.args, "a partial")
        elif isinstance(item, types.MethodType | staticmethod | classmethod | property):
            for name in "__self__", "__func__", "fget":
                self._follow_fixed(getattr(item, name, None), "")
        elif "__wrapped__" in getattr(item, "__dict__", ()):
            self._follow(vars(item)["__wrapped__"], label)
        elif any(map(_hides_its_state, kind.__mro__)):
            self.obstacle = f"it can reach {label}, a {kind.__name__}, whose changes cannot be seen"
        else:
            self._class(kind)
            self._instances.append(item)
            if isinstance(attributes := getattr(item, "__dict__", None), dict):
                holder = item if isinstance(item, threading.local) else attributes
                # A library's methods are not searched, so they may read any attribute.
                is_library = _package(kind.__module__) in _LIBRARIES - {"__main__"}
                also = ["forward"] if is_library else [_ANY] if _is_users(kind.__module__) else []
                self._when_named(holder, attributes, label, *also)
                self._sized.append(attributes)
            for base in kind.__mro__:
                members = vars(base).items() if "__slots__" in vars(base) else ()
                slots = [name for name, m in members if isinstance(m, types.MemberDescriptorType)]
                self._when_named(item, slots, label)


def _hides_its_state(base: type) -> bool:
    is_native = base.__flags__ & _IMMUTABLE_TYPE or isinstance(
        vars(base).get("__new__"), types.BuiltinFunctionType
    )
    return bool(is_native) and base not in _TRANSPARENT


def _is_empty(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is ABSENT
    except ValueError:
        return True


def are_equal(a: Any, b: Any) -> bool:
    if type(a) is type(b) is tuple and len(a) == len(b):
        return all(map(operator.is_, a, b)) or all(map(are_equal, a, b))
    return a is b or (is_value(a) and is_value(b) and described(a, [], []) == described(b, [], []))
