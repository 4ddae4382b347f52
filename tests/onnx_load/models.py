"""Small models in ONNX's text form, and what onnxruntime makes of them."""

import numpy as np
import onnx

import kusari


def floats(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def parsed(text, opset=18, **weights):
    """Return a model. `text` starts at the graph's inputs, and may go on with functions."""
    header = f'<ir_version: 8, opset_import: ["": {opset}, "own": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g {text}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def in_onnxruntime(model, *inputs):
    import onnxruntime  # only here, since the newest Python may lack it

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), inputs, strict=True)})


def assert_close(ys, wanted):
    for y, want in zip(ys if isinstance(ys, tuple | list) else [ys], wanted, strict=True):
        np.testing.assert_allclose(kusari.as_array(y), want, 1e-4, 2e-5, strict=True)


def kinds(link):
    return [node.kind for node in link.graph.nodes]
