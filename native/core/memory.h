// Memory for results and for intermediates, reused so that a steady step takes no page faults.
#pragma once

#include <atomic>
#include <new>

#include "core/basics.h"

namespace kusari {

constexpr Index kMostFloats = Index(1) << 44;

struct OutOfMemory : std::bad_alloc {
  explicit OutOfMemory(double bytes) : bytes(bytes) {}
  double bytes;  // that were asked for
};

// Shared ownership of uninitialized memory, aligned to a cache line.
class Buffer {
 public:
  struct Block;

  Buffer() = default;
  explicit Buffer(Index floats);
  Buffer(const Buffer& other);
  Buffer(Buffer&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Buffer() {
    if (block_) drop(block_);
  }

  float* data() const;
  explicit operator bool() const { return block_; }

  // Hands this reference to someone else, who must `drop` it.
  Block* detach() { return std::exchange(block_, nullptr); }
  static void drop(Block* block);

 private:
  Block* block_ = nullptr;
};

// A task's working memory. It is the same each time on one thread, so it stays in that core's
// cache; use it for cache-sized blocks, and a Buffer for anything that grows with the input.
class Scratch {
 public:
  explicit Scratch(Index floats);
  Scratch(const Scratch&) = delete;
  ~Scratch();
  float* data() const { return data_; }

 private:
  float* data_;
  Buffer oversized_;
};

// Multiplies sizes, and throws OutOfMemory if no memory could hold that many floats.
Index checked_product(Index a, Index b);

// Counts a call of a kernel, and gives long-unused buffers back to the system.
void age_cached_buffers();

}  // namespace kusari
