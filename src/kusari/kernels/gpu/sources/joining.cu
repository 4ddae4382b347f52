// Stacks arrays of `size` elements, of which `inner` lie after the new axis.

struct Pieces {
  const float* starts[256];
};

// The grid's second axis counts the pieces of this launch, which follow `done` others.
KERNEL stack(Pieces pieces, Out y, i64 done, i64 count, i64 inner, i64 size) {
  In piece = pieces.starts[blockIdx.y];
  OVER_GRID(i, size) {
    const unsigned outer = (unsigned)i / (unsigned)inner;
    y[(outer * (count - 1) + done + blockIdx.y) * inner + i] = piece[i];
  }
}
