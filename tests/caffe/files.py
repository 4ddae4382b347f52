from google.protobuf import text_format

from kusari.links.caffe import schema
from kusari.links.caffe.reading import layers_of
from tests.caffe.nets import add_blobs


def write(path, text, **blobs):
    net = text_format.Merge(text, schema.message("NetParameter"))
    for layer in layers_of(net):
        add_blobs(layer, blobs.get(layer.name, ()), is_old=bool(net.layers))
    path.write_bytes(net.SerializeToString())
    return path


def layer(kind, name, bottoms, tops=None, options=""):
    ends = [f'bottom: "{x}"' for x in bottoms.split()]
    ends += [f'top: "{y}"' for y in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {options} }}\n'
