"""What a terminal sends, and what it can show."""

from __future__ import annotations

import signal
import sys
from typing import Any

# Ctrl-C, and on Windows Ctrl-Break. They reach every process that shares the terminal.
KEYBOARD_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGBREAK") if hasattr(signal, name)
)


def obeys_escape_codes(out: Any) -> bool:
    """Tell a terminal, which can move its cursor, from a file or a pipe."""
    if not (hasattr(out, "isatty") and out.isatty()):
        return False
    if sys.platform == "win32" and out in (sys.__stdout__, sys.__stderr__):
        from kusari.utils.windows import allow_escape_codes

        return allow_escape_codes(out.fileno())
    return True


def encodable(text: str, out: Any) -> str:
    """Escape what the stream cannot encode: Windows gives files and pipes a legacy code page."""
    encoding = getattr(out, "encoding", None)
    if text.isascii() or not isinstance(encoding, str):
        return text
    return text.encode(encoding, "backslashreplace").decode(encoding)
