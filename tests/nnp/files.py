"""Writes NNP files by hand, without the code under test."""

import io
import zipfile

import numpy as np


def dims(*lengths):
    return "{ " + " ".join(f"dim: {n}" for n in lengths) + " }"


def repeated(key, values):
    return " ".join(f'{key}: "{value}"' for value in values.split())


def buffer(name, *shape, loops=""):
    described = f"{repeated('repeat_id', loops)} shape {dims(*shape)}"
    return f'variable {{ name: "{name}" type: "Buffer" {described} }}\n'


def parameter(name, *shape, loops="", more=""):
    return buffer(name, *shape, loops=loops).replace('"Buffer"', f'"Parameter" {more}')


def function(kind, inputs, outputs, arguments="", loops=""):
    """The function is named after its first output."""
    operands = f"{repeated('input', inputs)} {repeated('output', outputs)}"
    head = f'name: "{outputs.split()[0]}" type: "{kind}" {repeated("repeat_id", loops)}'
    return f"function {{ {head} {operands} {arguments} }}\n"


def layer(kind, inputs, outputs, arguments="", loops=""):
    """A function, with the declarations of its results."""
    results = "".join(buffer(name, loops=loops) for name in outputs.split())
    return results + function(kind, inputs, outputs, arguments, loops)


def loop(name, times):
    return f'repeat_info {{ id: "{name}" times: {times} }}\n'


def network(*parts, name="net", batch_size=4):
    return f'network {{\nname: "{name}"\nbatch_size: {batch_size}\n{"".join(parts)}}}\n'


def hdf5(weights, fixed=()):
    import h5py  # only here, since the newest Python may lack it

    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        for name, array in weights.items():
            file[name] = np.asarray(array, np.float32)
            file[name].attrs["need_grad"] = name not in fixed
    return image.getvalue()


def zipped(members, compression=zipfile.ZIP_STORED):
    image = io.BytesIO()
    with zipfile.ZipFile(image, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return io.BytesIO(image.getvalue())


def archive(text, weights=None, fixed=()):
    members = {"nnp_version.txt": "0.1\n", "net.nntxt": text}
    return zipped({**members, "parameter.h5": hdf5(weights or {}, fixed)})


AFFINE = "affine_param { base_axis: 1 }"
WEIGHTS = {
    "fc1/W": np.sin(np.arange(12.0)).reshape(3, 4),
    "fc1/b": np.cos(np.arange(4.0)),
    "bn/beta": [[0.1, 0.2, 0.3, 0.4]],
    "bn/gamma": [[1.0, 2.0, 0.5, 1.5]],
    "bn/mean": [[0.5, 0.0, -0.5, 1.0]],
    "bn/var": [[1.0, 4.0, 0.25, 2.0]],
    "fc2/W": np.cos(np.arange(8.0)).reshape(4, 2),
}


def classifier(name, training):
    statistics = f"axes: 1 decay_rate: 0.9 eps: 0.25 batch_stat: {str(training).lower()}"
    normalizing = f"batch_normalization_param {{ {statistics} }}"
    loss = buffer("t", -1, 1)
    loss += layer("SoftmaxCrossEntropy", "y t", "loss", "softmax_cross_entropy_param { axis: 1 }")
    return network(
        buffer("x", -1, 3),
        *(parameter(key, *np.shape(array)) for key, array in WEIGHTS.items()),
        layer("Affine", "x fc1/W fc1/b", "h", AFFINE),
        layer("BatchNormalization", "h bn/beta bn/gamma bn/mean bn/var", "normal", normalizing),
        layer("Tanh", "normal", "features"),
        layer("Affine", "features fc2/W", "y", AFFINE),
        loss * training,
        name=name,
    )


PROJECT = (
    classifier("Main", True)
    + classifier("Runtime", False)
    + """executor { name: "Executor" network_name: "Runtime"
  data_variable { variable_name: "x" data_name: "data" }
  output_variable { variable_name: "y" data_name: "y\\'" } }
"""
)


def project(text=PROJECT, fixed=()):
    """A training and a runtime network on the same weights, as Console saves them."""
    return archive(text, WEIGHTS, fixed)


def features(x):
    W, b, beta, gamma, mean, var, _ = map(np.array, WEIGHTS.values())
    return np.tanh((x @ W + b - mean) / np.sqrt(var + 0.25) * gamma + beta)


def logits(x):
    return features(x) @ WEIGHTS["fc2/W"]
