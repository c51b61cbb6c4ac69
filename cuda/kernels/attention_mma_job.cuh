#pragma once

#include <encore/cuda/kernels/attention_grad.cuh>
#include <encore/cuda/kernels/fragments.cuh>
#include <encore/cuda/kernels/keeps.cuh>

// What a kernel of attention on tensor cores is told, and how it lays out shared memory.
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
  queries,  // queries: the deltas, dq, dq_for_positions and `Scratch::bias_sums`
  keys,     // keys: dk and dv
  windows,  // a window, along a diagonal of tiles: the gradients of the position terms
};

/// Where things are in shared memory, in bytes.
struct Buffers {
  int q, q_for_positions, dout, k, v;  // [tile, row_stride] halves
  int position_k, position_q;          // [window, row_stride] halves
  int position_bias;                   // [window] floats
  int logsumexp, deltas;               // [tile] floats
  int keeps;                           // [2, tile] words: dropout's bits of a query and 32 keys
  int terms;                           // [tile, terms_stride] floats, the block's own side last
};

/// Working space that the roles of a backward pass share.
struct Scratch {
  Windows windows;
  /// `Buffers::keeps` of every tile, which the first sweep leaves for the others. Null where each
  /// draws its own.
  uint32_t* keeps;
  /// Where the position bias is the only position term with a gradient, it needs no pass of its
  /// own. Each block of queries leaves a line of sums here, one for each row of its tiles' windows,
  /// and the first blocks of keys make `dposition_bias` from those. Else null.
  float *bias_sums, *dposition_bias;
  bool adds_to_position_bias;
};

struct Job : Scratch {
  Backward p;
  /// What the role writes. `windows` writes to its own.
  Strided first, second;
  Keeps mask;
  Buffers buffers;
  /// With a second stage, the next tile arrives while the block works on this one. It has the
  /// buffers that change with the tile, this far from the first. Else zero.
  int stage_bytes;
  /// How many elements the sizes, strides and addresses of all heads allow in one access.
  int granule;
  /// Whether that is 8, and the heads need no padding.
  bool has_whole_heads;
  /// Whether `Buffers::terms` holds anything to add to the scores.
  bool has_terms;
  /// The scale, where scores are left as bare products until their exponential. Else 1.
  float late_scale;
};

/// Which of a role's buffers change from tile to tile.
ENCORE_PORTABLE constexpr bool queries_move(Role role) {
  return role == Role::keys || role == Role::windows;
}
ENCORE_PORTABLE constexpr bool keys_move(Role role) { return role != Role::keys; }
ENCORE_PORTABLE constexpr bool window_moves(Role role) { return role != Role::windows; }

/// The buffers of the stage at `offset`.
template <Role R>
ENCORE_INLINE Buffers stage_at(const Job& job, int offset) {
  const Buffers& b = job.buffers;
  const int queries = queries_move(R) ? offset : 0, keys = keys_move(R) ? offset : 0;
  const int distances = window_moves(R) ? offset : 0;
  return {b.q + queries,
          b.q_for_positions + queries,
          b.dout + queries,
          b.k + keys,
          b.v + keys,
          b.position_k + distances,
          b.position_q + distances,
          b.position_bias + distances,
          b.logsumexp + queries,
          b.deltas + queries,
          b.keeps + offset,
          b.terms};
}

/// A head of a row of the batch, the tile's first query and key, and the row's count of keys.
struct Spot {
  int row, head, query, key, length;
};

template <class T>
ENCORE_INLINE T* buffer(int offset) {
  return reinterpret_cast<T*>(dynamic_shared() + offset);
}

}  // namespace encore::internal::gpu::mma
