#pragma once

#include <encore/cuda/kernels/attention_mma_job.cuh>

// How attention on tensor cores moves its tiles between global and shared memory.

namespace encore::internal::gpu::mma {

/// A tile of a head in global memory, and its buffer. Offsets within it fit 32 bits.
struct Rows {
  HalfBits* data;
  int stride, buffer;
};

ENCORE_INLINE Rows rows_of(const Strided& x, const Spot& at, int position, int buffer) {
  return {static_cast<HalfBits*>(x.array.data) + x.offset(at.row, position, at.head, 0),
          static_cast<int>(x.strides[1]), buffer};
}

/// The same for a tile of keys or values, whose head a group shares.
ENCORE_INLINE Rows key_rows_of(const Attention& p, const Strided& x, Spot at, int buffer) {
  at.head /= p.group;
  return rows_of(x, at, at.key, buffer);
}

/// A thread's share of a row in one step of a copy to shared memory.
template <int Granule>
struct RowPiece {
  int row, column, in_buffer;

  /// Unless it `exists`, zeros. `from` must be a valid address even so.
  ENCORE_INLINE void copy(int to, const HalfBits* from, bool exists) const {
    HalfBits* target = after(buffer<HalfBits>(to), in_buffer);
    if constexpr (Granule == 1) {
      shared(target) = exists ? global(from) : HalfBits{0};
    } else {
      start_copy<Granule * sizeof(HalfBits)>(target, from, exists);
    }
  }
};

template <int Head, int Count, int Granule, class Body>
ENCORE_INLINE void for_pieces_of(const Body& body) {
  constexpr int per_row = Head / Granule, rows = threads / per_row;
  constexpr int unrolled = Granule == 8 ? 4 : 1;
  // Or the compiler would keep every load's addresses in registers from tile to tile.
  const int thread = opaque(thread_index()) & (threads - 1);
  const int column = thread % per_row * Granule;
  ENCORE_NO_UNROLL
  for (int first = 0; first < Count; first += unrolled * rows) {
    const int row = first + thread / per_row, in_buffer = row * row_stride<Head> + column;
    ENCORE_UNROLL
    for (int i = 0; i < unrolled * rows; i += rows)
      body(RowPiece<Granule>{row + i, column, in_buffer + i * row_stride<Head>});
  }
}

/// Calls `body(piece)` for each of the thread's pieces of `Count` rows.
template <int Head, int Count, class Body>
ENCORE_INLINE void for_pieces(const Job& job, const Body& body) {
  if (job.granule == 8) return for_pieces_of<Head, Count, 8>(body);
  if (job.granule == 4) return for_pieces_of<Head, Count, 4>(body);
  for_pieces_of<Head, Count, 1>(body);
}

/// What `load_rows` does with a tile that has all its rows and features, in wide pieces.
template <int Head>
ENCORE_INLINE void load_whole(const Rows& from, int row, int column) {
  constexpr int rows = threads / (Head / 8);
  const HalfBits* source = from.data + (row * from.stride + column);
  HalfBits* target = after(buffer<HalfBits>(from.buffer), row * row_stride<Head> + column);
  ENCORE_UNROLL
  for (int i = 0; i < tile; i += rows) {
    start_copy<16>(after(target, i * row_stride<Head>), source, true);
    if (i + rows < tile) source += int64_t{rows} * from.stride;
  }
}

/// Of each tile, the first `count` rows exist.
template <int Head, class... Tiles>
ENCORE_INLINE void load_rows(const Job& job, int count, const Tiles&... from) {
  if (count >= tile && job.has_whole_heads) {
    const int thread = opaque(thread_index()) & (threads - 1);
    return (load_whole<Head>(from, thread / (Head / 8), thread % (Head / 8) * 8), ...);
  }
  for_pieces<Head, tile>(job, [&](const auto& piece) {
    const bool exists = piece.row < (piece.column < job.p.size ? count : 0);
    const int row = exists ? piece.row : 0, column = piece.column < job.p.size ? piece.column : 0;
    (piece.copy(from.buffer, from.data + (row * from.stride + column), exists), ...);
  });
}

ENCORE_INLINE int queries_from(const Attention& p, const Spot& at) {
  return static_cast<int>(p.queries) - at.query;
}

/// The tile's first query in `logsumexp`, and its row of the dropout mask.
ENCORE_INLINE int64_t first_query(const Attention& p, const Spot& at) {
  return (at.row * p.heads + at.head) * p.queries + at.query;
}

/// The distance of a window's first row, which may be negative.
ENCORE_INLINE int window_start(const Attention& p, const Spot& at) {
  return at.key - at.query + static_cast<int>(p.queries) - 1 - tile;
}

template <Role R, int Head>
ENCORE_INLINE void load_queries(const Job& job, const Buffers& to, const Spot& at) {
  const Backward& p = job.p;
  const int count = queries_from(p, at);
  const Rows q = rows_of(p.q, at, at.query, to.q);
  if (job.buffers.q_for_positions != job.buffers.q)
    load_rows<Head>(job, count, rows_of(p.q_for_positions, at, at.query, to.q_for_positions));
  if constexpr (R == Role::forward) {
    load_rows<Head>(job, count, q);
  } else {
    load_rows<Head>(job, count, q, rows_of(p.dout, at, at.query, to.dout));
    const int i = thread_index() % tile;
    const bool is_delta = thread_index() >= tile;
    const bool exists = i < count && !(is_delta && R == Role::queries);
    const float* from = is_delta ? p.deltas : static_cast<float*>(p.logsumexp.data);
    start_copy<sizeof(float)>(buffer<float>(is_delta ? to.deltas : to.logsumexp) + i,
                              from + (exists ? first_query(p, at) + i : 0), exists);
  }
}

template <int Head>
ENCORE_INLINE void load_keys(const Job& job, const Buffers& to, const Spot& at) {
  load_rows<Head>(job, at.length - at.key, key_rows_of(job.p, job.p.k, at, to.k),
                  key_rows_of(job.p, job.p.v, at, to.v));
}

/// The tables' rows, for heads of 64 in wide pieces. A distance beyond the ends takes the nearest
/// one's row, which meets only scores that no query sees.
ENCORE_INLINE void load_whole_window(const Attention& p, const Buffers& to, const Spot& at) {
  constexpr int per_row = 64 / 8, step = threads / per_row;
  const int thread = opaque(thread_index()) & (threads - 1), column = thread % per_row * 8;
  const int first = window_start(p, at) + thread / per_row,
            last = static_cast<int>(p.distances()) - 1;
  uint64_t bytes[window / step];
  ENCORE_UNROLL
  for (int i = 0; i < window / step; ++i) {
    const int distance = first + i * step, within = distance < last ? distance : last;
    const auto row = static_cast<uint32_t>(global(p.position_rows + (within < 0 ? 0U : within)));
    bytes[i] = wide_product(row, static_cast<uint32_t>(p.heads * 64 * sizeof(HalfBits)));
  }
  const auto copy = [&](int offset, const Array& table) {
    if (!table) return;
    const auto* own =
        reinterpret_cast<const char*>(static_cast<HalfBits*>(table.data) + (at.head * 64 + column));
    HalfBits* target = after(buffer<HalfBits>(offset), thread / per_row * row_stride<64> + column);
    ENCORE_UNROLL
    for (int i = 0; i < window / step; ++i)
      start_copy<16>(after(target, i * step * row_stride<64>), own + bytes[i], true);
  };
  copy(to.position_k, p.position_k);
  copy(to.position_q, p.position_q);
}

template <int Head>
ENCORE_INLINE void load_window(const Job& job, const Buffers& to, const Spot& at) {
  const Attention& p = job.p;
  const int start = window_start(p, at);
  const auto is_distance = [&](int i) {
    return static_cast<unsigned>(start + i) < static_cast<unsigned>(p.distances());
  };
  if (p.position_rows != nullptr && Head == 64 && job.has_whole_heads) {
    load_whole_window(p, to, at);
  } else if (p.position_rows != nullptr) {
    const auto width = static_cast<unsigned>(p.heads * p.size);
    for_pieces<Head, window>(job, [&](const auto& piece) {
      const bool is_feature = piece.column < p.size, exists = is_distance(piece.row) && is_feature;
      const unsigned distance = is_distance(piece.row) ? start + piece.row : 0;
      const auto row = static_cast<unsigned>(global(p.position_rows + distance));
      const auto copy = [&](int buffer, const Array& table) {
        if (!table) return;
        const auto* own = static_cast<HalfBits*>(table.data) +
                          (at.head * p.size + (is_feature ? piece.column : 0));
        piece.copy(buffer, own + uint64_t{row} * width, exists);
      };
      copy(to.position_k, p.position_k);
      copy(to.position_q, p.position_q);
    });
  }
  if (p.position_bias) {
    static_assert(window == threads);
    const int i = thread_index();
    const auto* from = static_cast<const float*>(p.position_bias.data) + at.head * p.distances();
    start_copy<sizeof(float)>(buffer<float>(to.position_bias) + i,
                              from + (is_distance(i) ? start + i : 0), is_distance(i));
  }
}

/// A thread has the bits of one query and 32 keys. `is_first` tells the sweep that fills
/// `Scratch::keeps`.
template <Role R>
ENCORE_INLINE void load_keeps(const Job& job, const Buffers& to, const Spot& at, bool is_first) {
  const Attention& p = job.p;
  if (p.dropout.threshold == 0) return;
  uint32_t* place = buffer<uint32_t>(to.keeps) + thread_index();
  uint32_t* stored = nullptr;
  if (R != Role::forward && job.keeps != nullptr) {
    const auto tiles = [](int64_t positions) {
      return (static_cast<unsigned>(positions) + tile - 1) / tile;
    };
    const unsigned head = at.row * static_cast<unsigned>(p.heads) + at.head;
    const unsigned index =
        (head * tiles(p.queries) + tiles(at.query)) * tiles(p.keys) + tiles(at.key);
    stored = job.keeps + (index * threads + thread_index());
    if (!is_first) {
      const int ahead = 3 * thread_index();  // a quarter of the threads copy four words each
      if (thread_index() < threads / 4) start_copy<16>(place + ahead, stored + ahead, true);
      return;
    }
  }
  const uint64_t block =
      dropout_block(first_query(p, at) + thread_index() % tile,
                    static_cast<unsigned>(at.key + thread_index() / tile * 32), p.keys);
  const uint32_t keeps = job.mask.draw<32 / dropout_lanes>(block);
  shared(place) = keeps;
  if (R == Role::queries && stored != nullptr) global(stored) = keeps;
}

/// All that changes from one of the role's tiles to the next.
template <Role R, int Head>
ENCORE_INLINE void load_tile(const Job& job, const Buffers& to, const Spot& at, bool is_first) {
  if constexpr (queries_move(R)) load_queries<R, Head>(job, to, at);
  if constexpr (keys_move(R)) load_keys<Head>(job, to, at);
  if constexpr (window_moves(R)) load_window<Head>(job, to, at);
  load_keeps<R>(job, to, at, is_first);
}

template <int Head, class Bits>
ENCORE_INLINE void copy_out(const HalfBits* strip, const Rows& to, int count, int size) {
  constexpr int granule = sizeof(Bits) / 2, per_row = Head / granule;
  ENCORE_NO_UNROLL
  for (unsigned piece = lane_index(); piece < square * per_row; piece += warp_size) {
    const int i = piece / per_row, column = piece % per_row * granule;
    const int row = warp_index() * square + i;
    if (row >= count || column >= size) continue;
    global(reinterpret_cast<Bits*>(to.data + (row * to.stride + column))) =
        shared(reinterpret_cast<const Bits*>(strip + (i * row_stride<Head> + column)));
  }
}

/// Writes those of the warp's 16 rows that are among the tile's first `count`, each times its
/// factor. A factor of zero gives zeros, whatever the sums hold. They pass through the warp's rows
/// of the buffer, to leave in wide accesses.
template <DType Half, int Head>
ENCORE_INLINE void store_rows(const Job& job, const Square (&sums)[Head / square], float2 factors,
                              const Rows& to, int count) {
  HalfBits* strip = after(buffer<HalfBits>(to.buffer), warp_index() * square * row_stride<Head>);
  HalfBits* own = after(strip, row_of(0) * row_stride<Head> + column_of(0));
  __syncwarp();
  ENCORE_UNROLL
  for (int n = 0; n < Head / square; ++n) {
    ENCORE_UNROLL
    for (int e = 0; e < Square::count; e += 2) {
      const float factor = half_of(e) == 0 ? factors.x : factors.y;
      const uint32_t pair = narrow(Half, factor * sums[n][e], factor * sums[n][e + 1]);
      HalfBits* place = after(own, rows_to(e) * row_stride<Head> + n * square + columns_to(e));
      shared(reinterpret_cast<uint32_t*>(place)) = factor == 0 ? 0 : pair;
    }
  }
  __syncwarp();
  if (job.granule == 8) {
    copy_out<Head, uint4>(strip, to, count, job.p.size);
  } else if (job.granule == 4) {
    copy_out<Head, uint2>(strip, to, count, job.p.size);
  } else {
    copy_out<Head, HalfBits>(strip, to, count, job.p.size);
  }
}

}  // namespace encore::internal::gpu::mma
