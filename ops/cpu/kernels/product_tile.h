#pragma once

#include <array>
#include <cstdint>

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/pairs.h>

// The innermost loop of a product: a tile of the result that fills the registers.

namespace encore::internal::cpu_kernels {

constexpr int64_t tile_rows = 6, tile_vectors = Floats::width == 16 ? 4 : 2;
constexpr int64_t tile_columns = tile_vectors * Floats::width;

constexpr int64_t steps_per_prefetch = 16;

/// Walks over the rows of a block that will be needed next, asking for a few cache lines at a time.
/// Spread through the arithmetic like this, the wait for memory costs nothing.
struct Prefetcher {
  void step() {
    ask();
    if (is_eager) ask();
  }

  void ask() {
    constexpr int64_t line = 64, lines = 3;
    if (rows <= 0) return;
    for (int64_t i = 0; i < lines; ++i) __builtin_prefetch(row + at + i * line, 0, 2);
    if ((at += lines * line) < row_bytes) return;
    at = 0;
    if (--rows > 0) row += stride;
  }

  const char* row = nullptr;
  int64_t rows = 0, row_bytes = 0, stride = 0, at = 0;
  /// For a block that gets little arithmetic before it is needed.
  bool is_eager = false;
};

/// `c = alpha * a · b + start`. Rows of `b` are whole vectors long.
struct ProductTile {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row_stride, a_column_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  float alpha;
  /// `c` itself, a bias with a stride of zero, or null.
  const float* start;
  int64_t start_stride;
};

template <Dot How, int64_t Rows, int64_t Vectors>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const ProductTile& tile, Prefetcher& ahead) {
  using Packet = Floats::Packet;
  // A row that the tile lacks repeats its last, and is not stored.
  std::array<const float*, Rows> a;
  Packet sums[Rows][Vectors];
#pragma GCC unroll 6
  for (int64_t i = 0; i < Rows; ++i) {
    const int64_t row = std::min(i, tile.rows - 1);
    a[i] = tile.a + row * tile.a_row_stride;
#pragma GCC unroll 4
    for (int64_t j = 0; j < Vectors; ++j) {
      sums[i][j] = Floats(0).packet;
      if (j * Floats::width % 16 == 0)
        __builtin_prefetch(tile.c + row * tile.c_stride + j * Floats::width, 1);
    }
  }
  const int64_t a_step = tile.a_column_stride, b_step = tile.b_stride;
  const float* const b = tile.b;
  int64_t a_at = 0, b_at = 0;
  for (int64_t left = tile.depth; left > 0; left -= steps_per_prefetch) {
    ahead.step();
    const int64_t end = b_at + std::min(left, steps_per_prefetch) * b_step;
#pragma GCC unroll 1  // or it would run out of registers
    do {
      Packet line[Vectors];
#pragma GCC unroll 4
      for (int64_t j = 0; j < Vectors; ++j) line[j] = load(b + b_at + j * Floats::width).packet;
#pragma GCC unroll 6
      for (int64_t i = 0; i < Rows; ++i) {
        const Packet value = packets::pset1<Packet>(a[i][a_at]);
#pragma GCC unroll 4
        for (int64_t j = 0; j < Vectors; ++j)
          sums[i][j] = add_products<How>(value, line[j], sums[i][j]);
      }
      a_at += a_step;
      b_at += b_step;
    } while (b_at != end);
  }

  const ProductTile own = tile;  // the stores below might otherwise change it
  const auto finish = [&](int64_t rows, int64_t last) {
    static constexpr std::array<float, tile_columns> zeros{};
    const float* const start = own.start != nullptr ? own.start : zeros.data();
    const int64_t start_stride = own.start != nullptr ? own.start_stride : 0;
#pragma GCC unroll 6
    for (int64_t i = 0; i < Rows; ++i) {
      if (i == rows) break;
#pragma GCC unroll 4
      for (int64_t j = 0; j < Vectors; ++j) {
        const int64_t lanes = j < Vectors - 1 ? Floats::width : last;
        const Floats before = load(start + i * start_stride + j * Floats::width, 0, lanes);
        store(own.c + i * own.c_stride + j * Floats::width,
              packets::pmadd(sums[i][j], Floats(own.alpha).packet, before.packet), 0, lanes);
      }
    }
  };
  // With constant bounds, a whole tile is stored without a branch.
  const int64_t last = own.columns - (Vectors - 1) * Floats::width;
  own.rows == Rows&& last == Floats::width ? finish(Rows, Floats::width) : finish(own.rows, last);
}

template <Dot How, int64_t Vectors = tile_vectors>
void multiply_any_tile(const ProductTile& tile, Prefetcher& ahead) {
  if constexpr (Vectors > 1) {
    if (tile.columns <= (Vectors - 1) * Floats::width)
      return multiply_any_tile<How, Vectors - 1>(tile, ahead);
  }
  if constexpr (How != Dot::portable_pairs) {
    if (tile.rows <= 3) return multiply_tile<How, 3, Vectors>(tile, ahead);
  }
  multiply_tile<How, tile_rows, Vectors>(tile, ahead);
}

inline void multiply_tile_by(Dot how, const ProductTile& tile, Prefetcher& ahead) {
  if (how == Dot::floats) return multiply_any_tile<Dot::floats>(tile, ahead);
#ifdef __AVX512F__
  if (how == Dot::pairs) return multiply_any_tile<Dot::pairs>(tile, ahead);
#endif
  multiply_any_tile<Dot::portable_pairs>(tile, ahead);
}

}  // namespace encore::internal::cpu_kernels
