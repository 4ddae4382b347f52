#include "core/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

namespace kusari {

// Stands on the cache line before the data.
struct alignas(64) Buffer::Block {
  std::atomic<int> references;
  void* allocation;
  size_t mapped_bytes;  // 0 if it came from malloc
  size_t size_class;
  uint64_t freed_at;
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
  return new (reinterpret_cast<void*>(address)) Block{{1}, allocation, mapped_bytes, size_class, 0};
}

Block* small_block(size_t bytes) {
  void* allocation = nullptr;
  if (kReuse) {  // glibc's aligned allocation is several times slower than malloc
    allocation = std::malloc(bytes + 2 * sizeof(Block));
  } else if (posix_memalign(&allocation, sizeof(Block), bytes + sizeof(Block))) {
    allocation = nullptr;
  }
  if (!allocation) throw std::bad_alloc();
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
    ++clock_;
    Block* block = reuse(size);
    if (!block) {
      const size_t peak = std::max(peak_, live_ + size);
      while (!free_.empty() && live_ + size + cached_ > peak + peak / 4 + kSlack) release_oldest();
      block = map(size);
    }
    live_ += block->size_class;
    peak_ = std::max(peak_, live_);
    return block;
  }

  void give_back(Block* block) noexcept {
    const std::lock_guard<std::mutex> lock(mutex);
    live_ -= block->size_class;
    block->freed_at = clock_;
    try {
      free_.push_back(block);
    } catch (const std::bad_alloc&) {
      munmap(block->allocation, block->mapped_bytes);
      return;
    }
    cached_ += block->size_class;
    while (clock_ - free_.front()->freed_at > kLongestRest) release_oldest();
  }

 private:
  static constexpr size_t kSlack = 32 << 20;
  static constexpr uint64_t kLongestRest = 50000;  // in allocations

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
    while ((allocation = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                              -1, 0)) == MAP_FAILED) {
      if (free_.empty()) throw std::bad_alloc();
      release_oldest();
    }
    const uintptr_t start = round_up(uintptr_t(allocation), alignment);
#if defined(MADV_HUGEPAGE)
    if (size >= kHugePage) madvise(reinterpret_cast<void*>(start), size, MADV_HUGEPAGE);
#endif
    // Arrays at equal offsets in their pages would compete for the same cache sets.
    const size_t stagger = mappings_++ * 7 % 63 * sizeof(Block);
    return place_block(allocation, start + stagger, mapped, size);
  }

  void release_oldest() {
    Block* block = free_.front();
    free_.erase(free_.begin());
    cached_ -= block->size_class;
    munmap(block->allocation, block->mapped_bytes);
  }

  std::vector<Block*> free_;
  size_t live_ = 0, cached_ = 0, peak_ = 0, mappings_ = 0;
  uint64_t clock_ = 0;
};

Cache* const cache = [] {
  const auto unlock = [] { cache->mutex.unlock(); };
  pthread_atfork([] { cache->mutex.lock(); }, unlock, unlock);
  return new Cache;
}();

// Each level of nested Scratch objects has a buffer of its own.
struct ScratchStack {
  static constexpr int kLevels = 8;
  Buffer buffers[kLevels];
  Index sizes[kLevels] = {};
  int depth = 0;
};
thread_local ScratchStack scratch_stack;

}  // namespace

Index checked_product(Index a, Index b) {
  Index product;
  if (__builtin_mul_overflow(a, b, &product) || product < 0 || product > Index(1) << 46) {
    throw std::bad_alloc();
  }
  return product;
}

Buffer::Buffer(Index floats) {
  const size_t bytes = checked_product(floats, sizeof(float));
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
  ScratchStack& stack = scratch_stack;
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
  if (!oversized_) --scratch_stack.depth;
}

}  // namespace kusari
