"""Inference in float32. `write` leaves the ONNX file and the inputs that the others read."""

import os
from pathlib import Path

import numpy as np

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _inputs(folder):
    with np.load(Path(folder, "inputs.npz")) as file:
        return dict(file)


def _published(name, x):
    from benchmarks.kusari_side import published_model

    model, rng = published_model(name, x), np.random.default_rng(0)
    for param in model.params():
        if param.ndim > 1:  # so that activations neither vanish nor overflow
            rng.standard_normal(out=param.array, dtype=np.float32)
            param.array *= (len(param) / param.size) ** 0.5
    return model


def write(name, shape, folder):
    import kusari

    rng, path = np.random.default_rng(0), Path(folder, "model.onnx")
    if "/" in name:
        from huggingface_hub import hf_hub_download

        path.write_bytes(Path(hf_hub_download(name, "onnx/model.onnx")).read_bytes())
        ids = rng.integers(1000, 20000, shape)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    else:
        inputs = {"x": (x := rng.standard_normal(shape, np.float32))}
        options = {"input_names": "x", "variable_batch_size": False, "verify": False}
        kusari.onnx.export(_published(name, x), x, path, **options)
    np.savez(Path(folder, "inputs.npz"), **inputs)
    return lambda: None


def compiled(name, shape, folder):
    import kusari

    kusari.global_config.train = kusari.global_config.enable_backprop = False
    inputs = list(_inputs(folder).values())
    path = Path(folder, "model.onnx")
    fast = kusari.compile(kusari.onnx.load(path) if "/" in name else _published(name, inputs[0]))

    def step():
        y = fast(*inputs)
        return (y[0] if isinstance(y, tuple) else y).array

    return step


def onnxruntime(folder):
    import onnxruntime

    options, feed = onnxruntime.SessionOptions(), _inputs(folder)
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
    return lambda: session.run(None, feed)


def openvino(folder):
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    model = openvino.Core().compile_model(Path(folder, "model.onnx"), "CPU", options)
    request, feed = model.create_infer_request(), _inputs(folder)
    return lambda: request.infer(feed, share_inputs=True)
