import numpy as np
import pytest

import kusari.links as L
from kusari.links.caffe import schema
from kusari.links.caffe.reading import blob_of


def published(path, model):
    """Write each layer's arrays as constants, which differ from layer to layer."""
    net = schema.message("NetParameter")
    for i, (link, name) in enumerate(model._caffe_names()):
        if isinstance(link, L.BatchNormalization):
            vectors = [np.full(link.gamma.shape, i + n) for n in range(4)]
            norm = net.layer.add(name=name.format("bn"), type="BatchNorm")
            norm.blobs.extend(map(blob_of, [*vectors[:2], np.array([2])]))
            scale = net.layer.add(name=name.format("scale"), type="Scale")
            scale.blobs.extend(map(blob_of, vectors[2:]))
            scale.scale_param.bias_term = True
            continue
        is_linear = isinstance(link, L.Linear)
        added = net.layer.add(name=name, type="InnerProduct" if is_linear else "Convolution")
        added.blobs.extend(blob_of(np.full(p.shape, i, "f")) for p in link.params())
        if not is_linear:
            added.convolution_param.kernel_size.append(link.W.shape[2])
            added.convolution_param.bias_term = link.b is not None
    for each in net.layer:
        each.bottom[:], each.top[:] = "x", "y"
    path.write_bytes(net.SerializeToString())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def offline(url):
        raise ConnectionError(url)

    monkeypatch.setattr("kusari.models.base.get_dataset_directory", lambda name: tmp_path)
    monkeypatch.setattr("kusari.models.base.cached_download", offline)
    return tmp_path


def test_auto_converts_the_caffe_model_once(folder):
    with pytest.raises(FileNotFoundError, match=r"ResNet-50-model\.caffemodel from https"):
        L.ResNet50Layers()
    published(folder / "ResNet-50-model.caffemodel", L.ResNet50Layers(None))
    first = L.ResNet50Layers()
    with pytest.raises(ValueError, match="no weights for 'conv1/7x7_s2'"):
        L.GoogLeNet.convert_caffemodel_to_npz(folder / "ResNet-50-model.caffemodel", folder / "a")
    (folder / "ResNet-50-model.caffemodel").unlink()
    for model in first, L.ResNet50Layers():
        norm = model.bn1
        vectors = norm.avg_mean, norm.avg_var, norm.gamma.array, norm.beta.array
        assert [vector[0] for vector in vectors] == [0.5, 1, 3, 4]
        assert model.res5.b2.conv3.W.array.min() == 105
    assert [path.name for path in folder.iterdir()] == ["ResNet-50-model.npz"]


def test_a_failed_download_says_where_the_file_goes(folder):
    with pytest.raises(FileNotFoundError, match=r"no weights at .*bvlc_googlenet\.caffemodel"):
        L.GoogLeNet()
