"""Chainer's per-library device modules. New code needs only `kusari.backend`."""

from kusari.backends import cuda, intel64

__all__ = ["cuda", "intel64"]
