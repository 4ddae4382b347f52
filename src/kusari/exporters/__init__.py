"""Writers of models' files, under Chainer's names. `kusari.onnx` and `kusari.nnp` have others."""

from kusari.exporters import caffe

__all__ = ["caffe"]
