#pragma once

#include <encore/cuda/kernels/attention_mma_memory.cuh>

// The scores of one tile on tensor cores, and their gradients.
//
// A warp has a strip: 16 positions of the block's own side as rows, and the other side's 64 as
// columns. So a block that owns keys works on the transposed tile.
//
// A strip of queries or keys meets 80 rows of the window. Its product with those is the position
// term, sheared: each row is one column further along than the row before. `Buffers::terms` undoes
// the shear, and in the backward pass it applies the same shear to the scores' gradients. Only the
// other side's term meets bank conflicts there: no stride serves the own side's and that one too.

namespace encore::internal::gpu::mma {

constexpr int band_squares = tile / square + 1;

template <Role R, DType Half, int Head>
struct Tile {
  static constexpr bool by_key = R == Role::keys;
  static constexpr int stride = row_stride<Head>;
  /// How many squares of a strip are in registers at once: what the role's sums leave room for.
  static constexpr int squares = R == Role::forward || (Head == 64 && R != Role::windows) ? 4 : 2;
  using Piece = Square[squares];

  const Job& job;
  const Buffers& in;
  const Spot at;

  static ENCORE_INLINE const HalfBits* rows(int offset, int first) {
    return after(buffer<HalfBits>(offset), first * stride);
  }
  static ENCORE_INLINE int own(int e) { return warp_index() * square + row_of(e); }
  static ENCORE_INLINE int query_of(int first, int e) {
    return by_key ? first + column_of(e) : own(e);
  }
  static ENCORE_INLINE int key_of(int first, int e) {
    return by_key ? own(e) : first + column_of(e);
  }

  /// Whether the warp's strip of keys, or of queries, lies beyond their end.
  template <bool OfKeys = by_key>
  ENCORE_INLINE bool is_idle() const {
    const int left = OfKeys ? at.length - at.key : static_cast<int>(job.p.queries) - at.query;
    return warp_index() * square >= left;
  }

  /// Where the band of a strip of keys, or of queries, starts in the window.
  template <bool OfKeys>
  static ENCORE_INLINE int band_start(int strip) {
    return (OfKeys ? strip : warps - 1 - strip) * square;
  }

  /// The term of a position of the own side with one of the other.
  ENCORE_INLINE float* term_at(int own_side, int other_side) const {
    return buffer<float>(in.terms) + (other_side * terms_stride + own_side);
  }

  struct Term {
    bool exists;
    float* place;
  };
  /// The element of the tile where a row of a strip meets a column of its band.
  template <bool OfKeys>
  ENCORE_INLINE Term term(int strip, int row, int column) const {
    const int position = strip * square + row;
    const int other = OfKeys ? row + tile - column : column + row - square;
    return {other >= 0 && other < tile,
            OfKeys == by_key ? term_at(position, other) : term_at(other, position)};
  }

  template <bool OfKeys>
  ENCORE_INLINE void put_position_term(bool adds) const {
    if (is_idle<OfKeys>()) return;
    const int strip = warp_index();
    const HalfBits* left = rows(OfKeys ? in.k : in.q_for_positions, strip * square);
    const HalfBits* band = rows(OfKeys ? in.position_q : in.position_k, band_start<OfKeys>(strip));
    Left factors[Head / square];
    ENCORE_UNROLL
    for (int k = 0; k < Head / square; ++k) factors[k] = load_left<stride>(after(left, k * square));
    ENCORE_NO_UNROLL
    for (int first = 0; first < band_squares * square; first += square) {
      Square dots{};
      ENCORE_UNROLL
      for (int k = 0; k < Head / square; ++k) {
        add_product<Half>(dots, factors[k],
                          load_right_transposed<stride>(band + (first * stride + k * square)));
      }
      ENCORE_UNROLL
      for (int e = 0; e < Square::count; ++e) {
        const Term to = term<OfKeys>(strip, row_of(e), first + column_of(e));
        const float before = shared_or_zero(to.exists && adds, to.place);
        set_shared_if(to.exists, to.place, before + job.p.scale * dots[e]);
      }
    }
  }

  ENCORE_INLINE void put_bias() const {
    const Attention& p = job.p;
    // How many neighbouring keys a warp takes, for whole sectors and no bank conflict.
    constexpr int run = by_key ? warp_size : 8;
    ENCORE_NO_UNROLL
    for (int cell = thread_index(); cell < tile * tile; cell += threads) {
      const int i = cell / run % tile, j = cell / (run * tile) * run + cell % run;
      const bool exists = at.query + i < p.queries && at.key + j < at.length;
      const int64_t from = p.bias.offset(at.row, at.head, at.query + i, at.key + j);
      shared(by_key ? term_at(j, i) : term_at(i, j)) = exists ? p.bias.array.at<float>(from) : 0;
    }
  }

  /// Sums the bias and the tables' terms, but for some beyond the ends. The whole block calls it.
  ENCORE_INLINE void find_terms() const {
    const Attention& p = job.p;
    bool adds = false;
    if (p.bias.array) {
      put_bias();
      __syncthreads();
      adds = true;
    }
    if (by_key ? p.position_k : p.position_q) {
      put_position_term<!by_key>(adds);
      __syncthreads();
      adds = true;
    }
    if (by_key ? p.position_q : p.position_k) {
      put_position_term<by_key>(adds);
      __syncwarp();
    }
  }

  /// The term of an element of the square that starts at column `first`.
  ENCORE_INLINE float& own_term(int first, int e) const {
    return shared(term_at(own(e), first + column_of(e)));
  }

  /// Calls `body(n, e, the first column of square n)` for the lane's elements of a piece.
  template <class Body>
  static ENCORE_INLINE void for_elements(int first, const Body& body) {
    ENCORE_UNROLL
    for (int n = 0; n < squares; ++n) {
      ENCORE_UNROLL
      for (int e = 0; e < Square::count; ++e) body(n, e, first + n * square);
    }
  }

  /// Fills a piece of zeros, from column `first` on. It is -inf where a query does not see a key.
  ENCORE_INLINE void find_scores(int first, Piece& scores) const {
    const Attention& p = job.p;
    add_dots<Half, Head, stride>(scores, rows(by_key ? in.k : in.q, warp_index() * square),
                                 rows(by_key ? in.q : in.k, first));
    for_elements(first, [&](int n, int e, int) { scores[n][e] *= p.scale; });
    if (job.has_terms) {
      for_elements(first, [&](int n, int e, int column) { scores[n][e] += own_term(column, e); });
    }
    if (p.position_bias) {
      const float* bias = buffer<float>(in.position_bias) + tile;
      for_elements(first, [&](int n, int e, int column) {
        scores[n][e] += shared(bias + (key_of(column, e) - query_of(column, e)));
      });
    }
    const int queries = static_cast<int>(p.queries) - at.query, keys = at.length - at.key;
    const int ahead = p.causal ? static_cast<int>(p.keys - p.queries) + at.query - at.key : tile;
    if (queries >= tile && keys >= tile && ahead >= tile - 1) return;
    for_elements(first, [&](int n, int e, int column) {
      const int i = query_of(column, e), j = key_of(column, e);
      if (i >= queries || j >= keys || j - i > ahead) scores[n][e] = minus_infinity;
    });
  }

  /// Whether dropout keeps an element of the square that starts at column `first`.
  ENCORE_INLINE bool keeps(int first, int e) const {
    const int word = 2 * query_of(first, e) + (by_key ? warp_index() * square : first) / 32;
    return (shared(buffer<uint32_t>(in.keeps) + word) >> (key_of(first, e) % 32) & 1) != 0;
  }

  /// Fills pieces of zeros with the probabilities that dropout keeps, not yet scaled up, and with
  /// the gradients of the scores. While the deltas are zero, a query's gradients add up to its
  /// delta.
  ENCORE_INLINE void find_grads(int first, Piece& weights, Piece& dscores) const {
    const Attention& p = job.p;
    find_scores(first, weights);
    add_dots<Half, Head, stride>(dscores, rows(by_key ? in.v : in.dout, warp_index() * square),
                                 rows(by_key ? in.dout : in.v, first));
    const auto find = [&](int n, int e, int column, bool kept) {
      const int i = query_of(column, e);
      const float logsumexp = shared(buffer<float>(in.logsumexp) + i);
      const float probability = quick_exp(weights[n][e] - shift_for(logsumexp));
      const float dweight = kept ? dscores[n][e] * static_cast<float>(p.dropout.scale) : 0;
      dscores[n][e] = probability * (dweight - shared(buffer<float>(in.deltas) + i));
      weights[n][e] = kept ? probability : 0;
    };
    if (p.dropout.threshold > 0) {
      for_elements(first, [&](int n, int e, int column) { find(n, e, column, keeps(column, e)); });
    } else {
      for_elements(first, [&](int n, int e, int column) { find(n, e, column, true); });
    }
  }

  /// `sums += piece · the other side's rows` of a buffer.
  ENCORE_INLINE void add_weighted(Square (&sums)[Head / square], int first, const Piece& piece,
                                  int offset) const {
    ENCORE_UNROLL
    for (int n = 0; n < squares; ++n)
      add_rows<Half, stride>(sums, piece[n], rows(offset, first + n * square));
  }

  /// Puts a piece in the place of its terms.
  ENCORE_INLINE void share(int first, const Piece& dscores) const {
    for_elements(first, [&](int n, int e, int column) { own_term(column, e) = dscores[n][e]; });
  }

  /// A square of the sheared gradients of a strip, from column `first` of its band.
  template <bool OfKeys, bool Transposed>
  ENCORE_INLINE Square sheared(int strip, int first) const {
    Square values;
    ENCORE_UNROLL
    for (int e = 0; e < Square::count; ++e) {
      const Term from = Transposed ? term<OfKeys>(strip, dealt(column_of(e)), first + row_of(e))
                                   : term<OfKeys>(strip, row_of(e), first + column_of(e));
      values[e] = shared_or_zero(from.exists, from.place);
    }
    return values;
  }

  /// Adds what the own side gets through its table, from the gradients that the warp has shared.
  ENCORE_INLINE void add_table_rows(Square (&sums)[Head / square]) const {
    const HalfBits* band =
        rows(by_key ? in.position_q : in.position_k, band_start<by_key>(warp_index()));
    __syncwarp();
    ENCORE_NO_UNROLL
    for (int first = 0; first < band_squares * square; first += square)
      add_rows<Half, stride>(sums, sheared<by_key, false>(warp_index(), first),
                             after(band, first * stride));
  }

  /// Calls `body(gradients, strip)` for each strip whose band has the window's 16 rows from
  /// `first`. The gradients have those as rows, and the strip's positions as `dealt` columns.
  template <bool OfKeys, class Body>
  ENCORE_INLINE void for_strips_that_meet(int first, const Body& body) const {
    ENCORE_NO_UNROLL
    for (int strip = 0; strip < warps; ++strip) {
      const int column = first - band_start<OfKeys>(strip);
      if (column >= 0 && column < band_squares * square)
        body(sheared<OfKeys, true>(strip, column), strip);
    }
  }
};

}  // namespace encore::internal::gpu::mma
