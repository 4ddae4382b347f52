// The geometry of convolution and pooling, as in kusari/kernels/windows.py.
#pragma once

#include "core/tensor.h"

namespace kusari {

// Tap k of window i reads position i * stride - pad + k * dilate.
struct WindowAxis {
  Index ksize = 1, stride = 1, pad = 0, dilate = 1, in_size = 1, out_size = 1;
};

// Always three axes: those that the arrays lack come first, with length 1.
struct Windows {
  int rank = 0;
  WindowAxis axes[3];

  const WindowAxis& operator[](int axis) const { return axes[axis]; }
  Index taps() const { return axes[0].ksize * axes[1].ksize * axes[2].ksize; }

  // The arrays' shape: two leading lengths, then one field of each real axis.
  Axes shape(Index first, Index second, Index WindowAxis::* field) const {
    Axes result{first, second};
    for (int axis = 3 - rank; axis < 3; ++axis) result.push(axes[axis].*field);
    return result;
  }
};

constexpr auto kInput = &WindowAxis::in_size, kOutput = &WindowAxis::out_size;

// A batch of images that lies densely in memory as (batch, depth, height, width, channels).
struct Images {
  Tensor tensor;  // the same as (batch, channels, ...), which is how Python sees it
  float* data;
  Index batch, size[3], channels;

  // Unfilled images on one side of the windows.
  Images(Index batch, Index channels, const Windows& windows, Index WindowAxis::* side);
  // A view of `x`, which must fit that side, or a copy if it lies otherwise.
  Images(const Tensor& x, const Windows& windows, Index WindowAxis::* side);

  Index pixels() const { return size[0] * size[1] * size[2]; }
  Index offset(Index image, Index z, Index y, Index x) const {
    return (((image * size[0] + z) * size[1] + y) * size[2] + x) * channels;
  }
};

// Like Images(x, windows, side), with zeros around it.
Images padded(const Tensor& x, const Windows& windows, Index WindowAxis::* side,
              const Index (&before)[3], const Index (&after)[3]);

}  // namespace kusari
