"""``import chainer`` under Kusari."""

__import__("kusari.compat.facade").compat.facade.become(__name__)
