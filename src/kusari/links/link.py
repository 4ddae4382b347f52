"""A callable that owns parameters."""

from __future__ import annotations

import copy
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kusari import initializers
from kusari.autograd import Parameter, hook_table, peek
from kusari.autograd.hook_table import thread_hooks
from kusari.autograd.parameter import suspects
from kusari.backend import copyto, is_array
from kusari.backend.devices import CPU, GpuDevice
from kusari.configuration import config
from kusari.device_resident import DeviceResident, DeviceResidentsVisitor
from kusari.links import redrawing, stand_ins
from kusari.links.link_hook import LinkHook, call_with_hooks
from kusari.links.watching import Layer, OwnCall, first_call, watched
from kusari.utils.array import Shape
from kusari.utils.location import is_ours
from kusari.utils.spellings import advise

if TYPE_CHECKING:
    from kusari.links.sequential import Sequential


class Link(DeviceResident):
    """Base of layers and models: it holds parameters, and calling it runs `forward`.

    Parameters assigned inside `init_scope` are trained, saved and moved between devices.
    Persistents, such as running statistics, are saved and moved but not trained.

    >>> class Gain(Link):
    ...     def __init__(self):
    ...         super().__init__()
    ...         with self.init_scope():
    ...             self.g = Parameter(2.0, ())
    ...
    ...     def forward(self, x):
    ...         return self.g * x
    >>> Gain()(np.ones(2, np.float32))
    variable([2., 2.])
    """

    name: str | None = None
    _within_init_scope = False
    _is_frozen = False
    _has_callable_mixin = False
    _local_link_hooks: dict[str, LinkHook] | None = None
    _params: set[str]
    _persistent: set[str]

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._params = set()
        self._persistent = set()
        self.name = None
        for name, spec in params.items():
            has_dtype = isinstance(spec, tuple) and len(spec) == 2 and not _is_length(spec[1])
            self.add_param(name, *(spec if has_dtype else (spec,)))

    # Calling

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # The __call__ of a mixin that follows Link among the bases takes precedence over forward.
        # Looking for one in every call would double the cost of a call.
        later = cls.__mro__[cls.__mro__.index(Link) + 1 :]
        cls._has_callable_mixin = any("__call__" in vars(base) for base in later)
        for name in _YIELDING:  # to a mixin's own of that name
            holders = [base for base in cls.__mro__ if name in vars(base)]
            if holders[0] is Link and len(holders) > 1:
                setattr(cls, name, vars(holders[1])[name])
        cls._admit_watchers()

    @classmethod
    def _admit_watchers(cls) -> None:
        call = first_call(cls)
        if call is not _LINK_CALL and not isinstance(call, OwnCall):
            cls.__call__ = OwnCall(cls)  # type: ignore[method-assign, assignment]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = super().__call__ if self._has_callable_mixin else self.forward  # type: ignore[misc]
        if self._device is not CPU and _runs_elsewhere(self):
            with self._device.create_context():
                return _LINK_CALL(self, *args, **kwargs)
        if thread_hooks.watchers and first_call(type(self)) is _LINK_CALL:
            return watched(Layer(self), _call_hooked, self, forward, args, kwargs)
        if thread_hooks.links or self._local_link_hooks:
            return _call_hooked(self, forward, args, kwargs)
        return forward(*args, **kwargs)

    if TYPE_CHECKING:
        forward: Any

    @property
    def local_link_hooks(self) -> dict[str, LinkHook]:
        """The hooks of this link alone, by name."""
        if self._local_link_hooks is None:
            self._local_link_hooks = {}
        return self._local_link_hooks

    def add_hook(self, hook: LinkHook, name: str | None = None) -> Self:
        """Run `hook` around each call of this link, and return self."""
        if not isinstance(hook, LinkHook):
            raise TypeError(f"A hook must be a LinkHook, not {type(hook).__name__}.")
        if _bypasses_hooks(type(self)):
            warnings.warn(
                f"{type(self).__name__} defines __call__, so the hook will not run around it. "
                "Rename that method to forward.",
                stacklevel=2,
            )
        hook_table.register(self.local_link_hooks, name or hook.name, hook, self)
        return self

    def delete_hook(self, name: str) -> None:
        """Remove the hook of that name."""
        hook_table.unregister(self.local_link_hooks, name, self)

    # Registration

    @property
    def within_init_scope(self) -> bool:
        return self._within_init_scope

    @contextmanager
    def init_scope(self) -> Iterator[None]:
        """Register the Parameters, and a Chain's Links, that are assigned inside the block."""
        if "_params" not in vars(self):
            raise RuntimeError(
                f"{type(self).__name__}.__init__ must call super().__init__() before init_scope."
            )
        outer, self._within_init_scope = self._within_init_scope, True
        try:
            yield
        finally:
            self._within_init_scope = outer

    def __setattr__(self, name: str, value: Any) -> None:
        if self._within_init_scope and isinstance(value, Parameter):
            value.name = name
            self._params.add(name)
            self._persistent.discard(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._params.discard(name)
        self._persistent.discard(name)

    def _check_free(self, name: str) -> None:
        if name in vars(self):
            raise AttributeError(f"{type(self).__name__} already has an attribute {name!r}.")

    def add_param(
        self, name: str, shape: Any = None, dtype: Any = np.float32, initializer: Any = None
    ) -> None:
        """Register a new Parameter, as an assignment inside `init_scope` does."""
        self._check_free(name)
        parameter = Parameter(
            initializers.NaN(dtype) if initializer is None else initializer, shape
        )
        with self.init_scope():
            setattr(self, name, parameter)

    def add_persistent(self, name: str, value: Any) -> None:
        """Set a new attribute, an array or a number, that is saved with the link."""
        self._check_free(name)
        vars(self)[name] = value
        self.register_persistent(name)

    def register_persistent(self, name: str) -> None:
        """Have an existing attribute saved with the link."""
        if not hasattr(self, name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r} to register.")
        self._persistent.add(name)
        self._params.discard(name)

    # Walking the tree. Names are visited in sorted order.

    def _named_children(self) -> list[tuple[str, Link]]:
        return []

    def _own_params(self) -> list[tuple[str, Parameter]]:
        attributes = vars(self)
        return [(name, attributes[name]) for name in sorted(self._params)]

    def children(self) -> Iterator[Link]:
        """Yield the links directly below this one."""
        return (child for _, child in self._named_children())

    def links(self, skipself: bool = False) -> Iterator[Link]:
        """Yield this link and all below it."""
        if not skipself:
            yield self
        for _, child in self._named_children():
            yield from child.links()

    def namedlinks(self, skipself: bool = False) -> Iterator[tuple[str, Link]]:
        """Yield this link and all below it, with paths such as ``/block/conv``."""
        if not skipself:
            yield "/", self
        for name, child in self._named_children():
            yield f"/{name}", child
            for path, link in child.namedlinks(True):
                yield f"/{name}{path}", link

    def params(self, include_uninit: bool = True) -> Iterator[Parameter]:
        """Yield the parameters of this link and of all below it."""
        for _, param in self._own_params():
            if include_uninit or peek(param) is not None:
                yield param
        for _, child in self._named_children():
            yield from child.params(include_uninit)

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Like `params`, with paths such as ``/block/conv/W``."""
        for name, param in self._own_params():
            if include_uninit or peek(param) is not None:
                yield f"/{name}", param
        for name, child in self._named_children():
            for path, param in child.namedparams(include_uninit):
                yield f"/{name}{path}", param

    def count_params(self) -> int:
        """Count the elements of all parameters; warn of those that have no shape yet."""
        for path, param in self.namedparams():
            if peek(param) is None:
                warnings.warn(f"{path} has no shape yet, so it is not counted.", stacklevel=2)
        return sum(param.size for param in self.params(False))

    # Gradients and updates

    def cleargrads(self) -> None:
        """Drop all gradients. Call it before each backward pass, which adds to them."""
        for param in self.params():
            param.cleargrad()

    def zerograds(self) -> None:
        """Fill all gradients with zeros. Deprecated: `cleargrads` is cheaper."""
        warnings.warn("zerograds is deprecated; use cleargrads.", DeprecationWarning, stacklevel=2)
        for param in self.params():
            param._zero_grad()

    def addgrads(self, link: Link) -> None:
        """Add the gradients of a link of the same structure, from any device."""
        for name, param in self._own_params():
            param.addgrad(vars(link)[name])
        for child, source in self._paired_children(link):
            child.addgrads(source)

    def _switch_updates(self, enabled: bool) -> None:
        for param in self.params():
            if (rule := param.update_rule) is None:
                param._starts_enabled = enabled
            else:
                rule.enabled, rule._has_sat_out, rule._ends_a_freeze = enabled, False, False
            if not enabled:
                suspects.add(param._node)

    def enable_update(self) -> None:
        """Undo `disable_update`."""
        self._switch_updates(True)

    def disable_update(self) -> None:
        """Have optimizers leave the parameters alone. It works before their `setup` too."""
        self._switch_updates(False)

    def freeze(self) -> Self:
        """Keep this link and all below it as they are, before or after an optimizer's `setup`.

        Their parameters get no gradient, so they cost no backward pass, and optimizers and their
        hooks pass them over. Batch normalization uses its running statistics and leaves them
        alone, also in training. Dropout still follows ``config.train``.

        Returns:
            The link itself.

        >>> model = kusari.Sequential(L.Linear(3, 4), F.relu, L.Linear(4, 2)).freeze()
        >>> head = model[-1].unfreeze()
        >>> F.sum(model(np.ones((1, 3), np.float32))).backward()
        >>> model[0].W.grad is None, head.W.grad.shape
        (True, (2, 4))
        """
        for link in self.links():
            link._is_frozen = True
        for param in self.params():
            param._was_frozen = param._was_frozen or param.requires_grad
            param.requires_grad = False
            param.cleargrad()
        return self

    def unfreeze(self) -> Self:
        """Undo `freeze`, for this link and all below it.

        Returns:
            The link itself.
        """
        for link in self.links():
            link._is_frozen = False
        for param in self.params():
            if param._was_frozen:
                param.requires_grad, param._was_frozen = True, False
        return self

    @property
    def _moves_statistics(self) -> bool:
        return config.train and not self._is_frozen

    @property
    def update_enabled(self) -> bool:
        """Whether an optimizer updates any of the parameters."""
        return any(getattr(param.update_rule, "enabled", False) for param in self.params())

    # Copies

    def _paired_children(self, other: Link) -> list[tuple[Link, Link]]:
        theirs = dict(other._named_children())
        if missing := [name for name, _ in self._named_children() if name not in theirs]:
            raise KeyError(f"The other {type(other).__name__} lacks the links {missing}.")
        return [(child, theirs[name]) for name, child in self._named_children()]

    def copyparams(self, link: Link, copy_persistent: bool = True) -> None:
        """Copy the values from a link of the same structure, from any device."""
        for name, param in self._own_params():
            param.copydata(vars(link)[name])
        for name in self._persistent if copy_persistent else ():
            mine, theirs = getattr(self, name), getattr(link, name)
            if is_array(mine) and is_array(theirs):
                copyto(mine, theirs)
            else:
                value = copy.deepcopy(theirs)
                setattr(self, name, self.device.send(value) if is_array(value) else value)
        for child, source in self._paired_children(link):
            child.copyparams(source, copy_persistent)

    def copy(self, mode: str = "share") -> Self:
        """Return a copy of the tree.

        Args:
            mode: "share" gives new Parameters on the same arrays, with gradients of their own.
                "copy" duplicates the arrays too, and "init" draws new values from the
                parameters' initializers. A parameter that was given as an array keeps its values.
        """
        if mode == "share":
            twin = copy.copy(self)
            twin._detach_from_original()
            twin.name = None
        elif mode == "copy":
            twin = copy.deepcopy(self)
        elif mode == "init":
            twin = redrawing.fresh_copy(self)
        else:
            raise ValueError(f"mode is {mode!r}; use 'share', 'copy' or 'init'.")
        return twin

    def _finish_redrawing(self) -> None:
        """Fill in what the parameters' own initializers do not, in a copy made with "init"."""

    def _detach_from_original(self) -> None:
        """Give a shallow copy its own tables, Parameters and children."""
        self._params, self._persistent = set(self._params), set(self._persistent)
        if self._local_link_hooks is not None:
            self._local_link_hooks = dict(self._local_link_hooks)
        for name, param in self._own_params():
            vars(self)[name] = twin = copy.copy(param)
            twin.cleargrad()

    def repeat(self, n_repeat: int, mode: str = "init") -> Sequential:
        """Return a `Sequential` of `n_repeat` copies, made by ``copy(mode)``."""
        from kusari.links.sequential import Sequential

        return Sequential(*(self.copy(mode) for _ in range(n_repeat)))

    @classmethod
    def from_params(cls, *args: Any, **kwargs: Any) -> Self:
        raise NotImplementedError(f"{cls.__name__} cannot be made from its parameters.")

    # Devices and files

    @property
    def _device_id(self) -> int | None:
        return getattr(getattr(self._device, "device", None), "id", None)

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        for _, param in self._own_params():
            visitor.visit_variable(param)
        for name in self._persistent:
            if is_array(value := getattr(self, name)):
                setattr(self, name, visitor.visit_array(value))
        for _, child in self._named_children():
            child.device_resident_accept(visitor)

    def _nearest_shape(self, name: str, stored: Shape) -> Shape:
        """Return the shape for a lazy parameter: `stored`, but with the sizes that are fixed."""
        return stored

    def _size_from_header(self, name: str, param: Parameter, serializer: Any) -> None:
        """Size a lazy parameter by its entry, or refuse that, before anything is allocated."""
        if (stored := serializer._stored_shape(name)) is not None:
            if (shape := self._nearest_shape(name, stored)) != stored:
                serializer(name, np.broadcast_to(0.0, shape))  # explains what does not fit
            param.initialize(shape)

    def serialize(self, serializer: Any) -> None:
        """Save or load the parameters and persistents of the tree, as `serializer` does."""
        for name, param in self._own_params():
            if peek(param) is None and hasattr(serializer, "_stored_shape"):
                self._size_from_header(name, param, serializer)
            stored = serializer(name, param.array)
            if peek(param) is None and stored is not None:
                param.initialize(self._nearest_shape(name, stored.shape))
                if param.shape == stored.shape and param.dtype == stored.dtype:
                    copyto(param.array, stored)
                else:  # the serializer converts, or explains what does not fit
                    serializer(name, param.array)
        for name in sorted(self._persistent):
            value = getattr(self, name)
            stored = serializer(name, value)
            setattr(self, name, self.device.send(stored) if value is None else stored)
        for name, child in self._named_children():
            child.serialize(serializer[name])

    # Text

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        """The names and values that ``str(link)`` shows."""
        yield from ()

    def _printed_parts(self) -> list[tuple[str, Any]]:
        return list(self._named_children())

    def __str__(self) -> str:
        parts = "".join(f"({name}): {part},\n" for name, part in self._printed_parts())
        if parts:
            return f"{type(self).__name__}(\n{textwrap.indent(parts, '  ')})"
        specs = ", ".join(f"{name}={value}" for name, value in self.printable_specs)
        return f"{type(self).__name__}({specs})"


_ADVICE = {
    "eval": "evaluate inside `with kusari.using_config('train', False):`",
    "train": "the mode is kusari.config.train, which is true by default",
    "parameters": "use .params(); an optimizer takes the link, as in Adam().setup(model)",
    "named_parameters": "use .namedparams()",
    "zero_grad": "use .cleargrads()",
    "requires_grad_": "use .freeze() and .unfreeze()",
    "state_dict": "save with kusari.serializers.save_safetensors(path, model)",
    "load_state_dict": "use kusari.serializers.load_pytorch(path, model)",
}
advise(Link, **_ADVICE)
_YIELDING = *_ADVICE, "freeze", "unfreeze"
_LINK_CALL = Link.__call__  # libraries may replace that


def _call_hooked(link: Link, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    hooks = hook_table.active(thread_hooks.links, link._local_link_hooks)
    if any(getattr(hook, "_sets_stand_ins", False) for hook in hooks):
        return stand_ins.isolated(call_with_hooks, hooks, link, forward, args, kwargs)
    return call_with_hooks(hooks, link, forward, args, kwargs)


def _runs_elsewhere(link: Link) -> bool:
    """Tell whether one of our links is on a GPU that is not current. Users' choose their own."""
    device = link._device
    return (
        isinstance(device, GpuDevice)
        and device.device.id != device.xp.cuda.runtime.getDevice()
        and is_ours(type(link).__module__)
    )


def _bypasses_hooks(cls: type[Link]) -> bool:
    """Tell whether a class has a ``__call__`` of its own that plainly never reaches `Link`'s."""
    code = getattr(cls.__call__, "__code__", None)
    if code is None or code.co_name != "__call__":  # decorated, so there is no telling
        return False
    return "__call__" not in (*code.co_names, *code.co_consts)


def _is_length(value: Any) -> bool:
    return isinstance(value, int | np.integer)
