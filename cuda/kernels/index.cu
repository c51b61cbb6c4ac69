// Gather, and its gradient without atomics.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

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

/// `Bits` is any type as wide as the elements.
template <class Bits>
__global__ void gather_kernel(const Indexing p) {
  for (int64_t at = first_item(); at < p.outer * p.m * p.inner; at += item_step()) {
    const int64_t i = at % p.inner, j = at / p.inner % p.m, o = at / p.inner / p.m;
    p.picked.at<Bits>(at) = p.table.at<Bits>((o * p.n + p.row(o, j, i)) * p.inner + i);
  }
}

/// The rows of a column are dealt out to `owners` threads, a power of two. Each reads all of the
/// column's indices in order, and adds what falls on its own rows.
__global__ void scatter_add_kernel(const Indexing p, int64_t owners) {
  for (int64_t item = first_item(); item < p.outer * owners * p.inner; item += item_step()) {
    const int64_t i = item % p.inner, owner = item / p.inner % owners, o = item / p.inner / owners;
    for (int64_t j = 0; j < p.m; ++j) {
      const int64_t row = p.row(o, j, i);
      if ((row & (owners - 1)) != owner) continue;
      p.table.at<float>((o * p.n + row) * p.inner + i) += p.picked[(o * p.m + j) * p.inner + i];
    }
  }
}

}  // namespace

void gather(Context& context, const IndexArgs& args) {
  const int64_t bytes = size_of(args.table.dtype);
  auto* kernel = gather_kernel<uint64_t>;
  if (bytes == 4) kernel = gather_kernel<uint32_t>;
  if (bytes == 2) kernel = gather_kernel<uint16_t>;
  if (bytes == 1) kernel = gather_kernel<uint8_t>;
  launch(context, "gather", kernel, thread_per_item(args.picked.shape.numel()), indexing_of(args));
}

void scatter_add(Context& context, const IndexArgs& args) {
  constexpr int64_t wanted_threads = 1 << 17, least_additions = 8;
  const Indexing p = indexing_of(args);
  const int64_t columns = p.outer * p.inner;
  const int64_t limit = std::min({p.n, p.m / least_additions, wanted_threads / columns});
  int64_t owners = 1;
  while (2 * owners <= limit) owners *= 2;
  launch(context, "scatter_add", scatter_add_kernel, thread_per_item(columns * owners), p, owners);
}

}  // namespace encore::internal::gpu
