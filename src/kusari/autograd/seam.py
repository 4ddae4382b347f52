"""Where arrays pass from the built-ins, which use any memory order, to users, who get C order.

Each `VariableNode` has a guard, which hears of a user's read before it happens and answers with
the array to hand out. The guard is None where there is nothing to hear: the array is the user's
own, a view of such, or has been handed out before.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from numpy import ndarray

from kusari.autograd.retention import note_move
from kusari.backend import get_device_from_array
from kusari.kernels import layout
from kusari.utils.array import Array

if TYPE_CHECKING:
    from kusari.autograd.variable import Variable
    from kusari.autograd.variable_node import VariableNode

Result = TypeVar("Result")

followers: list[Callable[[Array, Array], None]] = []
"""Each is told of an array and its converted successor, since a trace knows arrays by identity."""


def c_ordered(array: Array) -> Array:
    """Return `array` if it is C-contiguous or None, and otherwise such a copy."""
    if array is None or array.flags.c_contiguous:
        return array
    with get_device_from_array(array).create_context():
        return layout.copy(array)


def shown(node: VariableNode, array: Array) -> Array:
    """Return what a user gets for `array`, which a Variable or a function holds for `node`."""
    guard = node._guard
    return array if guard is None else guard.on_read(node, array)


class Guard:
    """Keeps a built-in's result as it is until a user reads it, and then converts it for good."""

    def on_read(self, node: VariableNode, array: Array) -> Array:
        converted = c_ordered(array)
        if node._guard is not self:  # another thread read it meanwhile, and may be writing
            variable = node._variable()
            return shown(node, array if variable is None else variable._data[0])
        _replace(node, array, converted)
        return converted

    def on_escape(self, node: VariableNode) -> None:
        """Hear that the array is replaced, or shared with a Variable whose reads go unheard."""

    def current(self, array: Array) -> Array:
        """Return the array that has taken the place of `array`, or else that itself."""
        return array


UNREAD = Guard()


class _Replaced(Guard):
    """Leads the functions that retained an array to its C-ordered successor."""

    def __init__(self, old: Array, new: Array) -> None:
        self.old, self.new = weakref.ref(old), new

    def on_read(self, node: VariableNode, array: Array) -> Array:
        return self.current(array)

    def current(self, array: Array) -> Array:
        return self.new if array is not None and array is self.old() else array


def _replace(node: VariableNode, old: Array, new: Array) -> None:
    for follower in followers.copy():
        follower(old, new)
    if (variable := node._variable()) is not None:
        variable._whole = None
        if variable._data[0] is old:
            variable._data[0] = new
    if new is old or node._array is not old:
        node._guard = None
        return
    node._array, node._guard = new, _Replaced(old, new)
    note_move(node, old, new)


def release(node: VariableNode) -> None:
    """Stop guarding `node`, whose Variable now holds an array that the user gave it."""
    if node._guard is not None and type(node._guard) is not _Replaced:
        node._guard.on_escape(node)
        node._guard = None


def _is_held(node: VariableNode | None) -> bool:
    """Tell whether a write into the array of `node` could be seen."""
    return node is not None and (node._array is not None or node._variable() is not None)


class _ViewOfOrdered(Guard):
    """Guards a view of a C-ordered result, which stays a view while a source of it is held.

    Without one it is a result in its own right, as when a composed function ends in a transpose.
    """

    def __init__(self, sources: list[weakref.ref[VariableNode]]) -> None:
        self.sources = sources

    def on_read(self, node: VariableNode, array: Array) -> Array:
        if any(_is_held(source()) for source in self.sources):
            node._guard = None
            return array
        return super().on_read(node, array)


class _Views(Guard):
    """Guards an unread result and the views of it, which move together so that writes reach all.

    The graph reaches this object, so it keeps no array alive. The Variables keep the whole one.
    """

    def __init__(self, node: VariableNode, whole: Array) -> None:
        self.whole = weakref.ref(whole)
        self.members: weakref.WeakKeyDictionary[VariableNode, Any] = weakref.WeakKeyDictionary()
        self.add(node, whole)

    def add(self, node: VariableNode, array: Array) -> None:
        node._guard, self.members[node] = self, weakref.ref(array)
        if (variable := node._variable()) is not None:
            variable._whole = self.whole()

    def on_read(self, node: VariableNode, array: Array) -> Array:
        if array is None or array.flags.c_contiguous or array is not self.members[node]():
            return array
        whole = self.whole()
        held = [
            (member, view)
            for member, reference in list(self.members.items())
            if member._guard is self and (view := reference()) is not None
            if member is node or _is_held(member)
        ]
        if whole is None or len(held) == 1:  # no other holder can see a write
            return super().on_read(node, array)
        converted = c_ordered(whole)
        if node._guard is not self:
            return super().on_read(node, array)
        moved: Any = {id(view): layout.same_view(view, whole, converted) for _, view in held}
        for member, view in held:
            if moved[id(view)] is None:  # with C order, it would have been a copy all along
                member._guard = UNREAD
            else:
                _replace(member, view, moved[id(view)])
        return shown(node, array) if moved[id(array)] is None else moved[id(array)]


def note_view(view: Variable, source: VariableNode, array: Array) -> None:
    """Note that `view` shares the memory of `array`, which is the value of `source`."""
    guard: Any = source._guard
    sources = []
    if type(guard) is _ViewOfOrdered:
        sources, guard = [each for each in guard.sources if _is_held(each())], UNREAD
    if guard is UNREAD:
        if sources or array.flags.c_contiguous:
            view._node._guard = _ViewOfOrdered([*sources, weakref.ref(source)])
            return
        guard = _Views(source, array)
    if type(guard) is _Views:
        guard.add(view._node, view._data[0])
        return
    if guard is not None:
        guard.on_escape(source)
    view._node._guard = None


def note_views(
    outputs: Sequence[Variable], nodes: Sequence[VariableNode], arrays: Sequence[Array]
) -> None:
    """Find which of a function's outputs are views of its inputs."""
    for position, output in enumerate(outputs):
        y = output._data[0]
        if y is None:
            continue
        if position < len(arrays) and y is arrays[position]:
            note_view(output, nodes[position], y)
        elif y.base is not None or y is arrays[-1]:
            for i, x in enumerate(arrays):
                if x is not None and layout.is_view(y, x):
                    note_view(output, nodes[i], x)
                    break


def lend(arrays: Sequence[Array], call: Callable[[tuple[Array, ...]], Result]) -> Result:
    """Give `call` the arrays in C order, with a copy for each that is a strided view.

    What it writes into such a copy is carried back, except on a GPU, where looking would stall.
    """
    copies = {id(x): x for x in arrays if x is not None and not x.flags.c_contiguous}
    if not copies:
        return call(tuple(arrays))
    originals, copies = copies, {key: c_ordered(x) for key, x in copies.items()}
    before = {
        key: copies[key].tobytes()
        for key, x in originals.items()
        if isinstance(x, ndarray) and x.flags.writeable
    }
    result = call(tuple(copies.get(id(x), x) for x in arrays))
    for key, content in before.items():
        if copies[key].tobytes() != content:
            originals[key][...] = copies[key]
    return result
