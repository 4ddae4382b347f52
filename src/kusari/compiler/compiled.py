"""`compile`, and the choice at each call between replaying, tracing and eager mode."""

from __future__ import annotations

import copy
import functools
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kusari import reporter
from kusari.autograd.hook_table import thread_hooks
from kusari.compiler.description import Unreplayable, described
from kusari.compiler.explanation import about_program
from kusari.compiler.gate import Gate
from kusari.compiler.plan import Mismatch
from kusari.compiler.program import Program
from kusari.compiler.recording import Session
from kusari.compiler.schedule import Misfit
from kusari.configuration import config, global_config
from kusari.kernels import native
from kusari.links import stand_ins
from kusari.links.link import Link

MOST_PROGRAMS = 24
_MOST_KEYS, _MOST_PER_KEY = 512, 4
_PAYING = 4  # replays
# A trace costs several eager calls, and a plan many. So after the first few, a kind of call must
# have come often of late, and no more kinds can stay that hot than there is room for.
_FREE_TRACES, _HOT, _COOLING = 10, 8, 1 - 1 / 160

_USED_AT = operator.attrgetter("used_at")
_gate = Gate()


@dataclass(eq=False, slots=True)
class _Site:
    """The calls with one key."""

    label: str = ""
    programs: Sequence[Program] = ()
    refusal: str = ""
    failures: int = 0
    wait: int = 1  # eager calls before the next trace
    heat: float = 0
    called_at: int = 0

    def warm(self, now: int) -> None:
        self.heat, self.called_at = self.heat * _COOLING ** abs(now - self.called_at) + 1, now

    def fail(self, reason: str) -> None:
        self.refusal, self.wait = reason, 4**self.failures - 1
        self.failures += 1


def _obstacle() -> str:
    hooks = thread_hooks
    if hooks.functions or hooks.links or hooks.watchers or stand_ins.current():
        return "a hook is on"
    if config.debug:
        return "debug mode is on"
    if not config.use_static_graph:
        return "config.use_static_graph is off"
    return "" if native.module else "the native kernels are not loaded"


def _label(leaves: list[Any]) -> str:
    arrays = [f"{x.dtype}{list(x.shape)}" for x in leaves[:6]] + ["..."] * (len(leaves) > 6)
    modes = f"train={bool(config.train)}, enable_backprop={bool(config.enable_backprop)}"
    return f"({', '.join(arrays)}) with {modes}"


class Compiled:
    """What `compile` gives for a function or a method. It is called as that is."""

    only_in_training = False

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, Link):
            functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._sites: dict[Any, _Site] = {}
        self._programs: dict[Program, _Site] = {}
        self._calls, self._traces, self._obstacle = 0, 0, ""
        self._in_vain = 0  # traces since the last one that confirmed another

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self.__wrapped__,)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """As a method, it keeps each instance's plans in that instance, with which they die."""
        if instance is None or not hasattr(instance, "__dict__"):
            return self if instance is None else types.MethodType(self, instance)
        bound = vars(instance).get("_compiled_methods")
        if type(bound) is not _BoundMethods or bound.owner != id(instance):
            bound = vars(instance)["_compiled_methods"] = _BoundMethods(id(instance))
        if self not in bound.methods:
            bound.methods[self] = Compiled(types.MethodType(self.__wrapped__, instance))
            bound.methods[self].only_in_training = self.only_in_training
        return bound.methods[self]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if thread_hooks.tracer or thread_hooks.recorder:
            return self.__wrapped__(*args, **kwargs)
        with _gate:
            return self._call(args, kwargs)

    def _call(self, args: Any, kwargs: Any) -> Any:
        leaves: list[Any] = []
        try:
            if obstacle := _obstacle():
                raise Unreplayable(obstacle)
            if self.only_in_training and not config.train:
                raise Unreplayable("force_test_define_by_run is set")
            settings = {**vars(global_config), **vars(config)}
            key = (
                described(args, leaves, []),
                described(kwargs, leaves, []) if kwargs else None,
                bool(reporter._active.reporters),
                native.module.threads(),
                tuple(settings.values()),
            )
            site = self._sites.get(key)
        except (Unreplayable, TypeError) as reason:
            is_ours = isinstance(reason, Unreplayable)
            self._obstacle = str(reason) if is_ours else "a setting or a key cannot be hashed"
            site = key = None
        if key is None:
            return self.__wrapped__(*args, **kwargs)
        if site is None:
            site = self._new_site(key)
        self._calls += 1
        program, found = self._match(site, leaves)
        if program is not None and program.is_confirmed:
            return self._replay(site, program, found, args, kwargs)
        site.warm(self._calls)
        is_worth = self._traces < _FREE_TRACES or site.heat >= _HOT * max(self._in_vain - 8, 1)
        if program is None and (site.wait > 0 or not is_worth):
            site.wait -= 1
            return self.__wrapped__(*args, **kwargs)
        with _gate.closed() as is_alone:
            program, found = self._match(site, leaves)
            if program is None or not program.is_confirmed:
                if not is_alone:
                    site.fail("other threads kept using compiled models meanwhile")
                    return self.__wrapped__(*args, **kwargs)
                return self._trace(site, program, args, kwargs)
        return self._replay(site, program, found, args, kwargs)

    def _new_site(self, key: Any) -> _Site:
        sites = self._sites
        if len(sites) >= _MOST_KEYS:  # the older half goes
            pairs = enumerate(list(sites.items()))
            sites = self._sites = {k: s for i, (k, s) in pairs if s.programs or 2 * i > _MOST_KEYS}
        return sites.setdefault(key, _Site(wait=int(bool(sites))))

    @staticmethod
    def _match(site: _Site, leaves: list[Any]) -> tuple[Program | None, Any]:
        for program in site.programs:
            if (found := program.leaves(leaves)) is not None:
                return program, found
        return None, None

    def _replay(
        self, site: _Site, program: Program, leaves: list[Any], args: Any, kwargs: Any
    ) -> Any:
        program.used_at = self._calls
        try:
            return program.run(leaves)
        except Mismatch:
            reason = "a weight has another shape or kind"
        except Misfit:
            reason = "the shape of a result depends on the contents of an array"
            if program.has_effects:
                self._drop(site, program, reason)
                raise RuntimeError(f"This function cannot be compiled: {reason}.") from None
        self._drop(site, program, reason)
        return self.__wrapped__(*args, **kwargs)

    def _drop(self, site: _Site, program: Program, reason: str = "") -> None:
        site.programs = [each for each in site.programs if each is not program]
        self._programs.pop(program, None)
        if reason:
            site.fail(reason)

    def _trace(self, site: _Site, earlier: Program | None, args: Any, kwargs: Any) -> Any:
        """Make the call, and keep its program. `earlier` is one that awaits confirmation."""
        self._traces += 1
        session = Session(self.__wrapped__, args, kwargs)
        site.label = _label(session.leaves[: session.n_arguments])
        out = session.run()
        if earlier is not None:
            self._drop(site, earlier)
        if session.recording is None:
            site.fail(session.refusal)
            return out
        program = Program(session.recording)
        if earlier is not None and not program.confirm(earlier):
            site.fail("two traces differed: it depends on something that tracing cannot see")
            return out
        # A first call may leave something in an attribute, and so be of a kind of its own.
        for twin in site.programs if earlier is None and not site.failures else ():
            if not twin.is_confirmed and program.confirm(twin):
                break
        self._make_room(site)
        if earlier is not None:
            site.refusal, self._in_vain = "", 0
            program.plan  # noqa: B018 - so that the next call is a quick one
        else:
            self._in_vain += 1
        program.used_at = self._calls
        site.programs, self._programs[program] = [program, *site.programs], site
        return out

    def _make_room(self, site: _Site) -> None:
        if len(site.programs) >= _MOST_PER_KEY:
            idle = [each for each in site.programs if each.replays < _PAYING]
            if len(idle) > 2:
                site.fail(idle[0].recording.expectation.complaint or "its surroundings change")
            else:
                idle, site.failures = [min(site.programs, key=_USED_AT)], 0
            for each in idle:
                self._drop(site, each)
        if len(self._programs) >= MOST_PROGRAMS:
            oldest = min(self._programs, key=_USED_AT)
            self._drop(self._programs[oldest], oldest)

    def explain(self, rows: int | None = 30) -> str:
        """Return a report of what was fused, what stays eager and why, and where the time goes.

        Args:
            rows: How many kinds of step to list for each pass, from the slowest; None for all.
        """
        lines = []
        with _gate:
            for site in list(self._sites.values()):
                if site.refusal:
                    lines.append(f"Calls {site.label} run eagerly, because {site.refusal}.")
                for program in site.programs:
                    is_latest = program is site.programs[0] and not site.refusal
                    if program.replays or is_latest:
                        lines += [
                            f"Calls {site.label} are compiled.",
                            *about_program(program, rows),
                        ]
            if rare := sum(not (site.refusal or site.programs) for site in self._sites.values()):
                lines.append(f"{rare} other kinds of call ran eagerly: they are too rare so far.")
        if self._obstacle:
            lines.append(f"Some calls ran eagerly, because {self._obstacle}.")
        return "\n".join(lines) or "Nothing is compiled yet: that happens in the first calls."


class _BoundMethods:
    """Copies and pickles of the instance that holds it start afresh."""

    __slots__ = ("methods", "owner")

    def __init__(self, owner: int) -> None:
        self.owner, self.methods = owner, {}  # type: ignore[var-annotated]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


@functools.cache
def _compiled_class(plain: Any) -> Any:
    class CompiledLink(plain):
        """Shares its ``__dict__`` with the link that it was made from."""

        __slots__ = ("__wrapped__", "_compiled")

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            return self._compiled.__call__(*args, **kwargs)

        def explain(self, rows: int | None = 30) -> str:
            return self._compiled.explain(rows)

        def __copy__(self) -> Any:
            return compile(copy.copy(self.__wrapped__))

        def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
            return compile, (self.__wrapped__,)

    CompiledLink.explain.__doc__ = Compiled.explain.__doc__
    CompiledLink.__name__ = CompiledLink.__qualname__ = plain.__name__
    return CompiledLink


def compile(model: Callable[..., Any]) -> Any:
    """Return a twin of `model` that replays its calls natively, as fused steps.

    The first two calls of each kind are traced, and later ones replayed. The twin follows the
    model's weights, attributes and hooks, and whatever cannot be replayed runs eagerly; its
    ``explain()`` tells which. See docs/compile.md.

    Args:
        model: A link, a method or a function.

    Returns:
        A callable with the same arguments and results. For a link it is a link too, which shares
        all attributes with `model`.

    >>> fast = compile(kusari.Sequential(L.Linear(3, 4), F.relu))
    >>> [fast(np.ones((2, 3), np.float32)).shape for _ in range(3)]
    [(2, 4), (2, 4), (2, 4)]
    """
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"compile takes a link, a method or a function, not {model!r}.")
    if isinstance(model, Compiled) or isinstance(getattr(model, "_compiled", None), Compiled):
        return model
    if not isinstance(model, Link):
        return Compiled(model)
    twin = object.__new__(_compiled_class(type(model)))  # type: ignore[arg-type]
    for name, value in (
        ("__dict__", vars(model)),
        ("__wrapped__", model),
        ("_compiled", Compiled(model)),
    ):
        object.__setattr__(twin, name, value)
    return twin
