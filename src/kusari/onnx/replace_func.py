"""`as_funcnode`, at the place where ``onnx_chainer`` has it."""

from kusari.graph import as_funcnode, fake_as_funcnode

__all__ = ["as_funcnode", "fake_as_funcnode"]
