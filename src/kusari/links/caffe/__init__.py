"""Caffe's models as links, without Caffe."""

from kusari.links.caffe.function import CaffeFunction

__all__ = ["CaffeFunction"]
