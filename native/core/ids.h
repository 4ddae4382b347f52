// Integer arguments that serve as positions in other arrays.
#pragma once

#include <cstring>
#include <vector>

#include "core/tensor.h"

namespace kusari {

// Returns a private copy in C order, so that another thread cannot change what was checked.
inline std::vector<int32_t> checked_copy(const Integers& given, Index least, Index most) {
  const Tensor bits = contiguous(given.as<float>());
  std::vector<int32_t> values(given.size());
  std::memcpy(values.data(), bits.data, values.size() * sizeof(int32_t));
  for (int32_t value : values) require(value >= least && value <= most);
  return values;
}

}  // namespace kusari
