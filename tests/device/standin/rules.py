"""The stand-in's devices, streams and events."""

import contextlib
import threading

DEVICE_COUNT = 2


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
    attributes = {"MultiProcessorCount": 1}  # since blocks run one after another

    def __init__(self, device=None):
        self.id = state.current if device is None else int(device)
        self._previous = []

    @property
    def pci_bus_id(self):
        return f"0000:{self.id:02}:00.0"

    compute_capability = "90"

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
