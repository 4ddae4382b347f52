// Checks of labels, as kernels/ids.py describes them, and look-ups by them.

KERNEL rows_of(const int* ids, int* rows, bool* wrong, i64 low, i64 count, i64 ignored, i64 n) {
  OVER_GRID(i, n) {
    const int id = ids[i], row = id % (int)count;
    rows[i] = id == ignored ? -1 : row < 0 ? row + count : row;
    wrong[i] = id != ignored && (id < low || id >= count);
  }
}

KERNEL spelled(const int* ids, const int* lengths, int* padded, bool* wrong, i64 low, i64 count,
               i64 blank, i64 width, i64 n) {
  OVER_GRID(i, n) {
    const bool used = i % width < lengths[i / width];
    padded[i] = used ? ids[i] : -1;
    wrong[i] = used && (ids[i] < low || ids[i] >= count || ids[i] == blank);
  }
}

KERNEL take_rows(In source, const int* ids, Out rows, i64 count, i64 width, i64 n) {
  OVER_GRID(i, n) {
    const i64 id = ids[i / width];
    rows[i] = id < 0 || id >= count ? 0.0f : source[id * width + i % width];
  }
}
