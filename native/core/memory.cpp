#include "core/memory.h"

#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <vector>

#include "core/platform.h"

namespace kusari {

// Stands on the cache line before the data.
struct alignas(64) Buffer::Block {
  std::atomic<int> references;
  void* allocation;
  size_t mapped_bytes;  // 0 if it came from malloc
  size_t size_class;
  int64_t last_call, last_second;  // until when the cache keeps it
};

namespace {

using Block = Buffer::Block;

#if defined(KUSARI_SANITIZE)
constexpr bool kReuse = false;  // exact, fresh allocations let the sanitizer see overruns
#else
constexpr bool kReuse = true;
#endif
constexpr size_t kSmallestCached = 32 << 10, kHugePage = 2 << 20, kPage = 4096;

Block* place_block(void* allocation, uintptr_t address, size_t mapped_bytes, size_t size_class) {
  return new (reinterpret_cast<void*>(address))
      Block{{1}, allocation, mapped_bytes, size_class, 0, 0};
}

Block* small_block(size_t bytes) {
#if defined(KUSARI_SANITIZE)
  void* allocation = nullptr;
  if (posix_memalign(&allocation, sizeof(Block), bytes + sizeof(Block))) allocation = nullptr;
#else
  // glibc's aligned allocation is several times slower than malloc.
  void* allocation = std::malloc(bytes + 2 * sizeof(Block));
#endif
  if (!allocation) throw OutOfMemory(bytes);
  return place_block(allocation, round_up(uintptr_t(allocation), sizeof(Block)), 0, 0);
}

// Free blocks, oldest first. Together with the live ones they take at most a quarter more than
// the live ones ever did, and a block that goes unused for long is given back.
class Cache {
 public:
  std::mutex mutex;

  Block* take(size_t bytes) {
    const size_t step = (size_t(1) << (63 - __builtin_clzll(bytes))) / 8;
    const size_t size = round_up(bytes, step);
    const std::lock_guard<std::mutex> lock(mutex);
    Block* block = reuse(size);
    if (!block) {
      const size_t peak = std::max(peak_, live_ + size);
      while (!free_.empty() && live_ + size + cached_ > peak + peak / 4 + kSlack) release_oldest();
      block = map(size);
      if (!block) throw OutOfMemory(bytes);
    }
    live_ += block->size_class;
    peak_ = std::max(peak_, live_);
    return block;
  }

  void give_back(Block* block) noexcept {
    const std::lock_guard<std::mutex> lock(mutex);
    live_ -= block->size_class;
    block->last_call = calls_ + kCallsOfRest;
    block->last_second = std::time(nullptr) + kSecondsOfRest;
    try {
      free_.push_back(block);
    } catch (const std::bad_alloc&) {
      platform::unmap_pages(block->allocation, block->mapped_bytes);
      return;
    }
    cached_ += block->size_class;
  }

  // Small calls come here too, so most return without the lock.
  void age() {
    const int64_t call = ++calls_, second = std::time(nullptr);
    if (second_.load(std::memory_order_relaxed) == second && call % 1024) return;
    second_ = second;
    const std::lock_guard<std::mutex> lock(mutex);
    while (!free_.empty() && (call > free_[0]->last_call || second > free_[0]->last_second)) {
      release_oldest();
    }
  }

 private:
  static constexpr size_t kSlack = 32 << 20;
  // Longer than a training step, or so long that mapping the memory again costs little beside it.
  static constexpr int64_t kCallsOfRest = 100000, kSecondsOfRest = 30;

  // The most recently freed block that fits well, since caches are likeliest to hold it.
  Block* reuse(size_t size) {
    for (auto at = free_.rbegin(); at != free_.rend(); ++at) {
      Block* block = *at;
      if (block->size_class < size || block->size_class > size + size / 4) continue;
      free_.erase(std::next(at).base());
      cached_ -= block->size_class;
      block->references.store(1, std::memory_order_relaxed);
      return block;
    }
    return nullptr;
  }

  Block* map(size_t size) {
    const size_t alignment = size >= kHugePage ? kHugePage : kPage;
    const size_t mapped = size + alignment + kPage;
    void* allocation;
    while (!(allocation = platform::map_pages(mapped))) {
      if (free_.empty()) return nullptr;
      release_oldest();
    }
    const uintptr_t start = round_up(uintptr_t(allocation), alignment);
    if (size >= kHugePage) platform::prefer_huge_pages(reinterpret_cast<void*>(start), size);
    // Arrays at equal offsets in their pages would compete for the same cache sets.
    const size_t stagger = mappings_++ * 7 % 63 * sizeof(Block);
    return place_block(allocation, start + stagger, mapped, size);
  }

  void release_oldest() {
    Block* block = free_.front();
    free_.erase(free_.begin());
    cached_ -= block->size_class;
    platform::unmap_pages(block->allocation, block->mapped_bytes);
  }

  std::vector<Block*> free_;
  size_t live_ = 0, cached_ = 0, peak_ = 0, mappings_ = 0;
  std::atomic<int64_t> calls_{0}, second_{0};
};

Cache* const cache = [] {
  const auto unlock = [] { cache->mutex.unlock(); };
  platform::at_fork([] { cache->mutex.lock(); }, unlock, unlock);
  return new Cache;
}();

// Each level of nested Scratch objects has a buffer of its own.
struct ScratchStack {
  static constexpr int kLevels = 8;
  Buffer buffers[kLevels];
  Index sizes[kLevels] = {};
  int depth = 0;
};

const platform::PerThread stacks([](void* stack) { delete static_cast<ScratchStack*>(stack); });

ScratchStack& scratch_stack() {
  auto* stack = static_cast<ScratchStack*>(stacks.get());
  if (stack) return *stack;
  stack = new (std::nothrow) ScratchStack;
  if (stack && stacks.set(stack)) return *stack;
  delete stack;
  throw OutOfMemory(sizeof(ScratchStack));
}

}  // namespace

Index checked_product(Index a, Index b) {
  Index product;
  if (__builtin_mul_overflow(a, b, &product) || product < 0 || product > kMostFloats) {
    throw OutOfMemory(double(a) * b * sizeof(float));
  }
  return product;
}

void age_cached_buffers() { cache->age(); }

Buffer::Buffer(Index floats) {
  const size_t bytes = checked_product(floats, 1) * sizeof(float);
  block_ = kReuse && bytes >= kSmallestCached ? cache->take(bytes) : small_block(bytes);
}

Buffer::Buffer(const Buffer& other) : block_(other.block_) {
  if (block_) block_->references.fetch_add(1, std::memory_order_relaxed);
}

float* Buffer::data() const { return reinterpret_cast<float*>(block_ + 1); }

void Buffer::drop(Block* block) {
  if (block->references.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
  block->mapped_bytes ? cache->give_back(block) : std::free(block->allocation);
}

Scratch::Scratch(Index floats) {
  constexpr Index kLargestKept = 1 << 20;
  ScratchStack& stack = scratch_stack();
  const int level = stack.depth;
  if (!kReuse || level >= ScratchStack::kLevels || floats > kLargestKept) {
    oversized_ = Buffer(floats);
    data_ = oversized_.data();
    return;
  }
  if (!stack.buffers[level] || stack.sizes[level] < floats) {
    stack.buffers[level] = Buffer(floats);
    stack.sizes[level] = floats;
  }
  data_ = stack.buffers[level].data();
  ++stack.depth;
}

Scratch::~Scratch() {
  if (!oversized_) --scratch_stack().depth;
}

}  // namespace kusari
