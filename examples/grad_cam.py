"""Classify a photograph with a pretrained ResNet-18, extract features, and draw Grad-CAM.

    pip install '.[plot,pretrained]' scikit-image
    python examples/grad_cam.py [--image PHOTO] [--out grad_cam.png]

The weights are timm/resnet18.a1_in1k (Wightman et al., "ResNet strikes back"; Apache 2.0). The
default photograph is scikit-image's coffee cup, by Rachel Michetti (CC0).
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import kusari
import kusari.functions as F


def load_photo(path):
    if path is None:
        from skimage.data import coffee

        photo = Image.fromarray(coffee())
    else:
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    return ImageOps.fit(photo, (288, 288), Image.Resampling.BICUBIC)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", help="a photograph of your own")
    parser.add_argument("--labels", help="a file with the 1,000 class names, one on each line")
    parser.add_argument("--out", default="grad_cam.png")
    args = parser.parse_args()

    model = kusari.models.from_pretrained("timm/resnet18.a1_in1k")
    photo = load_photo(args.image)
    x = model.prepare(photo, 288, crop_ratio=1)[None]

    model.pick = "fc", "global_pool"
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
