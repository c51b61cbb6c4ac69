#pragma once

#include <encore/cuda/kernels/attention_grad.cuh>
#include <encore/cuda/kernels/fragments.cuh>

// How attention on tensor cores moves its tiles between global and shared memory.
//
// A block has four warps, and works on 64 queries by 64 keys at a time. Row `i` and column `j` of
// that tile use row `j - i + 64` of a window of 128 distances. Heads are padded with zeros.

namespace encore::internal::gpu::mma {

constexpr int warps = 4, threads = warps * warp_size;
constexpr int tile = warps * square, window = 2 * tile;

/// The padding of rows spreads a column over the banks.
template <int Head>
constexpr int row_stride = Head + 8;
/// Four neighbouring lanes then lie 8 banks apart, and a strip's rows fill the gaps, sheared or
/// not.
constexpr int terms_stride = tile + 4;

/// What a block keeps while it passes over tiles, and so whose sums it makes.
enum class Role {
  forward,  // queries: out and logsumexp
  queries,  // queries: the deltas, dq and dq_for_positions
  keys,     // keys: dk and dv
  windows,  // a window, along a diagonal of tiles: the gradients of the position terms
};

/// Where things are in shared memory, in bytes.
struct Buffers {
  int q, q_for_positions, dout, k, v;  // [tile, row_stride] halves
  int position_k, position_q;          // [window, row_stride] halves
  int position_bias;                   // [window] floats
  int logsumexp, deltas;               // [tile] floats
  int keeps;                           // [tile, 2] words: dropout's bit for each query and key
  int terms;                           // [tile, terms_stride] floats, the block's own side last
};

struct Job {
  Backward p;
  /// What the role writes. `windows` writes to its own.
  Strided first, second;
  Windows windows;
  /// With two stages, the next tile arrives while the block works on this one.
  Buffers stages[2];
  int stage_count;
  /// How many elements the sizes, strides and addresses of all heads allow in one access.
  int granule;
  /// Whether `Buffers::terms` holds anything to add to the scores.
  bool has_terms;
};

/// A head of a row of the batch, the tile's first query and key, and the row's count of keys.
struct Spot {
  int row, head, query, key, length;
};

template <class T>
ENCORE_INLINE T* buffer(int offset) {
  return reinterpret_cast<T*>(dynamic_shared() + offset);
}

/// The rows from `first` up to `end` exist. Row `i` is at `start + i * stride` in `data`, or with a
/// table, at `start + table[distance + i] * stride`.
struct Rows {
  HalfBits* data;
  int64_t start, stride;
  int first, end;
  const int64_t* table = nullptr;
  int distance = 0;
};

ENCORE_INLINE Rows rows_of(const Strided& x, const Spot& at, int position, int64_t end) {
  return {static_cast<HalfBits*>(x.array.data), x.offset(at.row, position, at.head, 0),
          x.strides[1], 0, static_cast<int>(end) - position};
}

template <int Head, int Granule>
ENCORE_INLINE void copy_piece(HalfBits* to, const Rows& from, int size, int thread, int step) {
  constexpr int per_row = Head / Granule;
  const int i = step * (threads / per_row) + thread / per_row;
  const int column = thread % per_row * Granule;
  const bool exists = i >= from.first && i < from.end && column < size;
  const int64_t row =
      from.table != nullptr && exists ? global(from.table + (from.distance + i)) : i;
  const HalfBits* source = from.data + (exists ? from.start + row * from.stride + column : 0);
  HalfBits* target = to + (i * row_stride<Head> + column);
  if constexpr (Granule == 1) {
    shared(target) = exists ? global(source) : HalfBits{0};
  } else {
    start_copy<Granule * sizeof(HalfBits)>(target, source, exists);
  }
}

template <int Head, int Count>
ENCORE_INLINE void load_rows(const Job& job, int offset, const Rows& from) {
  constexpr int elements = Count * Head / threads;
  auto* to = buffer<HalfBits>(offset);
  // Or the compiler would keep every load's addresses in registers from tile to tile.
  const int thread = opaque(thread_index()) & (threads - 1);
  if (job.granule == 8) {
    ENCORE_NO_UNROLL
    for (int first = 0; first < elements / 8; first += 4) {
      ENCORE_UNROLL
      for (int step = 0; step < 4; ++step)
        copy_piece<Head, 8>(to, from, job.p.size, thread, first + step);
    }
  } else if (job.granule == 4) {
    ENCORE_NO_UNROLL
    for (int step = 0; step < elements / 4; ++step)
      copy_piece<Head, 4>(to, from, job.p.size, thread, step);
  } else {
    ENCORE_NO_UNROLL
    for (int step = 0; step < elements; ++step)
      copy_piece<Head, 1>(to, from, job.p.size, thread, step);
  }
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
  load_rows<Head, tile>(job, to.q, rows_of(p.q, at, at.query, p.queries));
  if (to.q_for_positions != to.q)
    load_rows<Head, tile>(job, to.q_for_positions,
                          rows_of(p.q_for_positions, at, at.query, p.queries));
  if constexpr (R != Role::forward) {
    load_rows<Head, tile>(job, to.dout, rows_of(p.dout, at, at.query, p.queries));
    const int i = thread_index() % tile;
    const bool is_delta = thread_index() >= tile;
    const bool exists = at.query + i < p.queries && !(is_delta && R == Role::queries);
    const float* from = is_delta ? p.deltas : static_cast<float*>(p.logsumexp.data);
    start_copy<sizeof(float)>(buffer<float>(is_delta ? to.deltas : to.logsumexp) + i,
                              from + (exists ? first_query(p, at) + i : 0), exists);
  }
}

template <int Head>
ENCORE_INLINE void load_keys(const Job& job, const Buffers& to, const Spot& at) {
  load_rows<Head, tile>(job, to.k, rows_of(job.p.k, at, at.key, at.length));
  load_rows<Head, tile>(job, to.v, rows_of(job.p.v, at, at.key, at.length));
}

template <int Head>
ENCORE_INLINE void load_window(const Job& job, const Buffers& to, const Spot& at) {
  const Attention& p = job.p;
  const int start = window_start(p, at), end = static_cast<int>(p.distances()) - start;
  ENCORE_NO_UNROLL
  for (int i = 0; i < 2; ++i) {
    auto* table = static_cast<HalfBits*>(i == 0 ? p.position_k.data : p.position_q.data);
    if (table == nullptr) continue;
    load_rows<Head, window>(
        job, i == 0 ? to.position_k : to.position_q,
        {table, int64_t{at.head} * p.size, p.heads * p.size, -start, end, p.position_rows, start});
  }
  if (p.position_bias) {
    static_assert(window == threads);
    const int i = thread_index();
    const bool exists = i >= -start && i < end;
    const auto* from = static_cast<const float*>(p.position_bias.data);
    start_copy<sizeof(float)>(buffer<float>(to.position_bias) + i,
                              from + (exists ? at.head * p.distances() + start + i : 0), exists);
  }
}

/// A thread draws the bits of one query and 32 keys.
ENCORE_INLINE void draw_keeps(const Attention& p, const Buffers& to, const Spot& at) {
  if (p.dropout.threshold == 0) return;
  const uint64_t first = dropout_block(first_query(p, at) + thread_index() / 2,
                                       at.key + thread_index() % 2 * 32, p.keys);
  uint32_t keeps = 0;
  ENCORE_NO_UNROLL
  for (int block = 0; block < 32 / dropout_lanes; ++block) {
    const RandomBits bits = philox(p.dropout.key, first + block);
    uint32_t kept = 0;
    ENCORE_UNROLL
    for (int lane = 0; lane < dropout_lanes; ++lane)
      kept |= dropout_keeps(bits, lane, p.dropout.threshold) ? 1U << lane : 0;
    keeps |= kept << (block * dropout_lanes);
  }
  shared(buffer<uint32_t>(to.keeps) + thread_index()) = keeps;
}

/// All that changes from one of the role's tiles to the next.
template <Role R, int Head>
ENCORE_INLINE void load_tile(const Job& job, const Buffers& to, const Spot& at) {
  if constexpr (R == Role::keys || R == Role::windows) load_queries<R, Head>(job, to, at);
  if constexpr (R != Role::keys) load_keys<Head>(job, to, at);
  if constexpr (R != Role::windows) load_window<Head>(job, to, at);
  draw_keeps(job.p, to, at);
}

template <int Head, class Piece>
ENCORE_INLINE void copy_out(const HalfBits* strip, const Rows& to, int size) {
  constexpr int granule = sizeof(Piece) / 2, per_row = Head / granule;
  ENCORE_NO_UNROLL
  for (int piece = lane_index(); piece < square * per_row; piece += warp_size) {
    const int i = piece / per_row, column = piece % per_row * granule;
    const int row = warp_index() * square + i;
    if (row >= to.end || column >= size) continue;
    global(reinterpret_cast<Piece*>(to.data + (to.start + row * to.stride + column))) =
        shared(reinterpret_cast<const Piece*>(strip + (i * row_stride<Head> + column)));
  }
}

/// Writes the warp's 16 rows, each times its factor. A factor of zero gives zeros, whatever the
/// sums hold. They pass through the warp's rows of a buffer, to leave in wide accesses.
template <DType Half, int Head>
ENCORE_INLINE void store_rows(const Job& job, const Square (&sums)[Head / square], float2 factors,
                              int through, const Rows& to) {
  if (to.data == nullptr) return;
  HalfBits* strip = after(buffer<HalfBits>(through), warp_index() * square * row_stride<Head>);
  __syncwarp();
  ENCORE_UNROLL
  for (int n = 0; n < Head / square; ++n) {
    ENCORE_UNROLL
    for (int e = 0; e < Square::count; e += 2) {
      const float factor = half_of(e) == 0 ? factors.x : factors.y;
      const uint32_t pair = narrow(Half, factor * sums[n][e], factor * sums[n][e + 1]);
      HalfBits* place = strip + (row_of(e) * row_stride<Head> + n * square + column_of(e));
      shared(reinterpret_cast<uint32_t*>(place)) = factor == 0 ? 0 : pair;
    }
  }
  __syncwarp();
  if (job.granule == 8) {
    copy_out<Head, uint4>(strip, to, job.p.size);
  } else if (job.granule == 4) {
    copy_out<Head, uint2>(strip, to, job.p.size);
  } else {
    copy_out<Head, HalfBits>(strip, to, job.p.size);
  }
}

}  // namespace encore::internal::gpu::mma
