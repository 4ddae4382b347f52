// Bilinear sampling at any points. See kusari/kernels/resampling.py.
#include "core/kernel.h"

namespace kusari {
namespace {

// Calls f(pixel, weight, its slope along the rows, and along the columns) for those of a point's
// four neighbours that lie inside the image. A NaN gets the pixels at the origin, and passes on.
template <class F>
KUSARI_INLINE void each_corner(float row, float column, Index height, Index width, F f) {
  const auto below = [](float at, Index size) {
    return at != at ? 0 : Index(std::floor(std::clamp<double>(at, -2, size + 1)));
  };
  const Index top = below(row, height), left = below(column, width);
  const float down = row - top, across = column - left;
  for (int i = 0; i < 2; ++i) {
    for (int j = 0; j < 2; ++j) {
      if (size_t(top + i) >= size_t(height) || size_t(left + j) >= size_t(width)) continue;
      const float a = i ? down : 1 - down, b = j ? across : 1 - across;
      f((top + i) * width + left + j, a * b, i ? b : -b, j ? a : -a);
    }
  }
}

struct Sampling {
  Tensor x, rows, columns;
  Index batch, height, width, channels, points;

  Sampling(const Tensor& images, const Tensor& given_rows, const Tensor& given_columns) {
    require(images.rank() == 4 && given_rows.rank() == 2 && given_rows.shape[0] == images.shape[0]);
    x = contiguous(images), rows = contiguous(given_rows);
    columns = contiguous(given_columns, rows.shape);
    batch = x.shape[0], height = x.shape[1], width = x.shape[2], channels = x.shape[3];
    points = rows.shape[1];
  }

  double cycles_per_point() const { return 60.0 + channels; }

  // Like `each_corner`, but f gets the pixel's offset in the batch.
  template <class F>
  KUSARI_INLINE void each_pixel(Index point, F f) const {
    const Index image = point / points * height * width;
    each_corner(rows.data[point], columns.data[point], height, width,
                [&](Index pixel, auto... weights) { f((image + pixel) * channels, weights...); });
  }
};

KUSARI_INLINE void add_scaled(float* to, const float* from, float factor, Index n) {
  each_vector(n, [&](Index c, auto lanes) {
    store(to + c, load(to + c, lanes) + factor * load(from + c, lanes), lanes);
  });
}

Tensor sample_points(const Tensor& images, const Tensor& rows, const Tensor& columns) {
  const Sampling job(images, rows, columns);
  const Index n = job.channels;
  Tensor y = empty({job.batch, job.points, n});
  parallel_for(job.rows.size(), job.cycles_per_point(), 1, [&](Range part) {
    for (Index point = part.begin; point < part.end; ++point) {
      const float* pixels[4];
      float weights[4];
      int count = 0;
      job.each_pixel(point, [&](Index at, float weight, float, float) {
        pixels[count] = job.x.data + at, weights[count++] = weight;
      });
      each_vector(n, [&, out = y.data + point * n](Index c, auto lanes) {
        Vec sum{};
        for (int i = 0; i < count; ++i) sum += weights[i] * load(pixels[i] + c, lanes);
        store(out + c, sum, lanes);
      });
    }
  });
  return y;
}
KERNEL(sample_points);

std::tuple<Tensor, Tensor, Tensor> sample_points_grad(const Tensor& images, const Tensor& rows,
                                                      const Tensor& columns, const Tensor& grad) {
  const Sampling job(images, rows, columns);
  const Index n = job.channels, image_size = job.height * job.width * n;
  const Tensor gy = contiguous(grad, {job.batch, job.points, n}), gx = empty(job.x.shape);
  const Tensor g_rows = empty(job.rows.shape), g_columns = empty(job.rows.shape);
  parallel_for(job.batch, 2 * job.cycles_per_point() * job.points, 1, [&](Range part) {
    std::fill_n(gx.data + part.begin * image_size, part.size() * image_size, 0.0f);
    for (Index point = part.begin * job.points; point < part.end * job.points; ++point) {
      const float* g = gy.data + point * n;
      Vec down{}, across{};
      job.each_pixel(point, [&](Index at, float weight, float row_slope, float column_slope) {
        add_scaled(gx.data + at, g, weight, n);
        Vec dot{};
        each_vector(n,
                    [&](Index c, auto m) { dot += load(g + c, m) * load(job.x.data + at + c, m); });
        down += dot * row_slope, across += dot * column_slope;
      });
      g_rows.data[point] = lane_sum(down), g_columns.data[point] = lane_sum(across);
    }
  });
  return {gx, g_rows, g_columns};
}
KERNEL(sample_points_grad);

}  // namespace
}  // namespace kusari
