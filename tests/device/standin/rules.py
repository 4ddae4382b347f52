"""The stand-in's devices, and the list of what the real CuPy offers."""

import contextlib
import threading
from pathlib import Path

DEVICE_COUNT = 2


def _read_offered():
    spaces = {}
    for line in Path(__file__).with_name("offered.txt").read_text().splitlines()[1:]:
        if line.startswith("["):
            names = spaces[line[1:-1]] = {}
        else:
            name, _, kind = line.partition(" ")
            names[name] = list(filter(None, kind[1:-1].split(","))) if "(" in kind else kind
    return spaces


OFFERED = _read_offered()
"""For each module and name: a list of parameters, "ufunc", or "" if that is not known."""


def by_keyword(name, parameters, args, kwargs):
    """Refuse arguments that CuPy's function lacks. Name those that NumPy may order otherwise."""
    if not isinstance(parameters, list):
        return args, kwargs
    if "**" not in parameters and (unknown := set(kwargs) - set(parameters)):
        raise TypeError(f"CuPy's {name}() takes no {sorted(unknown)}")
    if "*args" in parameters:
        return args, kwargs
    positional = parameters[: parameters.index("*")] if "*" in parameters else parameters
    if len(args) > len(positional):
        raise TypeError(f"CuPy's {name}() takes only {positional} by position")
    options = [i for i, p in enumerate(positional) if p in ("dtype", "out", "keepdims")]
    first = min(options, default=len(args))
    return args[:first], dict(zip(positional[first:], args[first:], strict=False)) | kwargs


class _State(threading.local):
    current = 0
    may_wait = True
    time = 0.0


state = _State()


class DeviceSynchronized(RuntimeError):
    pass


def wait(reason):
    """Note that the host would wait here for all work queued on the GPU."""
    if not state.may_wait:
        raise DeviceSynchronized(f"{reason} waits for the GPU")


@contextlib.contextmanager
def no_waiting():
    before, state.may_wait = state.may_wait, False
    try:
        yield
    finally:
        state.may_wait = before


class CUDARuntimeError(RuntimeError):
    pass


class Device:
    def __init__(self, device=None):
        self.id = state.current if device is None else int(device)
        self._previous = []

    @property
    def pci_bus_id(self):
        return f"0000:{self.id:02}:00.0"

    def use(self):
        if not 0 <= self.id < DEVICE_COUNT:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        state.current = self.id
        return self

    def synchronize(self):
        wait("Device.synchronize")

    def __enter__(self):
        self._previous.append(state.current)
        return self.use()

    def __exit__(self, *exception):
        state.current = self._previous.pop()

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"


class Stream:
    ptr = 0

    def __init__(self, null=False, non_blocking=False, ptds=False):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def synchronize(self):
        wait("Stream.synchronize")


Stream.null = Stream(null=True)
unfinished_copies = []


class Event:
    """The GPU is taken to lag as far as it may: a copy lands only once someone waits for it."""

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._copies = []

    def record(self, stream=None):
        self.time = state.time
        self._copies, unfinished_copies[:] = list(unfinished_copies), []

    @property
    def done(self):
        return not self._copies

    def synchronize(self):
        while self._copies:
            target, values = self._copies.pop()
            target[...] = values
