#pragma once

#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

// A row of classes, in the packs of the whole array: a vocabulary is seldom a multiple of 8.

namespace encore::internal::gpu {

/// The part of a pack that lies in the row. It may be empty.
struct Piece {
  int64_t first;
  int count;
  bool is_packed;

  ENCORE_INLINE Pack load(const Array& from, float rest = 0) const {
    return from.load_some(first, count, is_packed, rest);
  }
  ENCORE_INLINE void store(const Array& to, const Pack& pack) const {
    to.set_some(first, count, is_packed, pack);
  }
};

/// Rows of `n` elements, in arrays that may all hold packs.
struct Spans {
  int64_t rows, n;
  bool is_aligned;

  Spans(int64_t row_count, int64_t columns, std::initializer_list<Array> arrays)
      : rows(row_count), n(columns), is_aligned(are_packed(pack_size, arrays)) {}

  /// The most that a row has.
  ENCORE_PORTABLE int64_t pieces() const {
    return ceil_div(n % pack_size == 0 ? n : n + pack_size - 1, pack_size);
  }
  /// A block to a row, and if they go round, a thread to a piece.
  Grid grid() const { return {rows, threads_for(pieces(), max_threads)}; }

  ENCORE_INLINE Piece piece(int64_t row, int64_t index) const {
    const int64_t begin = row * n, pack = (begin / pack_size + index) * pack_size;
    const int64_t first = pack < begin ? begin : pack;
    const int64_t count = smaller(pack + pack_size, begin + n) - first;
    return {first, count > 0 ? static_cast<int>(count) : 0, is_aligned && count == pack_size};
  }

  /// Calls `body(piece, whether it is the first)` for each of the thread's pieces of a row.
  template <class Body>
  ENCORE_INLINE void for_pieces(int64_t row, const Body& body) const {
    ENCORE_NO_UNROLL
    for (int64_t i = thread_index(); i < pieces(); i += thread_count())
      body(piece(row, i), i == thread_index());
  }
};

}  // namespace encore::internal::gpu
