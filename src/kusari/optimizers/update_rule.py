"""How one parameter is changed, and what is remembered about it between steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.autograd import Parameter
from kusari.autograd.parameter import suspects
from kusari.autograd.variable import NEVER_CLEARED
from kusari.backend import Device, copyto, is_array
from kusari.backend.arrays import kind_on_current_gpu
from kusari.backend.devices import CPU
from kusari.device_resident import unsupported_backend
from kusari.optimizers import mistakes
from kusari.optimizers.hooks import HookTable
from kusari.optimizers.hyperparameter import Hyperparameter
from kusari.optimizers.precision import HALF, with_true_gradients
from kusari.serializers.base import Deserializer
from kusari.utils.array import Array
from kusari.utils.dtypes import working_dtype


def lacks_gradient(param: Parameter) -> bool:
    """Tell whether nothing has reached `param`, by a backward pass or by hand."""
    return param.grad_was_never_cleared or param.grad is None or not param.grad.any()


def is_fixed(param: Parameter) -> bool:
    """Tell whether `param` needs no gradient and has none, so that nothing should move it."""
    return not param.requires_grad and (param._was_frozen or lacks_gradient(param))


class UpdateRule:
    """Updates one parameter. Subclasses write `update_core` (or its CPU and GPU halves).

    Args:
        parent_hyperparam: The optimizer's `Hyperparameter`.

    Attributes:
        enabled: If false, the parameter is frozen.
        hyperparam: Inherits from the optimizer's; set a value here for this parameter alone.
        t: The number of updates so far, counting the one in progress.

    >>> class SignRule(UpdateRule):
    ...     def update_core(self, param):
    ...         param.array -= np.sign(param.grad)
    >>> w = kusari.Parameter(np.zeros(2))
    >>> w.grad, w.update_rule = np.array([5.0, -0.1]), SignRule()
    >>> w.update()
    >>> w
    variable([-1.,  1.])
    """

    is_elementwise = False
    enabled = True
    t = 0
    hyperparam: Any
    _state: Any = None
    _state_device: Device | None = None  # None until the state is known to suit the parameter
    _state_was_loaded_blind = False  # before the parameter had a shape to check it against
    _hook_table: HookTable | None = None
    _use_fp32_update = False
    _master: Array | None = None
    _warned_never_cleared = False
    _has_sat_out = False  # an update has passed since the rule was disabled
    _ends_a_freeze = False  # it replaced a rule that had sat out

    def __init__(self, parent_hyperparam: Hyperparameter | None = None) -> None:
        self.hyperparam = Hyperparameter(parent_hyperparam)

    @property
    def state(self) -> Any:
        """The dict that `init_state` filled, or None before the first update."""
        return self._state

    def init_state(self, param: Parameter) -> None:
        """Put the arrays that the rule keeps between updates into `state`."""

    def use_fp32_update(self, flag: bool = True) -> None:
        """Keep a float32 copy of a float16 parameter, so that small steps add up."""
        self._use_fp32_update = flag
        if not flag:
            self._master = None

    # Hooks

    def add_hook(self, hook: Any, name: str | None = None, timing: str = "auto") -> None:
        """Call ``hook(rule, param)`` before ("pre") or after ("post") each update."""
        if self._hook_table is None:
            self._hook_table = HookTable()
        self._hook_table.add(hook, name, timing)

    def remove_hook(self, name: str) -> None:
        """Remove the hook of that name."""
        (self._hook_table or HookTable()).remove(name)

    def _call_hooks(self, timing: str, param: Parameter) -> None:
        for hook in self._hook_table.due(timing) if self._hook_table else ():
            hook(self, param)

    # Updating

    def update(self, param: Parameter) -> None:
        """Change `param` by its gradient."""
        if not self.enabled:
            self._has_sat_out = True
            suspects.add(param._node)
            return
        if not param._node.requires_grad and is_fixed(param):
            return
        self.t += 1
        array = param._data[0]
        if array is None:
            return
        if param._grad is NEVER_CLEARED and not self._warned_never_cleared:
            self._warned_never_cleared = True
            mistakes.warn_never_cleared(param.name or "a parameter")
        if param._loss_scale is None and array.dtype != HALF:
            self._step(param)
        else:
            with_true_gradients([param], self._step, param)

    def _step(self, param: Parameter) -> None:
        array, device = param._data[0], self._state_device
        if self._state is None or not (
            device is CPU
            if type(array) is np.ndarray
            else device and device.is_array_supported(array)
        ):
            self._prepare_state(param)
        if self._hook_table:
            self._call_hooks("pre", param)
            self.update_core(param)
            self._call_hooks("post", param)
        else:
            self.update_core(param)

    def update_core(self, param: Parameter) -> None:
        """Change ``param.array`` by ``param.grad``. A subclass overrides this."""
        if isinstance(param._data[0], np.ndarray):
            self.update_core_cpu(param)
        elif kind_on_current_gpu(param._data):
            self.update_core_gpu(param)
        else:
            with param.device.create_context():
                self.update_core_gpu(param)

    def update_core_cpu(self, param: Parameter) -> None:
        raise NotImplementedError(f"{type(self).__name__} lacks update_core or update_core_cpu.")

    def update_core_gpu(self, param: Parameter) -> None:
        raise NotImplementedError(f"{type(self).__name__} lacks update_core or update_core_gpu.")

    def update_core_chainerx(self, param: Parameter) -> None:
        unsupported_backend("ChainerX")

    # State

    def _start_state(self, param: Parameter) -> None:
        self._state = {}
        try:
            with param.device.create_context():
                self.init_state(param)
        except BaseException:
            self._state = None
            raise

    def _prepare_state(self, param: Parameter) -> None:
        device = param.device
        if self._state is None:
            self._start_state(param)
        elif self._state_was_loaded_blind:
            self._adopt_loaded_state(param)
        elif device != self._state_device:
            self._state.update({k: device.send(v) for k, v in self._state.items() if is_array(v)})
        self._state_device, self._state_was_loaded_blind = device, False

    def _adopt_loaded_state(self, param: Parameter) -> None:
        """Give the loaded state the dtype and device that `init_state` would have chosen."""
        loaded = self._state
        self._start_state(param)
        state, self._state = self._state, loaded
        for key, value in loaded.items():
            if value is None:  # a load that was not strict skipped it
                continue
            if not is_array(state.get(key)):
                state[key] = value
            elif state[key].shape == np.shape(value):
                copyto(state[key], value)
            else:
                raise ValueError(
                    f"The loaded optimizer state {key!r} has shape {np.shape(value)}, but "
                    f"{param.summary()} needs {state[key].shape}. It was saved for another model."
                )
        self._state = state

    def _expect_state_for(self, param: Parameter) -> None:
        """Make the arrays to save or to load into, if `param` has its shape."""
        if param.array is not None and (self._state is None or self._state_was_loaded_blind):
            dtype = working_dtype(param.dtype)
            with param.device.create_context():
                self._start_state(Parameter(param.array.astype(dtype, copy=False), name=param.name))
            self._state_device, self._state_was_loaded_blind = None, False

    def serialize(self, serializer: Any) -> None:
        """Save or load `t` and `state`."""
        self.t = serializer("t", self.t)
        blind = self._state_was_loaded_blind
        if isinstance(serializer, Deserializer):
            blind = blind or self._state is None
            if blind:  # learn the names of the entries
                self._start_state(Parameter(np.zeros(1, np.float32)))
            may_be_absent = blind or self.t == 0 or not self.enabled
            if may_be_absent and not any(key in serializer for key in self._state):
                self._state, self._state_was_loaded_blind = None, False  # saved before any update
                return
            if blind:
                self._state = {k: None if is_array(v) else v for k, v in self._state.items()}
                self._state_device, self._state_was_loaded_blind = None, True
        for key, value in list((self._state or {}).items()):
            self._state[key] = serializer(key, value)
