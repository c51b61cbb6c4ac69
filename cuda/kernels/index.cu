// Gather, and its gradient without atomics.

#include <bit>
#include <utility>

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>
#include <encore/cuda/libraries/operand.h>

namespace encore::internal::gpu {
namespace {

struct Indexing {
  Array table, index, picked;
  int64_t outer, n, m, inner;
  int64_t index_strides[3];

  __device__ int64_t row(int64_t o, int64_t j, int64_t i) const {
    return index.at<int64_t>(o * index_strides[0] + j * index_strides[1] + i * index_strides[2]);
  }
};

Indexing indexing_of(const IndexArgs& args) {
  const Shape& table = args.table.shape;
  const Shape& strides = args.index.strides;
  return {args.table, args.index,           args.picked, table[0],
          table[1],   args.picked.shape[1], table[2],    {strides[0], strides[1], strides[2]}};
}

/// `Bits` is an element, or several that share an index. `inner` counts those.
template <class Bits>
__global__ void gather_kernel(const Indexing p) {
  for (int64_t at = first_item(); at < p.outer * p.m * p.inner; at += item_step()) {
    const int64_t i = at % p.inner, j = at / p.inner % p.m, o = at / p.inner / p.m;
    const int64_t row = p.row(o, j, i);
    p.picked.at<Bits>(at) = row < 0 ? Bits{} : p.table.at<Bits>((o * p.n + row) * p.inner + i);
  }
}

/// The rows of a column are dealt out to `owners` threads, a power of two. Each reads all of the
/// column's indices in order, and adds what falls on its own rows.
template <class T>
__global__ void scatter_add_kernel(const Indexing p, int64_t owners, bool overwrites) {
  for (int64_t item = first_item(); item < p.outer * owners * p.inner; item += item_step()) {
    const int64_t i = item % p.inner, owner = item / p.inner % owners, o = item / p.inner / owners;
    for (int64_t j = 0; j < p.m; ++j) {
      const int64_t row = p.row(o, j, i);
      if ((row & (owners - 1)) != owner) continue;
      const int64_t place = (o * p.n + row) * p.inner + i;
      const T value = p.picked.load<T>((o * p.m + j) * p.inner + i);
      p.table.at<T>(place) = overwrites ? value : formulas::plus<T>(p.table.at<T>(place), value);
    }
  }
}

/// The picks of whole rows, as an embedding makes them, ordered by row and then by `j`.
struct Picks {
  /// `row << bits | j`.
  const int64_t* keys;
  int bits;

  ENCORE_INLINE int64_t row(int64_t i) const { return global(keys + i) >> bits; }
  ENCORE_INLINE int64_t pick(int64_t i) const {
    return global(keys + i) & ((int64_t{1} << bits) - 1);
  }
};

constexpr int first_run = max_threads;
constexpr int64_t merged_runs = 32;

/// A block sorts a run. Here and in merging, a key's place is the count of smaller ones.
__global__ void __launch_bounds__(first_run)
    sort_runs_kernel(const Indexing p, const int bits, int64_t* to) {
  ENCORE_SHARED(int64_t[first_run], keys);
  for (int64_t begin = int64_t{blockIdx.x} * first_run; begin < p.m; begin += item_step()) {
    const auto count = static_cast<int>(smaller(first_run, p.m - begin));
    const int64_t j = begin + thread_index(), key = j < p.m ? p.row(0, j, 0) << bits | j : 0;
    shared(&keys[thread_index()]) = key;
    __syncthreads();
    int place = 0;
    ENCORE_UNROLL_BY_4
    for (int i = 0; i < count; ++i) place += shared(&keys[i]) < key ? 1 : 0;
    if (j < p.m) global(to + (begin + place)) = key;
    __syncthreads();
  }
}

/// Merges sorted runs of `run` keys.
__global__ void merge_picks_kernel(const Indexing p, const int64_t* from, int64_t* to,
                                   int64_t run) {
  for (int64_t i = first_item(); i < p.m; i += item_step()) {
    const int64_t key = global(from + i), begin = i - i % (run * merged_runs);
    const int64_t end = smaller(begin + run * merged_runs, p.m);
    int64_t place = begin;
    for (int64_t start = begin; start < end; start += run) {
      int64_t low = start;
      for (int64_t high = smaller(start + run, end); low < high;) {
        const int64_t middle = (low + high) / 2;
        if (global(from + middle) < key) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      place += low - start;
    }
    global(to + place) = key;
  }
}

Picks sort_picks(Context& context, const Indexing& p) {
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(p.m)));
  int64_t *sorted = context.scratch<int64_t>(2 * p.m), *spare = sorted + p.m;
  launch(context, "scatter_add", sort_runs_kernel, {ceil_div(p.m, first_run), first_run}, p, bits,
         sorted);
  for (int64_t run = first_run; run < p.m; run *= merged_runs) {
    launch(context, "scatter_add", merge_picks_kernel, thread_per_item(p.m), p, sorted, spare, run);
    std::swap(sorted, spare);
  }
  return {sorted, bits};
}

/// The first pick of a row adds them all, with a pack to a thread. Padding may be half of a batch's
/// tokens, so it loads several picks before it waits for one. That takes a dtype known at compile
/// time.
template <DType Picked>
__global__ void add_rows_kernel(const Indexing p, const Picks picks) {
  constexpr int together = 8;
  Array picked = p.picked;
  picked.dtype = Picked;
  const int64_t packs = p.inner / pack_size;
  for (int64_t item = first_item(); item < p.outer * p.m * packs; item += item_step()) {
    const int64_t column = item % packs * pack_size, o = item / packs / p.m;
    int64_t i = item / packs % p.m;
    const int64_t row = picks.row(i), place = (o * p.n + row) * p.inner + column;
    if (i > 0 && picks.row(i - 1) == row) continue;
    Pack sums = p.table.load_pack(place);
    const auto add = [&](int64_t at) {
      const Pack pack = picked.load_pack((o * p.m + picks.pick(at)) * p.inner + column);
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) sums[j] += pack[j];
    };
    for (; i + together <= p.m && picks.row(i + together - 1) == row; i += together) {
      ENCORE_UNROLL
      for (int k = 0; k < together; ++k) add(i + k);
    }
    for (; i < p.m && picks.row(i) == row; ++i) add(i);
    p.table.set_pack(place, sums);
  }
}

void add_rows(Context& context, const Indexing& p) {
  auto* kernel = add_rows_kernel<DType::f32>;
  if (p.picked.dtype == DType::bf16) kernel = add_rows_kernel<DType::bf16>;
  if (p.picked.dtype == DType::f16) kernel = add_rows_kernel<DType::f16>;
  launch(context, "scatter_add", kernel, thread_per_item(p.outer * p.m * p.inner / pack_size), p,
         sort_picks(context, p));
}

}  // namespace

void gather(Context& context, const IndexArgs& args) {
  Indexing p = indexing_of(args);
  int64_t bytes = size_of(args.table.dtype);
  if (p.index_strides[2] == 0) {
    const int64_t row_bytes = p.inner * bytes;
    bytes = std::min(
        {alignment_of(row_bytes), alignment_of(p.table.data), alignment_of(p.picked.data)});
    p.inner = row_bytes / bytes;
  }
  auto* kernel = gather_kernel<uint4>;
  if (bytes == 8) kernel = gather_kernel<uint64_t>;
  if (bytes == 4) kernel = gather_kernel<uint32_t>;
  if (bytes == 2) kernel = gather_kernel<uint16_t>;
  if (bytes == 1) kernel = gather_kernel<uint8_t>;
  launch(context, "gather", kernel, thread_per_item(p.outer * p.m * p.inner), p);
}

void scatter_add(Context& context, const IndexArgs& args) {
  constexpr int64_t wanted_threads = 1 << 17, least_additions = 8;
  const Indexing p = indexing_of(args);
  const bool picks_rows = (p.outer == 1 || p.index_strides[0] == 0) && p.index_strides[2] == 0;
  const bool adds_floats = p.table.dtype == DType::f32 && !args.overwrites;
  if (picks_rows && adds_floats && are_packed(p.inner, {p.table, p.picked}))
    return add_rows(context, p);
  const int64_t columns = p.outer * p.inner;
  const int64_t limit = std::min({p.n, p.m / least_additions, wanted_threads / columns});
  int64_t owners = 1;
  while (2 * owners <= limit) owners *= 2;
  launch(context, "scatter_add",
         p.table.dtype == DType::f32 ? scatter_add_kernel<float> : scatter_add_kernel<int64_t>,
         thread_per_item(columns * owners), p, owners, args.overwrites);
}

}  // namespace encore::internal::gpu
