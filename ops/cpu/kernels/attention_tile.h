#pragma once

#include <cstdint>

#include <encore/ops/cpu/kernels/product.h>

namespace encore::internal::cpu_kernels {

constexpr int64_t query_tile = 128, key_tile = 256;

/// Some queries against some keys. Its scores are stored `key_tile` apart.
struct Tile {
  int64_t query, queries, key, keys;
};

/// The side of a tile that meets a table of relative positions.
enum class Side { queries, keys };

/// One head's term of a position table in one tile. It multiplies a strip of the side by only the
/// rows that the strip reads, each once, and then spreads those products along the diagonals.
template <class T>
class PositionTerm {
 public:
  /// `factor` is the tile's queries or keys.
  PositionTerm(const AttentionArgs& args, int64_t head, const Tile& tile, Side side,
               const Matrix& factor);

  void add_scores(T* scores) const;
  /// Adds to `dfactor` unless it is null, and to the table's gradient if that is present.
  void differentiate(const T* dscores, T* dfactor, int64_t dfactor_stride) const;

 private:
  static constexpr int64_t strip_lines = 32, most_rows = query_tile + key_tile;

  struct Strip {
    /// Its part of the tile, counted from the tile's corner.
    Tile part;
    /// Its lines of the factor, and the slots that they read.
    int64_t line, lines, slot, slots;
  };
  template <class Body>
  void for_each_strip(const Body& body) const;
  /// The slots that query `i` reads, from key `j` on.
  const int32_t* slots_from(int64_t i, int64_t j) const {
    return slot_at_ + (j - i + tile_.queries - 1);
  }
  void spread(const Strip& strip, const T* band, T* scores) const;
  void collect(const Strip& strip, const T* dscores, T* dband) const;

  const View& dtable_;
  Tile tile_;
  Side side_;
  Matrix factor_;
  int64_t size_, slots_ = 0;
  T scale_;
  /// The distinct rows that the tile reads, a slot each, in order of distance.
  Scratch<T> rows_;
  int32_t slot_at_[most_rows];
  /// Where each slot's row starts in the table.
  int64_t offsets_[most_rows];
};

}  // namespace encore::internal::cpu_kernels
