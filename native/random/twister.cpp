#include "random/twister.h"

#include <cmath>
#include <cstring>

#include "core/simd.h"

namespace kusari {
namespace {

using WordVec = uint32_t __attribute__((vector_size(kLanes * 4)));

KUSARI_INLINE Vec load_words(const uint32_t* p) { return load(reinterpret_cast<const float*>(p)); }

template <class Word>
KUSARI_INLINE Word tempered(Word y) {
  y ^= y >> 11;
  y ^= (y << 7) & 0x9d2c5680u;
  y ^= (y << 15) & 0xefc60000u;
  return y ^ (y >> 18);
}

struct EvenLanes {
  static constexpr int at(int i) { return 2 * i; }
};

}  // namespace

void Twister::restore(const int32_t* state) {
  std::memcpy(words_, state, kWords * sizeof(uint32_t));
  position_ = std::clamp<Index>(state[kWords], 0, kWords);
  end_ = kWords;
}

void Twister::save(int32_t* state) const {
  const Index start = std::max<Index>(position_ - 1, 0) / kWords * kWords;
  std::memcpy(state, words_ + start, kWords * sizeof(uint32_t));
  state[kWords] = int32_t(position_ - start);
}

// Generates the words up to `position`, and may move everything down to make room.
void Twister::reach(Index position) {
  static_assert(kWords % kLanes == 0);
  for (; end_ < position; end_ += kWords) {
    if (end_ == 4 * kWords) {
      std::memcpy(words_, words_ + 3 * kWords, kWords * sizeof(uint32_t));
      position -= 3 * kWords, position_ -= 3 * kWords, end_ = kWords;
    }
    uint32_t* const last = words_ + end_ - kWords;
    for (Index i = 0; i < kWords; i += kLanes) {
      const WordVec own = WordVec(load_words(last + i)), next = WordVec(load_words(last + i + 1));
      const WordVec joined = (own & 0x80000000u) | (next & 0x7fffffffu);
      const WordVec odd = WordVec(IntVec(next << 31) >> 31);
      const WordVec word =
          WordVec(load_words(last + i + 397)) ^ (joined >> 1) ^ (odd & 0x9908b0dfu);
      store(reinterpret_cast<float*>(last + kWords + i), Vec(word));
    }
  }
}

void Twister::skip(Index draws) { reach(position_ += 2 * draws); }

void Twister::compare(Index draws, double ratio, uint32_t* bits) {
  if (ratio == 0) {
    skip(draws);
    std::fill_n(bits, draws / 32, ~0u);
    if (draws % 32) bits[draws / 32] = (1u << draws % 32) - 1;
    return;
  }
  // A draw has 53 bits: 27 from its first word, which nearly always decide, and 26 from its second.
  const auto least = uint64_t(std::ceil(std::ldexp(ratio, 53)));
  const auto least_first = int32_t(least >> 26);
  for (; draws > 0; draws -= 32, ++bits) {
    if (end_ < position_ + 64) reach(position_ + 64);
    const uint32_t* words = words_ + position_;
    uint32_t found = 0;
    IntVec tied{};
#pragma GCC unroll 8
    for (int i = 0; i < 32; i += kLanes) {
      const Vec firsts =
          shuffle<EvenLanes>(load_words(words + 2 * i), load_words(words + 2 * i + kLanes));
      const IntVec high = IntVec(tempered(WordVec(firsts)) >> 5);
      found |= lane_bits(high > least_first) << i;
      tied |= high == least_first;
    }
    for (int i = 0; lane_bits(tied) && i < 32; ++i) {
      const uint64_t high = tempered(words[2 * i]) >> 5, low = tempered(words[2 * i + 1]) >> 6;
      found |= uint32_t((high << 26 | low) >= least) << i;
    }
    *bits = draws < 32 ? found & ((1u << draws) - 1) : found;
    position_ += 2 * std::min<Index>(draws, 32);
  }
}

MarkedStream::MarkedStream(const Integers& marks, Index draws) : marks_(marks.data) {
  require(marks.rank() == 2 && marks.shape[1] == Twister::kStateSize && marks.contiguous());
  spacing_ = ceil_div(draws, marks.shape[0]);
}

void MarkedStream::compare(Index first, Index draws, double ratio, uint32_t* bits) {
  const Index mark = first / spacing_;
  if (next_ > first || next_ < mark * spacing_) {
    twister_.restore(marks_ + mark * Twister::kStateSize);
    next_ = mark * spacing_;
  }
  twister_.skip(first - next_);
  twister_.compare(draws, ratio, bits);
  next_ = first + draws;
}

}  // namespace kusari
