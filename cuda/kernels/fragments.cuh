#pragma once

#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

// Products on tensor cores, in squares of 16 by 16 that a warp holds in its registers. The whole
// warp calls each function. Matrices in shared memory are row-major, `Stride` elements to a row.

namespace encore::internal::gpu {

constexpr int square = 16;
/// Of a bf16 or an f16.
using HalfBits = uint16_t;

/// Offsets in shared memory stay in 32 bits, which spares registers.
template <class T>
ENCORE_INLINE T* after(T* pointer, int count) {
  return pointer + count;
}

/// A lane's floats of a square: element `e` is at `row_of(e)` and `column_of(e)`.
struct Square {
  static constexpr int count = 8;
  float values[count];

  ENCORE_INLINE float& operator[](int e) { return values[e]; }
  ENCORE_INLINE float operator[](int e) const { return values[e]; }
};

/// Which of the lane's two rows an element is in. Four neighbouring lanes share them.
ENCORE_INLINE constexpr int half_of(int e) { return e / 2 % 2; }
/// How far an element is from the lane's first. An address that is the first's plus a constant
/// takes no instruction.
ENCORE_INLINE constexpr int rows_to(int e) { return 8 * half_of(e); }
ENCORE_INLINE constexpr int columns_to(int e) { return e % 2 + e / 4 * 8; }
ENCORE_INLINE int row_of(int e) { return lane_index() / 4 + rows_to(e); }
ENCORE_INLINE int column_of(int e) { return lane_index() % 4 * 2 + columns_to(e); }
constexpr int row_lanes = 4;

/// A square of halves, in the layout for the left or the right of a product.
struct Left {
  Matrices matrices;
};
struct Right {
  Matrices matrices;
};

/// Calls `body.operator()<i>()` for each `i` below `Count`, for what must be a constant.
template <int Count, class Body>
ENCORE_INLINE void for_constants(const Body& body) {
  if constexpr (Count > 0) {
    for_constants<Count - 1>(body);
    body.template operator()<Count - 1>();
  }
}

/// `masks` has a word for each pair of elements, which keeps their bits or clears them.
template <DType Half>
ENCORE_INLINE Left rounded(const Square& x, uint4 masks = {~0U, ~0U, ~0U, ~0U}) {
  return {{{narrow(Half, x[0], x[1]) & masks.x, narrow(Half, x[2], x[3]) & masks.y,
            narrow(Half, x[4], x[5]) & masks.z, narrow(Half, x[6], x[7]) & masks.w}}};
}

// Each load takes the square that starts `Offset` elements after `corner`.

template <int Stride, int Offset = 0>
ENCORE_INLINE Left load_left(const HalfBits* corner) {
  return {
      load_matrices<false, Offset>(corner + (lane_index() % 16 * Stride + lane_index() / 16 * 8))};
}

/// Another order for the terms of a product's sums. In it, neighbouring lanes of the left factor
/// have neighbouring columns, not every second one.
ENCORE_INLINE constexpr int dealt(int column) {
  return column / 8 * 8 + column % 8 / 2 + column % 2 * 4;
}

template <int Stride, bool Dealt, int Offset = 0>
ENCORE_INLINE Right load_right(const HalfBits* corner) {
  const int row = Dealt ? dealt(lane_index() % 16) : lane_index() % 16;
  return {load_matrices<true, Offset>(corner + (row * Stride + lane_index() / 16 * 8))};
}

template <int Stride, int Offset = 0>
ENCORE_INLINE Right load_right_transposed(const HalfBits* corner) {
  const int row = lane_index() % 8 + lane_index() / 16 * 8, column = lane_index() / 8 % 2 * 8;
  return {load_matrices<false, Offset>(corner + (row * Stride + column))};
}

template <DType Half>
ENCORE_INLINE void add_product(Square& sums, const Left& a, const Right& b) {
  multiply_add<Half>(sums.values, a.matrices, b.matrices);
}

/// `dots += left · rightᵀ`, for 16 rows of `left`, 16 of `right` a square, and `Width` columns.
template <DType Half, int Width, int Stride, int Count>
ENCORE_INLINE void add_dots(Square (&dots)[Count], const HalfBits* left, const HalfBits* right) {
  for_constants<Width / square>([&]<int K>() {
    const Left a = load_left<Stride, K * square>(left);
    for_constants<Count>([&]<int N>() {
      add_product<Half>(dots[N], a,
                        load_right_transposed<Stride, (N * Stride + K) * square>(right));
    });
  });
}

/// `sums += weights · rows`, for 16 rows. The weights' columns may be `dealt`.
template <DType Half, int Stride, bool Dealt = false, int Count>
ENCORE_INLINE void add_rows(Square (&sums)[Count], const Left& weights, const HalfBits* rows) {
  for_constants<Count>([&]<int N>() {
    add_product<Half>(sums[N], weights, load_right<Stride, Dealt, N * square>(rows));
  });
}

}  // namespace encore::internal::gpu
