#pragma once

#include <bit>

#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

// Sums down the columns of a matrix, such as the gradient of a bias, within the kernel that reads
// or makes the matrix. Part `i` adds rows `i`, `i + parts` and so on, in turn. The parts are then
// added up a tree, each node by whichever thread is the last to finish below it. So the order
// depends only on the shape, and every kernel that uses this gives the same bits.

namespace encore::internal::gpu {

ENCORE_INLINE void add_to(Pack& sums, const Pack& terms) {
  ENCORE_UNROLL
  for (int j = 0; j < pack_size; ++j) sums[j] = __fadd_rn(sums[j], terms[j]);
}

/// For `Count` matrices of one shape, of which any may be absent.
template <int Count>
struct ColumnSums {
  static constexpr int radix = 16;

  Array totals[Count];
  int64_t columns, packs;
  int parts;
  bool is_packed = true;
  float divisor = 1;
  /// [Count, parts, packs], unless there is one part.
  Pack* partials = nullptr;
  unsigned* arrivals;

  ColumnSums(Context& context, int64_t rows, int64_t column_count, const View (&to)[Count])
      : columns(column_count), packs(ceil_div(columns, pack_size)), arrivals(context.counters()) {
    // A thread for each pack of each part fills a large GPU. More would only add traffic.
    constexpr int64_t most_threads = 2 * Context::counter_count, least_rows = 4, most_parts = 4096;
    parts = static_cast<int>(
        std::clamp<int64_t>(std::min(rows / least_rows, most_threads / packs), 1, most_parts));
    for (int k = 0; k < Count; ++k) {
      totals[k] = to[k];
      is_packed = is_packed && are_packed(columns, {totals[k]});
    }
    if (parts > 1 && std::ranges::any_of(to, [](const View& x) { return bool{x}; }))
      partials = context.scratch<Pack>(int64_t{Count} * parts * packs);
  }

  /// Every part must set each of its packs, and then `finish` it.
  ENCORE_INLINE void set(int k, int part, int64_t pack, const Pack& sums) const {
    if (!totals[k]) return;
    parts == 1 ? set_total(k, pack, sums) : void(partial(k, part, pack) = sums);
  }
  /// What the thread has set, for totals in f32 and no divisor.
  ENCORE_INLINE Pack get(int k, int part, int64_t pack) const {
    if (!totals[k]) return {};
    if (parts > 1) return partial(k, part, pack);
    return totals[k].load_some(pack * pack_size, columns - pack * pack_size, is_packed);
  }

  /// `part` holds the sum of `span` parts.
  ENCORE_INLINE void finish(int part, int64_t pack, int span = 1) const {
    unsigned* counters = arrivals + pack;
    ENCORE_NO_UNROLL
    for (; span < parts && partials != nullptr; span *= radix) {
      const int node = part / (span * radix), first = node * span * radix;
      const int below = static_cast<int>(smaller(radix, (parts - first + span - 1) / span));
      if (!is_last_to_arrive(counters + node * packs, below)) return;
      ENCORE_UNROLL
      for (int k = 0; k < Count; ++k) {
        if (!totals[k]) continue;
        Pack sums{};
        ENCORE_UNROLL_BY_4
        for (int i = 0; i < below; ++i) add_to(sums, partial(k, first + i * span, pack));
        span* radix < parts ? void(partial(k, first, pack) = sums) : set_total(k, pack, sums);
      }
      counters += (parts + span * radix - 1) / (span * radix) * packs;
    }
  }

 protected:
  ENCORE_INLINE Pack& partial(int k, int part, int64_t pack) const {
    return global(partials + ((k * parts + part) * packs + pack));
  }
  ENCORE_INLINE void set_total(int k, int64_t pack, Pack sums) const {
    ENCORE_UNROLL
    for (float& sum : sums.values) sum /= divisor;
    totals[k].set_some(pack * pack_size, columns - pack * pack_size, is_packed, sums);
  }
};

/// For one matrix, in a kernel that is free to arrange its threads. A task is the parts below one
/// node, for some neighbouring packs, so the tree's first level stays in shared memory.
struct BlockSums : ColumnSums<1> {
  static constexpr int threads = 256;
  /// A task's parts.
  int depth;

  BlockSums(Context& context, int64_t rows, int64_t column_count, const View& to)
      : ColumnSums(context, rows, column_count, {to}),
        depth(static_cast<int>(std::bit_ceil<unsigned>(parts < radix ? parts : radix))) {}

  ENCORE_PORTABLE int width() const { return threads / depth; }
  ENCORE_PORTABLE int64_t strips() const { return ceil_div(packs, width()); }
  ENCORE_PORTABLE int64_t tasks() const { return ceil_div(parts, depth) * strips(); }

  struct Share {
    int part;
    int64_t pack;
    bool exists;
  };
  ENCORE_INLINE Share share_of(int64_t task) const {
    const int part = static_cast<int>(task / strips()) * depth + thread_index() / width();
    const int64_t pack = task % strips() * width() + thread_index() % width();
    return {part, pack, part < parts && pack < packs};
  }

  /// The whole block calls it.
  ENCORE_INLINE void add(const Share& share, const Pack& own) const {
    ENCORE_SHARED(float[pack_size][threads], of_thread);
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) shared(&of_thread[j][thread_index()]) = own[j];
    __syncthreads();
    const bool leads = share.exists && thread_index() < width();
    Pack sums{};
    for (int i = 0; leads && i < smaller(depth, parts - share.part); ++i) {
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j)
        sums[j] += shared(&of_thread[j][thread_index() + i * width()]);
    }
    __syncthreads();  // the next task overwrites `of_thread`
    if (!leads) return;
    if (parts <= radix) return set_total(0, share.pack, sums);
    partial(0, share.part, share.pack) = sums;
    finish(share.part, share.pack, radix);
  }
};

}  // namespace encore::internal::gpu
