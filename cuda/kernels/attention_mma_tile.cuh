#pragma once

#include <cfloat>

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
  const Buffers in;
  const Spot at;

  static ENCORE_INLINE const HalfBits* rows(int offset, int first) {
    return after(buffer<HalfBits>(offset), first * stride);
  }
  /// Many sums leave no registers to keep, from tile to tile, what follows from this value.
  static ENCORE_INLINE int afresh(int value) {
    return Head > 64 || R == Role::windows ? opaque(value) : value;
  }
  static ENCORE_INLINE int own(int e) { return warp_index() * square + row_of(e); }
  /// How far element `e` of square `n` is from the lane's first of a piece.
  static ENCORE_INLINE constexpr int queries_to(int n, int e) {
    return by_key ? n * square + columns_to(e) : rows_to(e);
  }
  static ENCORE_INLINE constexpr int keys_to(int n, int e) {
    return by_key ? rows_to(e) : n * square + columns_to(e);
  }
  /// Of the lane's first element of the piece that starts at column `first`.
  static ENCORE_INLINE int query_of(int first) { return by_key ? first + column_of(0) : own(0); }
  static ENCORE_INLINE int key_of(int first) { return by_key ? own(0) : first + column_of(0); }

  /// Whether the warp's strip of keys, or of queries, lies beyond their end.
  template <bool OfKeys = by_key>
  ENCORE_INLINE bool is_idle() const {
    const int left = OfKeys ? at.length - at.key : queries_from(job.p, at);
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

  /// A place in the band of a strip: the element of the tile where a row of the strip meets a
  /// column of the band. Only the band's first and last squares reach beyond the tile.
  template <bool OfKeys>
  struct Cell {
    float* place;
    /// The position on the side that the strip is not of.
    int other;

    ENCORE_INLINE Cell moved(int rows, int columns) const {
      const int by = OfKeys ? rows - columns : rows + columns;
      return {after(place, OfKeys == by_key ? by * terms_stride + rows : rows * terms_stride + by),
              other + by};
    }
    ENCORE_INLINE bool exists(bool is_end) const {
      return !is_end || static_cast<unsigned>(other) < tile;
    }
  };
  template <bool OfKeys>
  ENCORE_INLINE Cell<OfKeys> cell(int strip, int row, int column) const {
    row = afresh(row);
    const int position = strip * square + row;
    const int other = OfKeys ? row + tile - column : column + row - square;
    return {OfKeys == by_key ? term_at(position, other) : term_at(other, position), other};
  }

  template <bool OfKeys>
  ENCORE_INLINE void put_position_term(bool adds) const {
    if (is_idle<OfKeys>()) return;
    const int strip = warp_index();
    Square dots[band_squares]{};
    add_dots<Half, Head, stride>(
        dots, rows(OfKeys ? in.k : in.q_for_positions, strip * square),
        rows(OfKeys ? in.position_q : in.position_k, band_start<OfKeys>(strip)));
    const Cell<OfKeys> corner = cell<OfKeys>(strip, row_of(0), column_of(0));
    const auto put = [&](bool to_others) {
      ENCORE_UNROLL
      for (int n = 0; n < band_squares; ++n) {
        ENCORE_UNROLL
        for (int e = 0; e < Square::count; ++e) {
          const Cell<OfKeys> to = corner.moved(rows_to(e), n * square + columns_to(e));
          const bool exists = to.exists(n == 0 || n == band_squares - 1);
          set_shared_if(exists, to.place,
                        to_others ? fmaf(job.p.scale, dots[n][e], shared_or_zero(exists, to.place))
                                  : job.p.scale * dots[n][e]);
        }
      }
    };
    adds ? put(true) : put(false);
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

  /// The term of an element of the piece that starts at column `first`.
  ENCORE_INLINE float& own_term(int first, int n, int e) const {
    const int step = (n * square + columns_to(e)) * terms_stride + rows_to(e);
    return shared(after(term_at(own(0), first + column_of(0)), step));
  }

  /// The lane's queries' values for square `n`, from a buffer of words. `query_slot` finds an
  /// element's.
  template <class Two>
  static ENCORE_INLINE void read_queries(int offset, int first, int n, decltype(Two::x) (&to)[4]) {
    const auto* values = after(buffer<decltype(Two::x)>(offset), query_of(first));
    ENCORE_UNROLL
    for (int i = 0; i < 2; ++i) {
      if constexpr (by_key) {
        const Two two = shared(reinterpret_cast<const Two*>(after(values, queries_to(n, 4 * i))));
        to[2 * i] = two.x;
        to[2 * i + 1] = two.y;
      } else {
        to[i] = shared(after(values, queries_to(n, 2 * i)));
      }
    }
  }
  static ENCORE_INLINE constexpr int query_slot(int e) {
    return by_key ? e / 4 * 2 + e % 2 : half_of(e);
  }

  /// Calls `body(n, e)` for the lane's elements of a piece.
  template <class Body>
  static ENCORE_INLINE void for_elements(const Body& body) {
    ENCORE_UNROLL
    for (int n = 0; n < squares; ++n) {
      ENCORE_UNROLL
      for (int e = 0; e < Square::count; ++e) body(n, e);
    }
  }

  /// Fills a piece of zeros, from column `first` on, with scores that still lack
  /// `Job::late_scale`. It is -inf where a query does not see a key.
  ENCORE_INLINE void find_scores(int first, Piece& scores) const {
    const Attention& p = job.p;
    add_dots<Half, Head, stride>(scores, rows(by_key ? in.k : in.q, warp_index() * square),
                                 rows(by_key ? in.q : in.k, first));
    const int query = afresh(query_of(first)), key = afresh(key_of(first));
    float scale = p.scale;
    if (job.has_terms) {
      for_elements(
          [&](int n, int e) { scores[n][e] = fmaf(scale, scores[n][e], own_term(first, n, e)); });
      scale = 1;
    }
    if (p.position_bias) {
      const float* bias = after(buffer<float>(in.position_bias), tile + key - query);
      for_elements([&](int n, int e) {
        scores[n][e] =
            fmaf(scale, scores[n][e], shared(after(bias, keys_to(n, e) - queries_to(n, e))));
      });
    } else if (scale != job.late_scale) {
      for_elements([&](int n, int e) { scores[n][e] *= scale; });
    }
    const int queries = queries_from(p, at), keys = at.length - at.key;
    const int most = static_cast<int>(p.most_ahead) + at.query - at.key;
    const int least = static_cast<int>(p.least_ahead) + at.query - at.key;
    if (queries >= tile && keys >= tile && most >= tile - 1 && least <= 1 - tile) return;
    for_elements([&](int n, int e) {
      const int i = queries_to(n, e), j = keys_to(n, e);
      if (i >= queries - query || j >= keys - key || j - i > most + query - key ||
          j - i < least + query - key)
        scores[n][e] = minus_infinity;
    });
  }

  /// The probability of a score from `find_scores`, if `shift` is its query's log-sum-exp.
  ENCORE_INLINE float exponential(float score, float shift) const {
    return quick_exp(fmaf(score, job.late_scale, -shift));
  }

  /// Dropout's words for square `n` of the piece that starts at column `first`. A strip of
  /// queries has few, so it shifts them to the lane's first key. One of keys shifts the bit
  /// instead.
  ENCORE_INLINE void read_keeps(int first, int n, uint32_t (&words)[4]) const {
    const int key = key_of(first);
    read_queries<uint2>(in.keeps + (key / 32 + keys_to(n, 0) / 32) * tile * 4, first, n, words);
    if constexpr (!by_key) {
      words[0] >>= keep_bit(column_of(0));
      words[1] >>= keep_bit(column_of(0));
    }
  }
  ENCORE_INLINE bool keeps(const uint32_t (&words)[4], int n, int e) const {
    const uint32_t bit = 1U << keep_bit(keys_to(n, e) % 32);
    return (words[query_slot(e)] & (by_key ? bit << keep_bit(own(0) % 32) : bit)) != 0;
  }
  /// The same as masks for `rounded`. A pair's bits lie half a word apart.
  ENCORE_INLINE uint4 keep_masks(int n) const {
    static_assert(!by_key);
    uint32_t words[4];
    read_keeps(0, n, words);
    const auto mask = [&](int e) {
      return spread_tops(words[half_of(e)] << (15 - keep_bit(keys_to(n, e) % 32)));
    };
    return {mask(0), mask(2), mask(4), mask(6)};
  }

  /// Fills pieces of zeros with the probabilities that dropout keeps, not yet scaled up, and with
  /// the gradients of the scores. While the deltas are zero, a query's gradients add up to its
  /// delta.
  ENCORE_INLINE void find_grads(int first, Piece& weights, Piece& dscores) const {
    const Attention& p = job.p;
    find_scores(first, weights);
    add_dots<Half, Head, stride>(dscores, rows(by_key ? in.v : in.dout, warp_index() * square),
                                 rows(by_key ? in.dout : in.v, first));
    const auto scale = static_cast<float>(p.dropout.scale);
    const auto find = [&](bool drops) {
      ENCORE_UNROLL
      for (int n = 0; n < squares; ++n) {
        float logsumexps[4], deltas[4];
        uint32_t words[4];
        read_queries<float2>(in.logsumexp, first, n, logsumexps);
        read_queries<float2>(in.deltas, first, n, deltas);
        if (drops) read_keeps(first, n, words);
        ENCORE_UNROLL
        for (int e = 0; e < Square::count; ++e) {
          const bool kept = !drops || keeps(words, n, e);
          // A query that sees nothing has -inf, as do its scores.
          const float shift = fmaxf(logsumexps[query_slot(e)], -FLT_MAX);
          const float probability = exponential(weights[n][e], shift);
          dscores[n][e] =
              probability * fmaf(kept ? dscores[n][e] : 0, scale, -deltas[query_slot(e)]);
          weights[n][e] = kept ? probability : 0;
        }
      }
    };
    p.dropout.threshold > 0 ? find(true) : find(false);
  }

  /// `sums += piece · the other side's rows` of a buffer.
  ENCORE_INLINE void add_weighted(Square (&sums)[Head / square], int first, const Piece& piece,
                                  int offset) const {
    ENCORE_UNROLL
    for (int n = 0; n < squares; ++n)
      add_rows<Half, stride>(sums, rounded<Half>(piece[n]), rows(offset, first + n * square));
  }

  /// Puts a piece in the place of its terms.
  ENCORE_INLINE void share(int first, const Piece& dscores) const {
    for_elements([&](int n, int e) { own_term(first, n, e) = dscores[n][e]; });
  }

  /// A square of the sheared gradients of a strip, from column `first` of its band.
  template <bool OfKeys, bool Transposed>
  ENCORE_INLINE Square sheared(int strip, int first, bool is_end) const {
    const Cell<OfKeys> corner =
        Transposed ? cell<OfKeys>(strip, dealt(column_of(0)), row_of(0)).moved(0, first)
                   : cell<OfKeys>(strip, row_of(0), column_of(0)).moved(0, first);
    Square values;
    ENCORE_UNROLL
    for (int e = 0; e < Square::count; ++e) {
      const Cell<OfKeys> from = Transposed ? corner.moved(dealt(columns_to(e)), rows_to(e))
                                           : corner.moved(rows_to(e), columns_to(e));
      values[e] = shared_or_zero(from.exists(is_end), from.place);
    }
    return values;
  }

  /// Adds what the own side gets through its table, from the gradients that the warp has shared.
  ENCORE_INLINE void add_table_rows(Square (&sums)[Head / square]) const {
    const HalfBits* band =
        rows(by_key ? in.position_q : in.position_k, band_start<by_key>(warp_index()));
    __syncwarp();
    ENCORE_UNROLL
    for (int first = 0; first <= tile; first += square)
      add_rows<Half, stride>(
          sums, rounded<Half>(sheared<by_key, false>(warp_index(), first, first % tile == 0)),
          after(band, first * stride));
  }

  /// Adds the lane's share of what 16 rows of the window, from `first`, get from the shared
  /// gradients.
  ENCORE_INLINE void add_diagonals(int first, float (&sums)[2]) const {
    for_strips_that_meet<false>(first, [&](const Square& grads, int) {
      ENCORE_UNROLL
      for (int e = 0; e < Square::count; ++e) sums[half_of(e)] += grads[e];
    });
  }

  /// Calls `body(gradients, strip)` for each strip whose band has the window's 16 rows from
  /// `first`. The gradients have those as rows, and the strip's positions as `dealt` columns.
  template <bool OfKeys, class Body>
  ENCORE_INLINE void for_strips_that_meet(int first, const Body& body) const {
    ENCORE_UNROLL
    for (int strip = 0; strip < warps; ++strip) {
      const int column = first - band_start<OfKeys>(strip);
      if (column < 0 || column > tile) continue;
      body(column % tile == 0 ? sheared<OfKeys, true>(strip, column, true)
                              : sheared<OfKeys, true>(strip, column, false),
           strip);
    }
  }
};

}  // namespace encore::internal::gpu::mma
