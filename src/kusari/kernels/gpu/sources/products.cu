// What cuBLAS needs beside a product.

#define AXES 4

struct Stacks {
  i64 lengths[AXES];
  struct {
    i64 start, strides[AXES];
  } of[3];
};

// `table` is (3, n): where each matrix of the two factors and of the result begins.
KERNEL list_matrices(Stacks stacks, i64* table, i64 n) {
  OVER_GRID(i, n) {
    for (int k = 0; k < 3; ++k) {
      i64 address = stacks.of[k].start, rest = i;
      for (int axis = AXES - 1; axis >= 0; rest /= stacks.lengths[axis--])
        address += rest % stacks.lengths[axis] * stacks.of[k].strides[axis];
      table[k * n + i] = address;
    }
  }
}

KERNEL repeat_row(In row, Out y, i64 width, i64 n) {
  OVER_GRID(i, n) y[i] = row[i % width];
}
