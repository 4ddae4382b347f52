"""Caffe's files: each type of layer in both formats, pickles, exports and the classifiers.

Chainer runs first, and writes the files with its own copy of Caffe's schema.
"""

import pickle
from functools import partial

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer.exporters.caffe import export
from chainer.links.caffe import CaffeFunction
from chainer.links.caffe.caffe_function import caffe_pb
from google.protobuf import text_format

from conformance.suites import Case, gradients, numbered, projection
from tests.caffe.nets import NETS, add_blobs

NO_PICKLE = "global max", "global average", "sum", "reshape"  # Chainer cannot write those
OLD_TYPES = {
    "Concat": "CONCAT",
    "Convolution": "CONVOLUTION",
    "Deconvolution": "DECONVOLUTION",
    "Dropout": "DROPOUT",
    "Eltwise": "ELTWISE",
    "InnerProduct": "INNER_PRODUCT",
    "LRN": "LRN",
    "Pooling": "POOLING",
    "ReLU": "RELU",
    "Sigmoid": "SIGMOID",
    "Slice": "SLICE",
    "Softmax": "SOFTMAX",
    "SoftmaxWithLoss": "SOFTMAX_LOSS",
}


def one_layer(net, old_type, is_pickled, path):
    arrays, blobs = net.arrays()
    if not path.exists():
        message = text_format.Merge(net.text(old_type), caffe_pb.NetParameter())
        add_blobs((message.layers or message.layer)[0], blobs, bool(old_type))
        path.write_bytes(message.SerializeToString())
        if is_pickled:
            link = CaffeFunction(str(path))
            for param in link.params():
                param.initializer = None  # it holds a message, which does not pickle
            path.write_bytes(pickle.dumps(link))
    link = pickle.loads(path.read_bytes()) if is_pickled else CaffeFunction(str(path))
    xs = [chainer.Variable(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    link.cleargrads()
    np.random.seed(1)
    ys = link({f"x{i}": x for i, x in enumerate(xs)}, [f"y{i}" for i in range(net.tops)])
    yield from numbered("output", ys)
    projection(ys).backward()
    yield from numbered("gradient", gradients(xs))
    yield from ((f"gradient of {name}", param.grad) for name, param in link.namedparams())
    yield "layers", link.layers


def exported(folder):
    """Each side reads its own export, so the layers' names are compared as well."""
    conv, norm = L.Convolution2D(3, 4, 3), L.BatchNormalization(4)
    deconv, linear = L.Deconvolution2D(8, 2, 2, 2), L.Linear(32, 5)

    def model(x):
        h = F.max_pooling_2d(F.relu(norm(conv(x))), 2)
        h = F.concat([h + F.sigmoid(h), F.local_response_normalization(h)])
        return F.softmax(linear(F.average_pooling_2d(F.leaky_relu(deconv(h)), 2)))

    x = np.random.randn(2, 3, 10, 10).astype("f")
    export(model, [chainer.Variable(x)], str(folder))
    link = CaffeFunction(str(folder / "chainer_model.caffemodel"))
    link({"data": x}, [])
    yield from link.variables.items()


def googlenet_layers(model):
    parts = {"1x1": "conv1", "3x3": "conv3", "5x5": "conv5", "pool_proj": "projp"}
    parts.update({"3x3_reduce": "proj3", "5x5_reduce": "proj5"})
    yield from [("conv1/7x7_s2", model.conv1), ("conv2/3x3_reduce", model.conv2_reduce)]
    yield from [("conv2/3x3", model.conv2), ("loss3/classifier", model.loss3_fc)]
    for block in "3a", "3b", "4a", "4b", "4c", "4d", "4e", "5a", "5b":
        yield from ((f"inception_{block}/{a}", model[f"inc{block}"][b]) for a, b in parts.items())
    for head in "loss1", "loss2":
        for a, b in ("conv", "conv"), ("fc", "fc1"), ("classifier", "fc2"):
            yield f"{head}/{a}", model[f"{head}_{b}"]


def resnet_layers(model):
    yield from [("conv1", model.conv1), ("bn_conv1", model.bn1), ("fc1000", model.fc6)]
    for stage in range(2, 6):
        block = model[f"res{stage}"]
        for letter, name in zip("abcdef", block._forward):  # noqa: B905
            for n, branch in enumerate(["2a", "2b", "2c", "1"][: 4 if name == "a" else 3], 1):
                yield f"res{stage}{letter}_branch{branch}", block[name][f"conv{n}"]
                yield f"bn{stage}{letter}_branch{branch}", block[name][f"bn{n}"]


def field(tag, data):
    """Spell out protobuf's bytes, since the library takes minutes over millions of floats."""
    return tag + bytes(len(data) >> 7 * i & 127 | 128 * (i < 4) for i in range(5)) + data


def layer_bytes(name, kind, shapes, **options):
    layer = caffe_pb.LayerParameter(name=name, type=kind, bottom=["x"], top=["y"], **options)
    parts = [layer.SerializeToString()]
    for shape in shapes:
        data = field(b"\x2a", np.random.randint(1, 250, shape).astype("<f4").tobytes())
        head = caffe_pb.BlobProto(shape={"dim": shape}).SerializeToString()
        parts.append(field(b"\x3a", head + data))
    return field(b"\xa2\x06", b"".join(parts))


def published(layers):
    for name, link in layers:
        shapes = [param.shape for param in link.params()]
        if isinstance(link, L.BatchNormalization):
            yield layer_bytes(name, "BatchNorm", [*shapes, (1,)])
            yield layer_bytes(f"scale{name[2:]}", "Scale", shapes, scale_param={"bias_term": True})
        elif isinstance(link, L.Linear):
            yield layer_bytes(name, "InnerProduct", shapes)
        else:
            options = {"kernel_size": link.W.shape[2:3], "bias_term": link.b is not None}
            yield layer_bytes(name, "Convolution", shapes, convolution_param=options)


def converted(kind, layers, path):
    if not path.exists():
        path.write_bytes(b"".join(published(layers(kind(None)))))
    base = L.model.vision.resnet.ResNetLayers if kind is L.ResNet50Layers else kind
    base.convert_caffemodel_to_npz(str(path), f"{path}.npz")
    with np.load(f"{path}.npz") as arrays:
        yield from ((name, arrays[name].ravel()[::97].copy()) for name in arrays)


def cases(folder):
    for name, net in NETS.items():
        if not net.unlike_chainer:
            forms = [(None, False), (OLD_TYPES.get(net.type), False)]
            forms += [(None, True)] * (name not in NO_PICKLE)
            for old_type, is_pickled in dict.fromkeys(forms):
                title = name + " in layers" * bool(old_type) + " pickled" * is_pickled
                yield Case(title, partial(one_layer, net, old_type, is_pickled, folder / title))
    yield Case("export", partial(exported, folder))
    for kind, layers in (L.GoogLeNet, googlenet_layers), (L.ResNet50Layers, resnet_layers):
        yield Case(kind.__name__, partial(converted, kind, layers, folder / kind.__name__))
