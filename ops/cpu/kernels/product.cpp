// A block of `b` is packed so that it stays in the second-level cache, and the rows of `a` pass
// over it as they lie. So a weight is read once, straight into the cache, and an activation is not
// copied.

#include <unistd.h>

#include <cstring>

#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/product.h>
#include <encore/ops/cpu/kernels/product_tile.h>
#include <encore/ops/cpu/kernels/transpose.h>

namespace encore::internal::cpu_kernels {
namespace {

/// Sums are rounded in blocks of this many lanes, so it must not depend on the machine.
constexpr int64_t depth_block = 768;
/// The rows of `a` that are copied at once, where it is half or transposed.
constexpr int64_t copied_rows = 8 * tile_rows, panel_rows = 8;

/// The size of equal blocks of at most `most`, which is a multiple of `unit`.
int64_t even_block(int64_t size, int64_t most, int64_t unit) {
  return round_up(ceil_div(size, ceil_div(size, most)), unit);
}

/// A transposed `a` is copied again for each block of columns. With narrow vectors the third-level
/// cache keeps up with the arithmetic, so there a wider block saves most of those copies.
int64_t columns_in_cache(int64_t depth, bool is_a_transposed) {
  constexpr int64_t floats_in_third_level = 384 << 10;
  static const int64_t floats = [] {
    int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<int64_t>(bytes, 512 << 10, 2 << 20) / 2 / int64_t{sizeof(float)};
  }();
  const int64_t room = is_a_transposed && Floats::width <= 8 ? floats_in_third_level : floats;
  return std::max<int64_t>(room / depth / tile_columns, 1) * tile_columns;
}

bool is_float(const Matrix& x) { return x.dtype == DType::f32; }

/// Copies the first rows and columns of an `x` that is not transposed, with `stride` between rows.
[[gnu::flatten]] Matrix widened(const Matrix& x, int64_t rows, int64_t columns, float* buffer,
                                int64_t stride) {
  const View view{const_cast<void*>(x.data), x.dtype};
  for (int64_t row = 0; row < rows; ++row) {
    if (is_float(x)) {
      transform(columns, buffer + row * stride, std::identity(),
                static_cast<const float*>(x.data) + row * x.row_stride);
    } else {
      load_line(view, row * x.row_stride, columns, 1, buffer + row * stride);
    }
  }
  return {buffer, stride};
}

/// The floats, or pairs, along a sum of that depth.
int64_t lanes_in(int64_t depth, bool in_pairs) { return in_pairs ? ceil_div(depth, 2) : depth; }

/// Into panels of [lanes, tile_columns], with zeros up to a whole vector after the last column.
void pack(const Matrix& b, bool in_pairs, int64_t depth, int64_t columns, float* panels) {
  const int64_t ragged = columns / Floats::width * Floats::width, lanes = lanes_in(depth, in_pairs);
  for (int64_t p = 0; ragged < columns && p < lanes; ++p)
    store(panels + ragged / tile_columns * tile_columns * lanes + p * tile_columns +
              ragged % tile_columns,
          0);
  const Scratch<float> buffer(is_float(b) ? 0 : tile_columns * lanes);
  for (int64_t first = 0; first < columns; first += tile_columns) {
    const int64_t count = std::min(tile_columns, columns - first);
    float* const panel = panels + first * lanes;
    const Matrix part = b.from(0, first);
    if (part.column_stride != 1) {
      const Matrix rows = in_pairs ? paired_columns(part.transposed(), count, depth, buffer.data())
                          : is_float(b)
                              ? part.transposed()
                              : widened(part.transposed(), count, depth, buffer.data(), depth);
      transpose(count, lanes, static_cast<const float*>(rows.data), rows.row_stride, panel,
                tile_columns);
    } else if (in_pairs) {
      for (int64_t p = 0; p < lanes; ++p)
        pair_rows(part, p, depth, count, panel + p * tile_columns);
    } else {
      widened(part, depth, count, panel, tile_columns);
    }
  }
}

/// A transposed `a`, into panels of [lanes, panel_rows], each for a tile's rows.
void pack_transposed(const Matrix& a, bool in_pairs, int64_t rows, int64_t depth, float* panels) {
  const View view{const_cast<void*>(a.data), a.dtype};
  std::array<float, copied_rows + panel_rows> wide{};
  const int64_t lanes = lanes_in(depth, in_pairs);
  for (int64_t p = 0; p < lanes; ++p) {
    const float* line = wide.data();
    if (in_pairs) {
      pair_rows(a.transposed(), p, depth, rows, wide.data());
    } else if (!is_float(a) || rows < copied_rows) {
      load_line(view, p * a.column_stride, rows, 1, wide.data());
    } else {
      line = static_cast<const float*>(a.data) + p * a.column_stride;
    }
    for (int64_t i = 0; i < copied_rows / tile_rows; ++i) {
      const bool is_last = (i + 1) * tile_rows == copied_rows;
      std::memcpy(panels + (i * lanes + p) * panel_rows, line + i * tile_rows,
                  sizeof(float) * (is_last ? tile_rows : panel_rows));
    }
  }
}

Prefetcher prefetcher(const Matrix& x, int64_t rows, int64_t columns) {
  if (x.column_stride != 1) return prefetcher(x.transposed(), columns, rows);
  const int64_t size = size_of(x.dtype);
  return {static_cast<const char*>(x.data), columns > 0 ? rows : 0, columns * size,
          x.row_stride * size};
}

class FloatProduct {
 public:
  explicit FloatProduct(const Product<float>& product)
      : p_(product),
        dot_(p_.a.dtype == DType::bf16 && p_.b.dtype == DType::bf16 ? dot_for_bf16() : Dot::floats),
        in_pairs_(dot_ != Dot::floats),
        lanes_(even_block(lanes_in(p_.k, in_pairs_), depth_block, 1)),
        depth_(in_pairs_ ? 2 * lanes_ : lanes_),
        columns_(even_block(p_.n, columns_in_cache(lanes_, p_.a.column_stride != 1), tile_columns)),
        // Rows that are close together are as good as packed, and so is a small transposed `a`.
        packs_b_(!is_float(p_.b) || p_.b.column_stride != 1 ||
                 p_.b.row_stride > 2 * tile_columns + 16 || p_.b.row_stride == 0 ||
                 p_.n % Floats::width != 0),
        copies_a_(in_pairs_ ? !lies_in_pairs(p_.a, p_.k)
                            : !is_float(p_.a) || (p_.a.column_stride != 1 &&
                                                  p_.a.column_stride * depth_ > 1 << 16)),
        panels_(packs_b_ ? lanes_ * columns_ : 0),
        rows_(copies_a_ ? lanes_ * copied_rows / tile_rows * panel_rows : 0) {}

  void run() {
    for (int64_t column = 0; column < p_.n; column += columns_) {
      for (int64_t at = 0; at < p_.k; at += depth_) {
        const bool goes_deeper = at + depth_ < p_.k;
        const int64_t next_at = goes_deeper ? at + depth_ : 0;
        const int64_t next_column = goes_deeper ? column : column + columns_;
        next_b_ = next_column < p_.n ? prefetcher(p_.b.from(next_at, next_column),
                                                  std::min(depth_, p_.k - next_at),
                                                  std::min(columns_, p_.n - next_column))
                                     : Prefetcher();
        run_block(at, std::min(depth_, p_.k - at), column, std::min(columns_, p_.n - column));
      }
    }
  }

 private:
  void run_block(int64_t at, int64_t depth, int64_t column, int64_t columns) {
    const int64_t lanes = lanes_in(depth, in_pairs_);
    if (packs_b_) pack(p_.b.from(at, column), in_pairs_, depth, columns, panels_.data());
    const float* b =
        packs_b_ ? panels_.data() : static_cast<const float*>(p_.b.from(at, column).data);
    const bool adds = p_.adds || at > 0;
    const int64_t group = copies_a_ ? copied_rows : tile_rows;
    ProductTile tile{.depth = lanes,
                     .b_stride = packs_b_ ? tile_columns : p_.b.row_stride,
                     .c_stride = p_.c_stride,
                     .alpha = p_.alpha,
                     .start_stride = adds ? p_.c_stride : 0};
    for (int64_t first = 0; first < p_.m; first += group) {
      const int64_t rows = std::min(group, p_.m - first);
      Matrix a = p_.a.from(first, at);
      const bool in_panels = copies_a_ && a.column_stride != 1;
      if (in_panels) {
        pack_transposed(a, in_pairs_, rows, depth, rows_.data());
        a = Matrix(rows_.data(), panel_rows).transposed();
      } else if (in_pairs_) {
        a = paired_columns(a, rows, depth, rows_.data());
      } else if (copies_a_) {
        a = widened(a, rows, depth, rows_.data(), depth);
      }
      const int64_t tiles_apart = in_panels ? panel_rows * lanes : tile_rows * a.row_stride;
      tile.a_row_stride = a.row_stride;
      tile.a_column_stride = a.column_stride;
      const int64_t next_rows =
          copies_a_ || a.column_stride == 1 ? std::min(group, p_.m - first - rows) : 0;
      Prefetcher next_a =
          next_rows > 0 ? prefetcher(p_.a.from(first + rows, at), next_rows, depth) : Prefetcher();
      next_a.is_eager = columns <= tile_columns;
      for (int64_t j = 0; j < columns; j += tile_columns) {
        tile.columns = std::min(tile_columns, columns - j);
        tile.b = b + (packs_b_ ? j * lanes : j);
        tile.a = static_cast<const float*>(a.data);
        for (int64_t i = 0; i < rows; i += tile_rows, tile.a += tiles_apart) {
          tile.rows = std::min(tile_rows, rows - i);
          tile.c = p_.c + (first + i) * p_.c_stride + column + j;
          tile.start = adds ? tile.c : p_.bias != nullptr ? p_.bias + column + j : nullptr;
          multiply_tile_by(dot_, tile, next_a.rows > 0 ? next_a : next_b_);
        }
      }
    }
  }

  const Product<float>& p_;
  Dot dot_;
  bool in_pairs_;
  /// Of a block.
  int64_t lanes_, depth_, columns_;
  bool packs_b_, copies_a_;
  Scratch<float> panels_, rows_;
  Prefetcher next_b_;
};

}  // namespace

template <class T>
void multiply(const Product<T>& p) {
  if (p.m == 0 || p.n == 0) return;
  if constexpr (std::is_same_v<T, float>) {
    if (p.k > 0) return FloatProduct(p).run();
  }
  // f64 is the reference for the other types, so it stays plain.
  const auto at = [](const Matrix& x, int64_t row, int64_t column) {
    return static_cast<const T*>(x.data)[row * x.row_stride + column * x.column_stride];
  };
  for (int64_t i = 0; i < p.m; ++i) {
    T* c = p.c + i * p.c_stride;
    for (int64_t j = 0; !p.adds && j < p.n; ++j) c[j] = p.bias != nullptr ? p.bias[j] : 0;
    for (int64_t inner = 0; inner < p.k; ++inner) {
      for (int64_t j = 0; j < p.n; ++j) c[j] += p.alpha * at(p.a, i, inner) * at(p.b, inner, j);
    }
  }
}

template <class T>
Accumulator<T>::Accumulator(const View& view, int64_t offset, int64_t rows, int64_t columns,
                            int64_t rows_apart, bool zeros)
    : view_(view),
      offset_(offset),
      rows_(rows),
      columns_(columns),
      rows_apart_(rows_apart),
      copy_(data_if<T>(view) != nullptr ? 0 : rows * columns),
      data_(line_or(view, offset, 1, copy_.data())),
      stride_(data_if<T>(view) != nullptr ? rows_apart : columns) {
  for (int64_t row = 0; zeros && row < rows; ++row)
    std::fill_n(data_ + row * stride_, columns, T(0));
}

template <class T>
void Accumulator<T>::store() const {
  for (int64_t row = 0; data_ == copy_.data() && row < rows_; ++row) {
    store_line(view_, offset_ + row * rows_apart_, columns_, 1, data_ + row * stride_);
  }
}

Tiling::Tiling(int64_t count, int64_t m, int64_t n, int64_t k, int64_t most_rows)
    : count_(count), m_(m), n_(n), k_(k) {
  constexpr double least_work = 1 << 18;  // multiply-adds worth another thread
  constexpr int64_t tiles_that_even_out = 8, most_columns = 3072;
  const int64_t threads = thread_count();
  int64_t down = ceil_div(m, most_rows);
  int64_t across = ceil_div(n, most_columns);
  // Tiles side by side share no packing, while those above each other repeat it. But a shallow
  // product spends much of its time storing, where threads that share rows get in each other's way.
  const auto is_wide = [&] {
    if (k <= 256 && m / (down + 1) >= 400) return false;
    return n / (across + 1) >= 256 || m * across <= n * down;
  };
  for (;; ++(is_wide() ? across : down)) {
    const int64_t tiles = count * down * across;
    const double work =
        static_cast<double>(m * n) * static_cast<double>(k) / static_cast<double>(down * across);
    if (tiles % threads == 0 || tiles >= tiles_that_even_out * threads || work < 2 * least_work)
      break;
  }
  rows_ = std::min(round_up(ceil_div(m, down), tile_rows), most_rows);
  columns_ = round_up(ceil_div(n, across), 16);
}

void Tiling::run(const std::function<void(const Tile&)>& body) const {
  const int64_t down = ceil_div(m_, rows_);
  const int64_t across = ceil_div(n_, columns_);
  constexpr int64_t multiply_adds_per_element = 16;  // against the cost of touching one
  const int64_t cost =
      std::min(m_, rows_) * std::min(n_, columns_) * ceil_div(k_, multiply_adds_per_element);
  for_ranges(count_ * down * across, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i / across % down * rows_;
      const int64_t column = i % across * columns_;
      body({i / (down * across), row, std::min(rows_, m_ - row), column,
            std::min(columns_, n_ - column)});
    }
  });
}

template class Accumulator<float>;
template class Accumulator<double>;
template void multiply(const Product<float>&);
template void multiply(const Product<double>&);

}  // namespace encore::internal::cpu_kernels
