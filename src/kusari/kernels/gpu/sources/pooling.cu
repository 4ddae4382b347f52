// Pooling of channels-last arrays with three spatial axes. Each thread writes one element, so the
// adjoints gather from the windows that cover it.

struct Windows {
  int ksize[3], stride[3], pad[3], in_size[3], out_size[3], channels;
};

struct Place {
  int example, at[3], channel;

  HELPER Place(unsigned i, const int* size, unsigned channels) {
    channel = i % channels;
    i /= channels;
    for (int axis = 2; axis >= 0; --axis) {
      at[axis] = i % size[axis];
      i /= size[axis];
    }
    example = i;
  }

  // The element of this example and channel at (d, h, w) in an array of another size.
  HELPER int moved(int d, int h, int w, const int* size, int channels) const {
    return (((example * size[0] + d) * size[1] + h) * size[2] + w) * channels + channel;
  }
};

// Calls visit(element, tap) for what the window of output i reads, without the padding.
template <class Visit>
HELPER void over_taps(unsigned i, const Windows& s, Visit visit) {
  const Place place(i, s.out_size, s.channels);
  int origin[3], first[3], stop[3];
  for (int a = 0; a < 3; ++a) {
    origin[a] = place.at[a] * s.stride[a] - s.pad[a];
    first[a] = max(origin[a], 0);
    stop[a] = min(origin[a] + s.ksize[a], s.in_size[a]);
  }
  for (int d = first[0]; d < stop[0]; ++d)
    for (int h = first[1]; h < stop[1]; ++h)
      for (int w = first[2]; w < stop[2]; ++w)
        visit(place.moved(d, h, w, s.in_size, s.channels),
              ((d - origin[0]) * s.ksize[1] + h - origin[1]) * s.ksize[2] + w - origin[2]);
}

// Calls visit(output, tap) for the windows that read input i.
template <class Visit>
HELPER void over_readers(unsigned i, const Windows& s, Visit visit) {
  const Place place(i, s.in_size, s.channels);
  int at[3], first[3], stop[3];
  for (int a = 0; a < 3; ++a) {
    at[a] = place.at[a] + s.pad[a];
    first[a] = at[a] < s.ksize[a] ? 0 : (at[a] - s.ksize[a]) / s.stride[a] + 1;
    stop[a] = min(at[a] / s.stride[a] + 1, s.out_size[a]);
  }
  for (int d = first[0]; d < stop[0]; ++d)
    for (int h = first[1]; h < stop[1]; ++h)
      for (int w = first[2]; w < stop[2]; ++w)
        visit(place.moved(d, h, w, s.out_size, s.channels),
              ((at[0] - d * s.stride[0]) * s.ksize[1] + at[1] - h * s.stride[1]) * s.ksize[2] +
                  at[2] - w * s.stride[2]);
}

KERNEL max_pool(In x, Out y, int* indexes, Windows s, i64 n) {
  OVER_GRID(i, n) {
    float best = -INF;
    int chosen = 0;
    over_taps(i, s, [&](int element, int tap) {
      if (best == best && !(x[element] <= best)) best = x[element], chosen = tap;  // NaN wins
    });
    y[i] = best;
    indexes[i] = chosen;
  }
}

KERNEL add_to_taps(In gy, const int* indexes, Out gx, Windows s, i64 n) {
  OVER_GRID(i, n) {
    float total = 0;
    over_readers(i, s, [&](int output, int tap) {
      if (indexes[output] == tap) total += gy[output];
    });
    gx[i] = total;
  }
}

KERNEL sum_pool(In x, Out y, double factor, Windows s, i64 n) {
  OVER_GRID(i, n) {
    double total = 0;
    over_taps(i, s, [&](int element, int) { total += x[element]; });
    y[i] = total * factor;
  }
}

KERNEL sum_pool_transposed(In gy, Out gx, double factor, Windows s, i64 n) {
  OVER_GRID(i, n) {
    float total = 0;
    over_readers(i, s, [&](int output, int) { total += gy[output]; });
    gx[i] = total * (float)factor;
  }
}
