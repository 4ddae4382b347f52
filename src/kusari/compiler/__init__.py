"""Traces a call once, and replays it as a native plan. See docs/compile.md."""

from kusari.compiler.compiled import Compiled, compile

__all__ = ["Compiled", "compile"]
