"""``import chainer`` under ``kusari run --chainer 1``."""

__import__("kusari.compat.facade").compat.facade.become(__name__, version=1)
