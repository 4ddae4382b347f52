"""Which optimizer a parameter's `update_rule` belongs to.

A parameter has one rule in force, and `_rule_mark` says whose it is. When another optimizer takes
the parameter, the rule goes to its owner's shelf until that optimizer's next step. The shelf goes
with the optimizer, so a model neither keeps nor pickles the state of those that it has outlived.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any


class Mark:
    """Stands for a `RuleBook` without keeping it alive, or taking it along into a copy."""

    book: weakref.ref[RuleBook] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, ()


class RuleBook:
    """One optimizer's side of that arrangement."""

    def __init__(self) -> None:
        self.__setstate__((Mark(), []))

    def __getstate__(self) -> tuple[Mark, list[Any]]:
        shelved = [(reference(), rule) for reference, rule in self._shelf.values()]
        return self.mark, [entry for entry in shelved if entry[0] is not None]

    def __setstate__(self, state: tuple[Mark, list[Any]]) -> None:
        self.mark: Mark = state[0]
        self.mark.book = weakref.ref(self)
        self._shelf = {id(param): (weakref.ref(param), rule) for param, rule in state[1]}

    def _has_shelved(self, param: Any) -> bool:
        return id(param) in self._shelf and self._shelf[id(param)][0]() is param

    def knows(self, param: Any) -> bool:
        return getattr(param, "_rule_mark", None) is self.mark or self._has_shelved(param)

    def rule_of(self, param: Any) -> Any:
        """Return this optimizer's rule for `param`, or else the one in force."""
        if not self._has_shelved(param):
            return param.update_rule
        rule = self._shelf[id(param)][1]
        if rule is not None and param.update_rule is not None:
            rule.enabled = param.update_rule.enabled  # a freeze holds for all optimizers
        return rule

    def start(self, param: Any, rule: Any) -> None:
        """Put a new rule in force, as `setup` does.

        A freeze that no update has yet met was meant for this rule. One that has served its turn
        ends, since programs go from a frozen phase to the next by setting up an optimizer.
        """
        old = param.update_rule
        if not param._is_enabled:
            if getattr(old, "_has_sat_out", False):
                rule._ends_a_freeze = True
            else:
                rule.enabled = False
        self._take(param, rule)

    def admit(self, param: Any, create_rule: Callable[[], Any]) -> None:
        """Take a parameter that joined the model after `setup`. A rule given by hand stays."""
        rule = param.update_rule
        if rule is None or hasattr(param, "_rule_mark"):
            rule = create_rule()
            rule.enabled = param._is_enabled
        self._take(param, rule)

    def resume(self, param: Any) -> None:
        """Put the shelved rule back in force."""
        self._take(param, self.rule_of(param))

    def _take(self, param: Any, rule: Any) -> None:
        reference = getattr(getattr(param, "_rule_mark", None), "book", None)
        if (owner := reference and reference()) is not None:
            owner._shelf[id(param)] = weakref.ref(param), param.update_rule
        param.update_rule, param._rule_mark = rule, self.mark
        self._shelf.pop(id(param), None)
        vars(param).pop("_starts_enabled", None)
