"""``with`` blocks that end even if Ctrl-C strikes just as they begin or end."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

_watches: dict[object, Any] = {}


class SureExit:
    """An ``__exit__`` that makes up for a call that an interrupt has prevented or cut short.

    Python raises KeyboardInterrupt between any two calls, so also in ``__enter__`` after it has
    acted, and in ``__exit__`` before it has. But a ``with`` statement looks ``__exit__`` up before
    it enters, and lets go of it however it ends. That is when this checks.

    Args:
        leave: Ends the innermost open block. It lowers `depth` last of all.
        depth: Counts the open blocks.
    """

    def __init__(self, leave: Callable[[Any], None], depth: Callable[[Any], int]) -> None:
        self.leave, self.depth = leave, depth

    def __call__(self, manager: Any, *exception: object) -> None:
        self.leave(manager)

    def __get__(self, manager: Any, owner: type | None = None) -> Callable[..., None]:
        if manager is None:
            return self
        key, depth = object(), self.depth(manager)

        def finish(*exception: object) -> None:
            self.leave(manager)
            _watches.pop(key, None)

        def make_up(reference: object) -> None:
            del _watches[key]
            if self.depth(manager) > depth:
                self.leave(manager)

        bound = functools.partial(finish)  # unlike `finish`, no traceback keeps it alive
        _watches[key] = weakref.ref(bound, make_up)
        return bound
