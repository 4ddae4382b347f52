"""Pretrained models. Chainer's are also reachable as ``kusari.links.VGG16Layers`` and so on."""

from kusari.models.bert import Bert
from kusari.models.googlenet import GoogLeNet
from kusari.models.pretrained import from_pretrained
from kusari.models.resnet import ResNet50Layers, ResNet101Layers, ResNet152Layers
from kusari.models.timm_resnet import TimmResNet
from kusari.models.vgg import VGG16Layers, VGG19Layers
from kusari.models.wav2vec2 import Wav2Vec2

__all__ = [
    "Bert",
    "GoogLeNet",
    "ResNet50Layers",
    "ResNet101Layers",
    "ResNet152Layers",
    "TimmResNet",
    "VGG16Layers",
    "VGG19Layers",
    "Wav2Vec2",
    "from_pretrained",
]
