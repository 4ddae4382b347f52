"""The inference case, exported by Kusari and run by onnxruntime with all its optimizations."""

import onnxruntime

import kusari
from benchmarks.kusari_side import normal, resnet_model


def resnet(batch, size, widths, train):
    x = normal(batch, 3, size, size)
    exported = kusari.onnx.export(resnet_model(widths), x)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = kusari.get_num_threads()
    runtime = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    feed = {runtime.get_inputs()[0].name: x}
    return lambda: runtime.run(None, feed)
