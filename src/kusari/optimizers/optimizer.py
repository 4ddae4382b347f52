"""What all optimizers share: the target, hooks, loss scaling and the order of a step."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from kusari.autograd import Parameter, Variable
from kusari.autograd.parameter import suspects
from kusari.autograd.variable import NEVER_CLEARED, OwedGradient
from kusari.backend.arrays import is_gpu_array
from kusari.kernels.updates import in_one_launch
from kusari.links.link import Link
from kusari.optimizers import mistakes
from kusari.optimizers.binding import RuleBook
from kusari.optimizers.hooks import HookTable
from kusari.optimizers.hyperparameter import Hyperparameter
from kusari.optimizers.precision import first_not_finite, with_true_gradients
from kusari.optimizers.update_rule import UpdateRule, is_fixed, lacks_gradient
from kusari.serializers.base import Deserializer
from kusari.utils.notices import warn
from kusari.utils.spellings import advise


def _is_one_kernel(step: object) -> bool:
    """Tell whether a rule or a hook only calls one of `kernels.updates`. A subclass may do more."""
    return "_is_one_kernel" in vars(type(step)) and step._is_one_kernel  # type: ignore[attr-defined]


def _may_wait(params: list[Parameter]) -> bool:
    """Tell whether these are on GPUs, and nothing reads one before all have been updated."""
    for param in params:
        array, rule = param._data[0], param.update_rule
        if array is None or rule is None:
            continue
        if not is_gpu_array(array) or array.dtype != np.float32 or param._loss_scale is not None:
            return False
        if not _is_one_kernel(rule) or rule._hook_table:
            return False
    return True


class _WithCount(Deserializer):
    """A rule's entries in a file of Chainer 1 or 2, where only the optimizer counted updates."""

    def __init__(self, entries: Any, t: int) -> None:
        self.entries, self.t = entries, t

    def __getitem__(self, key: str) -> Any:
        return self.entries[key]

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def __call__(self, key: str, value: Any) -> Any:
        return self.t if key == "t" else self.entries(key, value)


class Optimizer:
    """Base of optimizers. Most derive from `GradientMethod`.

    Attributes:
        target: The link that `setup` was given.
        t: The number of updates so far.
        epoch: The number of `new_epoch` calls so far.
    """

    target: Any = None
    t = 0
    epoch = 0
    use_auto_new_epoch = False
    _hook_table: HookTable
    _loss_scale: float | None = None
    _loss_scale_max = 65504
    _loss_scale_interval: int | None = None  # set if the scale adapts
    _has_overflowed = False
    _gradients_are_finite = True
    _initial_settings: dict[str, Any] | None = None  # see kusari.optimizers.resuming
    _fixed: set[int] | None = None  # during a step, the ids of the parameters that it leaves out

    def setup(self, link: Link) -> Self:
        """Start afresh on the parameters of `link`, and return self."""
        if not isinstance(link, Link):
            raise TypeError(f"An optimizer is set up on a Link, not on a {type(link).__name__}.")
        self.target, self.t, self.epoch = link, 0, 0
        self._hook_table, self._initial_settings = HookTable(), None
        return self

    def _check_set_up(self) -> None:
        if self.target is None:
            raise RuntimeError("The optimizer has no model yet. Call optimizer.setup(model) first.")

    def update(
        self, lossfun: Callable[..., Variable] | None = None, *args: Any, **kwds: Any
    ) -> None:
        """Take one step. With `lossfun`, first compute the gradients from its result."""
        raise NotImplementedError

    def new_epoch(self, auto: bool = False) -> None:
        """Count an epoch. `auto` is for updaters, which also set `use_auto_new_epoch`."""
        if auto and not self.use_auto_new_epoch:
            raise RuntimeError("new_epoch(auto=True) needs optimizer.use_auto_new_epoch = True.")
        if self.use_auto_new_epoch and not auto:
            raise RuntimeError(
                "The updater already calls new_epoch. Remove this call, or give the updater "
                "auto_new_epoch=False."
            )
        self.epoch += 1

    def _unfrozen_params(self) -> list[Parameter]:
        return [p for p in self.target.params() if not p._was_frozen or p._node.requires_grad]

    # Hooks

    def add_hook(self, hook: Any, name: str | None = None, timing: str = "auto") -> None:
        """Call `hook` before ("pre") or after ("post") each update; "auto" asks ``hook.timing``.

        The call is ``hook(optimizer)``, or ``hook(rule, param)`` for each parameter if
        ``hook.call_for_each_param`` is true.
        """
        self._check_set_up()
        self._hook_table.add(hook, name, timing)

    def remove_hook(self, name: str) -> None:
        """Remove the hook of that name."""
        self._check_set_up()
        self._hook_table.remove(name)

    def call_hooks(self, timing: str = "pre") -> None:
        """Call the hooks of that timing, in the order in which they were added."""
        if timing not in ("pre", "post"):
            raise ValueError(f"timing is {timing!r}; use 'pre' or 'post'.")
        self._check_set_up()
        for hook in self._hook_table.due(timing):
            self.call_hook(hook)

    def call_hook(self, hook: Any) -> None:
        if getattr(hook, "call_for_each_param", False):
            spared = self._fixed if getattr(hook, "_spares_fixed", False) else set()
            if spared is None:
                spared = {id(param) for param in self.target.params() if is_fixed(param)}
            with in_one_launch(_is_one_kernel(hook)):
                for param in self._unfrozen_params():
                    if spared and id(param) in spared:
                        continue
                    if isinstance(param._grad, OwedGradient) and vars(type(hook)).get("_may_wait"):
                        param._grad.changes.append(functools.partial(copy.copy(hook), None))
                    else:
                        hook(param.update_rule, param)
        else:
            hook(self)

    # Loss scaling

    def loss_scaling(self, interval: int = 1000, scale: float | None = None) -> None:
        """Multiply the loss by `scale`, so that small float16 gradients survive the backward pass.

        Without `scale`, the factor starts at 1 and doubles with each step until a gradient
        overflows. From then on it halves at each overflow, and doubles in `interval` good steps.
        """
        if scale is not None and not scale > 0:
            raise ValueError(f"The loss scale must be positive, but is {scale}.")
        if scale is None and interval < 1:
            raise ValueError(f"interval must be at least 1, but is {interval}.")
        self._loss_scale = 1.0 if scale is None else scale
        self._loss_scale_interval = interval if scale is None else None
        self._has_overflowed, self._gradients_are_finite = False, True

    def set_loss_scale(self, loss_scale: float) -> None:
        """Use a fixed loss scale."""
        self.loss_scaling(scale=loss_scale)

    def check_nan_in_grads(self) -> None:
        """Under loss scaling, look for an overflow, warn of it, and tell `is_safe_to_update`."""
        self._gradients_are_finite = True
        if self._loss_scale and (path := first_not_finite(self.target)) is not None:
            self._gradients_are_finite = False
            warn(
                f"The gradient of {path} is not finite at loss scale {self._loss_scale:g}, "
                f"so update {self.t + 1} is skipped."
            )

    def is_safe_to_update(self) -> bool:
        """Tell whether `check_nan_in_grads` found all gradients finite."""
        return self._gradients_are_finite

    def update_loss_scale(self) -> None:
        """Adapt a dynamic loss scale to what `check_nan_in_grads` found."""
        if self._loss_scale is None or self._loss_scale_interval is None:
            return
        if self._gradients_are_finite:
            factor = 2 ** (1 / self._loss_scale_interval) if self._has_overflowed else 2
        else:
            factor, self._has_overflowed = 0.5, True
        self._loss_scale = float(min(max(self._loss_scale * factor, 1), self._loss_scale_max))

    # Files

    def serialize(self, serializer: Any) -> None:
        """Save or load the counters and each rule's state, but not the weights."""
        self._check_set_up()
        self.t = serializer("t", self.t)
        self.epoch = serializer("epoch", self.epoch)
        is_loading = isinstance(serializer, Deserializer)
        rules = list(self._named_rules())
        shares_count = is_loading and not any("t" in serializer[path] for path, _, _ in rules)
        for path, param, rule in rules:
            part = _WithCount(serializer[path], self.t) if shares_count else serializer[path]
            # A lazy layer may have got its shape since the last update, in an evaluation.
            if is_loading or (rule.state is None and rule.t > 0 and rule.enabled):
                rule._expect_state_for(param)
            # Chainer and version 1 stored the rules of whichever optimizer was set up last.
            is_anothers = is_loading and rule is not param.update_rule
            if is_anothers and not all(key in part for key in rule.state or ()):
                rule.t, rule._state = 0, None
            else:
                rule.serialize(part)

    def _named_rules(self) -> Iterator[tuple[str, Parameter, Any]]:
        """Yield the path, the parameter and this optimizer's rule for it, where there is one."""
        for path, param in self.target.namedparams():
            if (rule := self._rule_of(param)) is not None:
                yield path, param, rule

    def _rule_of(self, param: Parameter) -> Any:
        return param.update_rule


advise(Optimizer, step="use .update()", zero_grad="use model.cleargrads()")


class GradientMethod(Optimizer):
    """An optimizer that gives each parameter an `UpdateRule`, made by `create_update_rule`."""

    hyperparam: Any
    _book: RuleBook | None = None  # None if the rules were bound by other means than `setup`
    _use_fp32_update = False
    _use_cleargrads = True
    _model_was_checked = False
    _warned_never_cleared = False

    def __init__(self) -> None:
        super().__init__()
        self.hyperparam = Hyperparameter()

    def create_update_rule(self) -> UpdateRule:
        """Return a new `UpdateRule` for one parameter. A subclass overrides this."""
        raise NotImplementedError

    def setup(self, link: Link) -> Self:
        super().setup(link)
        self._model_was_checked = self._warned_never_cleared = False
        self._book = RuleBook()
        for param in {id(param): param for param in link.params()}.values():
            self._book.start(param, self._new_rule())
        return self

    def _new_rule(self) -> UpdateRule:
        rule = self.create_update_rule()
        if self._use_fp32_update:
            rule.use_fp32_update()
        return rule

    def _rule_of(self, param: Parameter) -> Any:
        return param.update_rule if self._book is None else self._book.rule_of(param)

    def serialize(self, serializer: Any) -> None:
        if self._book is not None and isinstance(serializer, Deserializer):
            for path, param in self.target.namedparams():
                if not self._book.knows(param) and "t" in serializer[path]:  # added after setup
                    self._book.admit(param, self._new_rule)
        super().serialize(serializer)

    def use_cleargrads(self, use: bool = True) -> None:
        """Choose between `cleargrads` and `zerograds` for ``update(lossfun)``."""
        self._use_cleargrads = use

    def use_fp32_update(self, flag: bool = True) -> None:
        """Keep float32 copies of float16 parameters, so that small steps add up."""
        self._use_fp32_update = flag
        for _, _, rule in () if self.target is None else self._named_rules():
            rule.use_fp32_update(flag)

    def reallocate_cleared_grads(self) -> None:
        """Give zeros to each sized parameter that has no gradient and is not frozen."""
        for param in self._unfrozen_params():
            if param._grad is None and param._data[0] is not None:
                param._zero_grad()

    def _fill_gaps(self, params: list[Parameter]) -> None:
        for param in params:
            if param._grad is None and param._data[0] is not None:
                return self.reallocate_cleared_grads()

    def call_hook(self, hook: Any) -> None:
        super().call_hook(hook)
        self.reallocate_cleared_grads()

    def update(
        self, lossfun: Callable[..., Variable] | None = None, *args: Any, **kwds: Any
    ) -> None:
        """Take one step along the parameters' gradients.

        With `lossfun`, first compute them from ``lossfun(*args, **kwds)``.
        """
        self._check_set_up()
        if lossfun is not None:
            for param in self.target.params() if suspects else ():
                if isinstance(param._grad, OwedGradient):
                    param.cleargrad()  # or the last activations would outlive the next ones' making
            loss = lossfun(*args, **kwds)
            if self._use_cleargrads:
                self.target.cleargrads()
            else:
                self.target.zerograds()
            loss.backward(loss_scale=self._loss_scale)
            del loss  # free the graph before the rules allocate

        params = self._unfrozen_params()
        fixed = self._survey(params)
        self._fill_gaps(params)
        self.check_nan_in_grads()
        with_true_gradients(params, self._step, params, fixed)
        self._fill_gaps(params)
        self.call_hooks("post")
        self.update_loss_scale()

    def _step(self, params: list[Parameter], fixed: list[Parameter]) -> None:
        self._fixed = left_out = set(map(id, fixed))  # looking again would wait for a GPU
        try:
            if is_safe := self.is_safe_to_update():
                self.call_hooks("pre")
        finally:
            self._fixed = None
        self.t += 1
        if fixed:
            params = [param for param in params if id(param) not in left_out]
            for param in fixed if self._hook_table else ():
                param._zero_grad()  # what users' hooks added would pass for a gradient next time
        if is_safe:
            with in_one_launch(_may_wait(params)):
                for param in params:
                    param.update()

    def _survey(self, params: list[Parameter]) -> list[Parameter]:
        """Put this optimizer's rules in force and warn of mistakes. Return what must not move."""
        book, fixed, never_cleared = self._book, [], []
        for param in params:
            if book is not None and getattr(param, "_rule_mark", None) is not book.mark:
                if book.knows(param):
                    book.resume(param)
                elif not lacks_gradient(param):  # an unused one, such as a teacher, must not decay
                    book.admit(param, self._new_rule)
            if not param._node.requires_grad and lacks_gradient(param):
                fixed.append(param)
                if param._grad is NEVER_CLEARED:
                    param._grad = None
            elif param._grad is NEVER_CLEARED:
                never_cleared.append(param)
        # Not done in setup: by now, every other optimizer of the program has its parameters too.
        if not self._model_was_checked:
            self._model_was_checked = True
            mistakes.warn_of_tied_parameters(self.target)
            mistakes.warn_of_unregistered_links(self.target)
            mistakes.warn_of_ended_freeze(self.target)
        for param in never_cleared:
            self._warn_never_cleared(param)
        return fixed

    def _warn_never_cleared(self, param: Parameter) -> None:
        if param.array is None or not getattr(param.update_rule, "enabled", False):
            return
        param.update_rule._warned_never_cleared = True
        if not self._warned_never_cleared:
            self._warned_never_cleared = True
            path = next(path for path, p in self.target.namedparams() if p is param)
            mistakes.warn_never_cleared(path)
