"""The calls into Windows that Python's library lacks."""

from __future__ import annotations

import ctypes
from typing import Any

_VIRTUAL_TERMINAL_PROCESSING = 0x4
_EXTENDED_LIMIT_INFORMATION = 9
_SILENT_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE = 0x1000, 0x2000
_PROCESS_TERMINATE, _PROCESS_SET_QUOTA = 0x1, 0x100


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, in a 64-bit process."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", ctypes.c_uint32),
        ("others", ctypes.c_int64 * 15),
    )


def _kernel32() -> Any:
    library = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined]
    library.CreateJobObjectW.restype = library.OpenProcess.restype = ctypes.c_void_p
    return library


def allow_escape_codes(descriptor: int) -> bool:
    """Have a console obey ANSI codes. Return False for an old console, and for ``NUL``."""
    import msvcrt

    system, mode = _kernel32(), ctypes.c_uint32()
    console = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))  # type: ignore[attr-defined]
    return bool(
        system.GetConsoleMode(console, ctypes.byref(mode))
        and system.SetConsoleMode(console, mode.value | _VIRTUAL_TERMINAL_PROCESSING)
    )


def end_with_this_process(pid: int) -> None:
    """Have Windows end that process, but not its children, when this one ends in any way."""
    system = _kernel32()
    job = ctypes.c_void_p(system.CreateJobObjectW(None, None))  # stays open until then
    limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK)
    system.SetInformationJobObject(
        job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
    )
    process = ctypes.c_void_p(system.OpenProcess(_PROCESS_TERMINATE | _PROCESS_SET_QUOTA, 0, pid))
    system.AssignProcessToJobObject(job, process)
    system.CloseHandle(process)
