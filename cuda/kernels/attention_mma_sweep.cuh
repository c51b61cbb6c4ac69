#pragma once

#include <encore/cuda/kernels/attention_mma_tile.cuh>

// Which tiles a block of attention on tensor cores visits, and in what order.

namespace encore::internal::gpu::mma {

ENCORE_INLINE Spot spot_of(const Attention& p, int64_t row, int64_t head, int64_t query,
                           int64_t key) {
  return {static_cast<int>(row), static_cast<int>(head), static_cast<int>(query),
          static_cast<int>(key), static_cast<int>(global(p.key_lengths + row))};
}

ENCORE_INLINE bool sees_any(const Attention& p, const Spot& at) {
  const int most_ahead = p.causal ? tile + static_cast<int>(p.keys - p.queries) : INT32_MAX;
  return queries_from(p, at) > 0 && at.key < at.length && at.key - at.query < most_ahead;
}

/// Whether there is a tile to work on at `at`, or for a window, in a later row of its part.
template <Role R>
ENCORE_INLINE bool settle(const Job& job, Spot& at) {
  if constexpr (R == Role::windows) {
    while (!sees_any(job.p, at) && at.row + job.windows.parts < job.p.batch) {
      const int back = at.query < at.key ? at.query : at.key;
      at = spot_of(job.p, at.row + job.windows.parts, at.head, at.query - back, at.key - back);
    }
  }
  return sees_any(job.p, at);
}

/// Calls `body(tile)` for the role's tiles from `next` on. On return, all copies have arrived and
/// no warp reads another's rows. `is_first` is for `load_keeps`.
template <Role R, DType Half, int Head, class Body>
ENCORE_INLINE void sweep(const Job& job, Spot next, bool is_first, const Body& body) {
  // A round starts one tile on its way, and works on the tile that the round before started. With
  // one stage, a round does only one of the two.
  Spot at{};
  bool has_arrived = false, has_next = settle<R>(job, next);
  for (int stage = 0; has_arrived || has_next; stage = job.stage_bytes - stage) {
    const bool loads = has_next && (job.stage_bytes > 0 || !has_arrived);
    if (loads) load_tile<R, Head>(job, stage_at<R>(job, stage), next, is_first);
    if (has_arrived) {
      const Tile<R, Half, Head> current{job, stage_at<R>(job, job.stage_bytes - stage), at};
      if (job.has_terms) current.find_terms();
      const bool needs_all = R == Role::windows || (R == Role::queries && job.bias_sums != nullptr);
      if (needs_all || !current.is_idle()) body(current);
    }
    has_arrived = loads;
    if (loads) {
      at = next;
      if (queries_move(R)) next.query += tile;
      if (keys_move(R)) next.key += tile;
      has_next = settle<R>(job, next);
    }
    finish_copies();
    __syncthreads();
  }
  finish_copies();
  __syncthreads();
}

/// The tile of the `positions` of a head that a task owns.
ENCORE_INLINE Spot spot_of_task(const Attention& p, int64_t task, bool of_keys) {
  const int64_t tiles = ceil_div(of_keys ? p.keys : p.queries, tile);
  const int64_t head = task / tiles, position = task % tiles * tile;
  const int64_t first_seeing = p.causal ? position - (p.keys - p.queries) : 0;
  return spot_of(p, head / p.heads, head % p.heads,
                 of_keys ? (first_seeing > 0 ? first_seeing / tile * tile : 0) : position,
                 of_keys ? position : 0);
}

}  // namespace encore::internal::gpu::mma
