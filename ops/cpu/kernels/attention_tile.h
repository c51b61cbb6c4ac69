#pragma once

#include <cstdint>

#include <encore/ops/cpu/kernels/product.h>

namespace encore::internal::cpu_kernels {

constexpr int64_t query_tile = 192, key_tile = 256;
/// Not a power of two, with which a column would fall into a few sets of the cache.
constexpr int64_t score_stride = key_tile + 16;

/// Some queries against some keys.
struct Tile {
  int64_t query, queries, key, keys;
};

/// The side of a tile that meets a table of relative positions.
enum class Side { queries, keys };

/// One head's term of a position table in one tile. It multiplies a strip of the side's lines by
/// only the rows that the strip reads, each once, and then spreads those products along the
/// diagonals.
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

  /// Some lines of the factor, and the slots that they read. Its products are a band of
  /// [slots, strip_lines].
  struct Strip {
    int64_t line, lines, slot, slots;
  };
  template <class Body>
  void for_each_strip(const Body& body) const;
  /// Of a line and a line of the other side.
  int64_t slot_of(int64_t line, int64_t other) const { return slot_at_[other - line + lines_ - 1]; }
  // `terms` has a row for each line of the strip, and a column for each of the other side.
  void spread(const Strip& strip, const T* band, T* terms) const;
  void collect(const Strip& strip, const T* dterms, T* dband) const;

  const View& dtable_;
  Side side_;
  Matrix factor_;
  int64_t lines_, others_, size_, slots_ = 0;
  T scale_;
  /// The distinct rows that the tile reads, a slot each.
  Scratch<T> rows_;
  int32_t slot_at_[most_rows];
  /// Where each slot's row starts in the table.
  int64_t offsets_[most_rows];
};

}  // namespace encore::internal::cpu_kernels
