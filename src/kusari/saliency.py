"""Which parts of an input, or of a layer's output, a model's answer rests on."""

from kusari.inspection.attribution import (
    grad_cam,
    gradient,
    integrated_gradients,
    occlusion,
    smoothgrad,
)
from kusari.inspection.heat_maps import heat_map

__all__ = ["grad_cam", "gradient", "heat_map", "integrated_gradients", "occlusion", "smoothgrad"]
