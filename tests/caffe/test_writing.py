import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.exporters.caffe import ExportError, export
from kusari.links.caffe.reading import read_net

X = np.random.RandomState(0).randn(2, 4, 7, 6).astype("f")


def trained(link):
    for param in link.params():
        param.array += np.random.randn(*param.shape).astype("f")
    link(X)
    return link


MODELS = {
    "convolution": lambda: L.Convolution2D(4, 6, (3, 2), (1, 2), 1, dilate=2, groups=2),
    "deconvolution": lambda: L.Deconvolution2D(4, 2, 4, 2, 1, nobias=True),
    "classifier": lambda: kusari.Sequential(L.Linear(5), F.relu, F.dropout, F.softmax),
    "batch norm": lambda: trained(L.BatchNormalization(4)),
    "scale": lambda: trained(L.Scale(1, (4,), bias_term=True)),
    "prelu": lambda: trained(L.PReLU((4,))),
    "max pooling": lambda: lambda x: F.max_pooling_2d(x, 3, 2),
    "pooling that rounds down": lambda: lambda x: F.average_pooling_2d(x, 4, (2, 3), (0, 1)),
    "global pooling": lambda: lambda x: F.mean(x, (2, 3)),
    "lrn": lambda: lambda x: F.local_response_normalization(x, 3, 2, 0.1),
    "arithmetic": lambda: lambda x: F.maximum(F.tanh(x) * x - F.elu(x), (1 - x / 3) ** 2) + x,
    "activations": lambda: lambda x: F.concat([F.leaky_relu(x), F.softplus(x), F.silu(x), abs(x)]),
    "slices": lambda: lambda x: x[:, 1:3, :-2],
    "unchanged": lambda: lambda x: x,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_files_compute_what_the_model_does(name, tmp_path):
    model = MODELS[name]()
    export(model, [kusari.Variable(X)], tmp_path)
    link = kusari.caffe.load(*(tmp_path / f"chainer_model.{s}" for s in ("caffemodel", "prototxt")))
    other = np.random.randn(3, *X.shape[1:]).astype("f")
    with kusari.using_config("train", False):
        wanted = model(kusari.Variable(other))
    np.testing.assert_allclose(link(other).array, wanted.array, rtol=1e-4, atol=1e-5)


def test_layers_are_named_as_chainer_names_them(tmp_path):
    steps = L.Convolution2D(4, 4, 1), L.BatchNormalization(4), lambda h: h + F.relu(h), L.Linear(2)
    export(kusari.Sequential(*steps), X, tmp_path / "new", export_params=False, graph_name='a "b"')
    (path,) = (tmp_path / "new").iterdir()
    net = read_net(None, path)
    assert net.name == 'a "b"' and not any(layer.blobs for layer in net.layer)
    assert [layer.name for layer in net.layer] == [
        *("data", "Convolution2DFunction-0-1", "FixedBatchNormalization-1-1_bn"),
        *("FixedBatchNormalization-1-1", "ReLU-2-1", "_ + _-3-1", "Reshape-4-1"),
        "LinearFunction-5-1",
    ]


def test_all_that_caffe_lacks_is_listed_and_nothing_is_written(tmp_path):
    with pytest.raises(ExportError, match=r"sin in .*transpose in"):
        export(lambda x: F.transpose(F.relu(F.sin(x))), X, tmp_path)
    assert not list(tmp_path.iterdir())
