"""Hooks that observe links."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kusari.autograd import as_variable
from kusari.backend import get_array_module, is_array
from kusari.backend.arrays import arrays_in
from kusari.backend.clock import finished_at
from kusari.links.link import Link
from kusari.links.link_hook import ForwardCall, ForwardResult, LinkHook
from kusari.utils.location import running_layer
from kusari.utils.tallies import Timings


class TimerHook(LinkHook, Timings):
    """Times the calls of each class of link, including the links below it."""

    name = "TimerHook"
    _heading = "LinkName"

    @contextmanager
    def _timing(self, link: Link) -> Iterator[None]:
        total, start = self._total_time, finished_at(link.device)
        yield
        seconds = finished_at(link.device) - start
        self.call_history.append((type(link).__name__, seconds))
        self._total_time = total + seconds  # replaces what nested calls added

    def forward_preprocess(self, args: ForwardCall) -> None:
        args.enter(self._timing(args.link))


class VariableMonitor(LinkHook):
    """Keeps a link's output or first input, and may replace it.

    Args:
        link: The link to watch. With `Link.add_hook` it may be left out.
        timing: "post" for the output, or "pre" for the first positional argument.
        replace: Gets the Variable, and returns what the model is to go on with.
        name: By default, one that no other monitor has.

    Attributes:
        variable: What the model went on with in the latest call; it is part of the graph.

    >>> model = kusari.Sequential(L.Linear(3, 4), L.Linear(4, 2))
    >>> with VariableMonitor(model[0], replace=lambda h: h * 0) as monitor:
    ...     y = model(np.ones((1, 3), np.float32))
    >>> monitor.variable.shape, y
    ((1, 4), variable([[0., 0.]]))
    """

    def __init__(
        self,
        link: Link | None = None,
        timing: str = "post",
        replace: Callable[[Any], Any] | None = None,
        name: str | None = None,
    ) -> None:
        if timing not in ("pre", "post"):
            raise ValueError(f"timing must be 'pre' or 'post', not {timing!r}.")
        self.link, self.timing, self.replace = link, timing, replace
        self.name = name or f"VariableMonitor-{id(self):x}"
        self.variable: Any = None

    def added(self, link: Link | None) -> None:
        if link is None and self.link is None:
            raise ValueError("Name the link to watch: VariableMonitor(link), or link.add_hook.")

    def _watches(self, link: Link, timing: str) -> bool:
        return timing == self.timing and (self.link is None or self.link is link)

    def _keep(self, value: Any) -> Any:
        if is_array(value) and value.dtype.kind == "f":
            value = as_variable(value)
            value.requires_grad = True
        self.variable = value if self.replace is None else self.replace(value)
        if self.variable is None and value is not None:
            raise TypeError("The replace function returned None. Return the new value.")
        return self.variable

    def forward_preprocess(self, args: ForwardCall) -> None:
        if self._watches(args.link, "pre"):
            if not args.args:
                raise TypeError(f"{type(args.link).__name__} got no positional argument to keep.")
            args.args = (self._keep(args.args[0]), *args.args[1:])

    def forward_postprocess(self, args: ForwardResult) -> None:
        if self._watches(args.link, "post"):
            args.out = self._keep(args.out)


class NaNFinder(LinkHook):
    """Raises FloatingPointError at the first link with NaN in its input or output.

    Args:
        inf: Stop at infinities too.

    Attributes:
        link: The link that it stopped at.
    """

    name = "NaNFinder"

    def __init__(self, inf: bool = False) -> None:
        self.inf = inf
        self.link: Link | None = None

    def _is_bad(self, value: Any) -> bool:
        for x in arrays_in(value):
            xp = get_array_module(x)
            if x.dtype.kind in "fc" and (~xp.isfinite(x) if self.inf else xp.isnan(x)).any():
                return True
        return False

    def _stop(self, link: Link, part: str, explanation: str) -> None:
        self.link = link
        what = "NaN or infinity" if self.inf else "NaN"
        raise FloatingPointError(f"{what} in the {part} of {running_layer()}. {explanation}")

    def forward_preprocess(self, args: ForwardCall) -> None:
        if self._is_bad((args.args, args.kwargs)):
            self._stop(args.link, "input", "It comes from the data, or from a function before it.")

    def forward_postprocess(self, args: ForwardResult) -> None:
        if self._is_bad(args.out):
            bad = [path for path, param in args.link.namedparams() if self._is_bad(param)]
            cause = f"It is in its parameters {bad}." if bad else "Its parameters have none."
            self._stop(args.link, "output", f"Its input has none. {cause}")
