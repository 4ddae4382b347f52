// See kusari/kernels/resampling.py.
#include "core/kernel.h"
#include "core/stencil.h"

namespace kusari {
namespace {

// One axis's table without its zero weights: output i has the taps from ends[i] to ends[i + 1].
struct AxisTaps {
  struct Term {
    Index offset;
    float weight;
  };
  std::vector<Term> terms;
  std::vector<Index> ends{0};

  AxisTaps(const Integers& index, const Tensor& weight, Index size, Index stride) {
    require(index.rank() == 2 && index.shape == weight.shape);
    require(index.contiguous() && weight.contiguous());
    for (Index i = 0, at = 0; i < index.shape[0]; ++i) {
      for (Index k = 0; k < index.shape[1]; ++k, ++at) {
        const Index source = index.data[at];
        require(0 <= source && source < size);
        if (weight.data[at] != 0) terms.push_back({source * stride, weight.data[at]});
      }
      ends.push_back(terms.size());
    }
  }

  Index size() const { return ends.size() - 1; }

  // Writes `length` floats of output i.
  KUSARI_INLINE void blend(Index i, const float* from, float* to, Index length) const {
    const Term *first = terms.data() + ends[i], *last = terms.data() + ends[i + 1];
    if (length == 1) {
      float sum = 0;
      for (const Term* term = first; term < last; ++term) sum += term->weight * from[term->offset];
      *to = sum;
      return;
    }
    each_block_of(1, length, [&](Index, auto, Index c, auto vectors, auto lanes) {
      constexpr int kVectors = decltype(vectors)::value;
      Vec sums[kVectors] = {};
      for (const Term* term = first; term < last; ++term) {
        for (int v = 0; v < kVectors; ++v) {
          sums[v] += term->weight * load(from + term->offset + c + v * kLanes, lanes);
        }
      }
      for (int v = 0; v < kVectors; ++v) store(to + c + v * kLanes, sums[v], lanes);
    });
  }
};

// Each output row is first blended from input rows, and stays in cache for its columns.
Tensor resample_images(const Tensor& input, const Integers& row_index, const Tensor& row_weight,
                       const Integers& column_index, const Tensor& column_weight) {
  require(input.rank() == 4);
  const Index batch = input.shape[0], channels = input.shape[1];
  const Index height = input.shape[2], width = input.shape[3];
  // Channels that do not lie last are treated as so many images of one channel.
  const Index depth = std::abs(input.strides[1]) == 1 ? channels : 1, line = width * depth;
  const Axes order = depth > 1 ? Axes{0, 2, 3, 1} : Axes{0, 1, 2, 3};
  const AxisTaps rows(row_index, row_weight, height, line);
  const AxisTaps columns(column_index, column_weight, width, depth);
  const Tensor x = contiguous(permuted(input, order));
  const Tensor y = empty({batch, channels, rows.size(), columns.size()}, order);
  const double cycles = (width + columns.terms.size()) * (2.0 + ceil_div(depth, kLanes));
  parallel_for(batch * channels / depth * rows.size(), cycles, 1, [&](Range part) {
    std::vector<float> blended(line);
    for (Index row = part.begin; row < part.end; ++row) {
      const float* image = x.data + row / rows.size() * height * line;
      rows.blend(row % rows.size(), image, blended.data(), line);
      float* out = y.data + row * columns.size() * depth;
      for (Index i = 0; i < columns.size(); ++i) {
        columns.blend(i, blended.data(), out + i * depth, depth);
      }
    }
  });
  return y;
}
KERNEL(resample_images);

}  // namespace
}  // namespace kusari
