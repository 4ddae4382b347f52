"""Fine-tune a pretrained ResNet on a folder of classes, and draw where it looks.

    pip install '.[plot,pretrained]' scikit-image
    python examples/fine_tune_resnet.py [FOLDER]

FOLDER has a folder of pictures for each class. Without it, the example makes collages: a piece of
one of four photographs, somewhere on a texture. They are scikit-image's: the cat by Stefan van der
Walt and the coffee by Rachel Michetti (CC0), NASA's astronaut and SpaceX's rocket (public domain).
The weights are timm's (Wightman et al., "ResNet strikes back"; Apache 2.0).
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import datasets
from kusari.dataset import concat_examples
from kusari.iterators import SerialIterator
from kusari.training.extensions import CosineShift

BATCH = 16


def make_collages(root, count=40):
    from skimage import data

    subjects = {
        "astronaut": data.astronaut()[10:260, 100:350],
        "cat": data.chelsea()[:, 90:390],
        "coffee": data.coffee()[:, 80:480],
        "rocket": data.rocket()[110:420, 170:480],
    }
    textures, rng = [data.brick(), data.grass(), data.gravel()], np.random.RandomState(0)
    for name, pixels in subjects.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            (top, left), side = rng.randint(256, size=2), rng.randint(80, 130)
            texture = textures[rng.randint(3)][top : top + 256, left : left + 256]
            collage = Image.fromarray(texture).convert("RGB")
            piece = Image.fromarray(pixels).resize((side, side)).convert("RGBA")
            piece = piece.rotate(rng.uniform(-30, 30), Image.Resampling.BICUBIC)
            collage.paste(piece, tuple(rng.randint(256 - side, size=2)), piece)
            collage.save(root / name / f"{i}.jpg")
    return root


def train(model, images, epochs, rate):
    def augmented(example):
        image = datasets.random_resized_crop(example[0], 224, scale=(0.6, 1))
        image = datasets.random_color(datasets.random_flip(image), 0.2, 0.2, 0.2)
        return model.prepare(image, crop_ratio=1), example[1]

    def loss_of(x, t):
        losses.append(float(loss := F.softmax_cross_entropy(model(x), t, label_smoothing=0.1)))
        return loss

    batches = SerialIterator(datasets.TransformDataset(images, augmented), BATCH)
    steps, losses = -(-epochs * len(images) // BATCH), []
    optimizer = kusari.optimizers.AdamW(weight_decay=0.01).setup(model)
    schedule = CosineShift("alpha", steps, warmup=steps // 10, init=rate)
    for step in range(steps):
        optimizer.alpha = schedule.value_at(step)
        optimizer.update(loss_of, *concat_examples(next(batches)))
        if batches.is_new_epoch:
            print(f"  epoch {batches.epoch}: loss {np.mean(losses):.3f}")
            losses.clear()


def predict(model, pictures):
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        return F.softmax(model(np.stack([model.prepare(x, crop_ratio=1) for x in pictures]))).array


def report(model, images):
    batches = (zip(*b, strict=True) for b in SerialIterator(images, BATCH, False, False))
    right = sum((predict(model, pictures).argmax(1) == t).sum() for pictures, t in batches)
    print(f"  {right} of {len(images)} held-out pictures are right")


def draw(path, model, examples, classes):
    pictures, labels = zip(*examples, strict=True)
    x = np.stack([model.prepare(picture, crop_ratio=1) for picture in pictures])
    heat = kusari.saliency.grad_cam(model, x, layer="layer4")
    figure = Figure((10, 5.6), layout="constrained")
    panels = figure.subplots(2, 4).ravel()
    for i, scores in enumerate(predict(model, pictures)):
        panels[i].imshow(kusari.saliency.heat_map(heat[i], x[i], alpha=0.35))
        truth = "" if scores.argmax() == labels[i] else f", but is {classes[labels[i]]}"
        panels[i].set_title(
            f"{classes[scores.argmax()]} {scores.max():.0%}{truth}", parse_math=False
        )
    for panel in panels:
        panel.axis("off")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="with a folder for each class")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    parser.add_argument("--epochs", type=int, default=3, help="of each of the two phases")
    parser.add_argument("--out", type=Path, default=Path("result"), help="a folder for the results")
    args = parser.parse_args()
    started = time.perf_counter()
    np.random.seed(0)
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        images = datasets.ImageFolderDataset(args.folder or make_collages(args.out / "collages"))
        if len(images) < 5:
            raise ValueError(f"{len(images)} pictures are too few to hold some out.")
        model = kusari.models.from_pretrained(args.model)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    training, held_out = datasets.split_dataset_random(images, len(images) * 4 // 5, seed=0)

    print(f"A new head for {', '.join(images.classes)}, on the frozen trunk:")
    model.freeze()
    model.fc = L.Linear(None, len(images.classes), initialW=0)
    train(model, training, args.epochs, 1e-2)
    report(model, held_out)

    print("With the last stage too:")
    model.layer4.unfreeze()
    train(model, training, args.epochs, 3e-4)
    report(model, held_out)

    kusari.serializers.save_safetensors(args.out / "resnet.safetensors", model)
    draw(args.out / "grad_cam.png", model, held_out[:8], images.classes)
    print(f"Drew {args.out / 'grad_cam.png'}; {time.perf_counter() - started:.0f} s in all")


if __name__ == "__main__":
    main()
