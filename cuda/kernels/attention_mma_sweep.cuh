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
  const int ahead = at.key - at.query;
  return queries_from(p, at) > 0 && at.key < at.length &&
         ahead < static_cast<int>(p.most_ahead) + tile &&
         ahead > static_cast<int>(p.least_ahead) - tile;
}

/// Where the first tile of queries starts that could see `key`.
ENCORE_INLINE int first_seeing(const Attention& p, int key) {
  const int query = key - static_cast<int>(p.most_ahead);
  return query > 0 ? query / tile * tile : 0;
}

/// Whether there is a tile to work on at `at`, or else for a window in a later row of its part,
/// and for keys in the next head of their group.
template <Role R>
ENCORE_INLINE bool settle(const Job& job, Spot& at) {
  if constexpr (R == Role::windows) {
    while (!sees_any(job.p, at) && at.row + job.windows.parts < job.p.batch) {
      const int back = at.query < at.key ? at.query : at.key;
      at = spot_of(job.p, at.row + job.windows.parts, at.head, at.query - back, at.key - back);
    }
  } else if constexpr (R == Role::keys) {
    if (!sees_any(job.p, at) && (at.head + 1) % job.p.group != 0) {
      ++at.head;
      at.query = first_seeing(job.p, at.key);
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

/// The first tile of a task, which owns some queries of a head or some keys of a group.
ENCORE_INLINE Spot spot_of_task(const Attention& p, int64_t task, bool of_keys) {
  const int64_t tiles = ceil_div(of_keys ? p.keys : p.queries, tile);
  const int64_t head = task / tiles * (of_keys ? p.group : 1), position = task % tiles * tile;
  return spot_of(p, head / p.heads, head % p.heads,
                 of_keys ? first_seeing(p, static_cast<int>(position)) : position,
                 of_keys ? position : p.first_key(position, tile));
}

}  // namespace encore::internal::gpu::mma
