"""Classifiers for ImageNet. They are also reachable as ``kusari.links.VGG16Layers`` and so on."""

from kusari.models.googlenet import GoogLeNet
from kusari.models.resnet import ResNet50Layers, ResNet101Layers, ResNet152Layers
from kusari.models.vgg import VGG16Layers, VGG19Layers

__all__ = [
    "GoogLeNet",
    "ResNet50Layers",
    "ResNet101Layers",
    "ResNet152Layers",
    "VGG16Layers",
    "VGG19Layers",
]
