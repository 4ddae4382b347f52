"""Classify a photograph with a pretrained ResNet-18, extract features, and draw Grad-CAM.

    pip install '.[plot,safetensors]' huggingface_hub scikit-image
    python examples/grad_cam.py [--image PHOTO] [--out grad_cam.png]

The weights are timm/resnet18.a1_in1k (Wightman et al., "ResNet strikes back"; Apache 2.0). The
default photograph is scikit-image's coffee cup, by Rachel Michetti (CC0).
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import kusari
import kusari.functions as F
import kusari.links as L

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def conv(n_in, n_out, ksize, stride=1):
    return L.Convolution2D(n_in, n_out, ksize, stride, pad=ksize // 2, nobias=True)


def norm(size):
    return L.BatchNormalization(size, eps=1e-5)


class Block(kusari.Chain):
    def __init__(self, n_in, n_out, stride=1):
        super().__init__()
        with self.init_scope():
            self.conv1, self.bn1 = conv(n_in, n_out, 3, stride), norm(n_out)
            self.conv2, self.bn2 = conv(n_out, n_out, 3), norm(n_out)
            if stride == 1:
                self.downsample = F.identity
            else:
                self.downsample = kusari.Sequential(conv(n_in, n_out, 1, stride), norm(n_out))

    def forward(self, x):
        h = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(h)) + self.downsample(x))


class ResNet18(L.PickableSequentialChain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.conv1 = conv(3, 64, 7, stride=2)
            self.bn1 = norm(64)
            self.relu = F.relu
            self.pool1 = functools.partial(
                F.max_pooling_2d, ksize=3, stride=2, pad=1, cover_all=False
            )
            self.layer1 = kusari.Sequential(Block(64, 64), Block(64, 64))
            self.layer2 = kusari.Sequential(Block(64, 128, 2), Block(128, 128))
            self.layer3 = kusari.Sequential(Block(128, 256, 2), Block(256, 256))
            self.layer4 = kusari.Sequential(Block(256, 512, 2), Block(512, 512))
            self.features = functools.partial(F.mean, axis=(2, 3))
            self.fc = L.Linear(512, 1000)


def load_pytorch_weights(model, path):
    """The layers have PyTorch's names already, so only the arrays are renamed."""
    weights = load_file(path)
    plain = {"W": "weight", "b": "bias", "gamma": "weight", "beta": "bias"}
    names = {**plain, "avg_mean": "running_mean", "avg_var": "running_var"}
    for link_path, link in model.namedlinks(skipself=True):
        for ours, theirs in names.items():
            if (value := getattr(link, ours, None)) is not None:
                key = f"{link_path[1:].replace('/', '.')}.{theirs}"
                kusari.as_array(value)[...] = weights[key]


def load_photo(path):
    if path is None:
        from skimage.data import coffee

        photo = Image.fromarray(coffee())
    else:
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    return ImageOps.fit(photo, (288, 288), Image.Resampling.BICUBIC)


def as_batch(photo):
    return ((np.asarray(photo, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)[None]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", help="a photograph of your own")
    parser.add_argument("--labels", help="a file with the 1,000 class names, one on each line")
    parser.add_argument("--out", default="grad_cam.png")
    args = parser.parse_args()

    model = ResNet18()
    load_pytorch_weights(model, hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    photo = load_photo(args.image)
    x = as_batch(photo)

    model.pick = "fc", "features"
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        logits, features = model(x)
    probabilities = F.softmax(logits).array[0]
    names = Path(args.labels).read_text("utf-8-sig").splitlines() if args.labels else [""] * 1000
    for i in probabilities.argsort()[:-4:-1]:
        print(f"{probabilities[i]:6.1%}  ImageNet class {i} {names[i]}")
    print(f"Features: {features.shape}")

    model.pick = None
    heat = kusari.saliency.grad_cam(model, x, layer="layer4")
    picture = np.hstack([photo, kusari.saliency.heat_map(heat[0], photo)])
    Image.fromarray(picture).save(args.out)
    print(f"Saved {args.out}")


if __name__ == "__main__":
    main()
