// NumPy's legacy random stream: MT19937, with two words to each draw from [0, 1).
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace kusari {

class Twister {
 public:
  static constexpr Index kWords = 624;
  static constexpr Index kStateSize = kWords + 1;  // the words, and how many of them are used

  void restore(const int32_t* state);
  void save(int32_t* state) const;

  void skip(Index draws);
  // Sets bit i % 32 of bits[i / 32] if draw i is at least `ratio`, and clears it otherwise.
  void compare(Index draws, double ratio, uint32_t* bits);

 private:
  void reach(Index position);

  // Successive generations, so that neither a draw nor the recurrence has to wrap around.
  alignas(64) uint32_t words_[4 * kWords];
  Index position_ = 0, end_ = 0;
};

// A stretch of the stream that any thread can enter anywhere, through states at even distances.
class MarkedStream {
 public:
  // `marks` is what the kernel `mark_stream` returned for this many draws.
  MarkedStream(const Integers& marks, Index draws);

  // Like Twister::compare, for the draws from `first` on.
  void compare(Index first, Index draws, double ratio, uint32_t* bits);

 private:
  const int32_t* marks_;
  Index spacing_, next_ = -1;
  Twister twister_;
};

}  // namespace kusari
