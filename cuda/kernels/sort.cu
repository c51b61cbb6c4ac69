// A merge sort of each row. An element's place among the merged runs is the count of those that
// come before it, which its thread finds by a binary search of each run.

#include <utility>

#include <encore/core/internal/order.h>
#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

constexpr int64_t merged_runs = 16;

struct Merge {
  Array x;
  int64_t rows, n;
  bool descending;
  /// [rows, n]: columns, in sorted runs of `run`. Null for runs of one.
  const int64_t* from;
  int64_t run;
  /// [rows, count]. What falls beyond is not written.
  int64_t* to;
  int64_t count;

  __device__ int64_t column(int64_t row, int64_t i) const {
    return from != nullptr ? global(from + (row * n + i)) : i;
  }
  __device__ int64_t key(int64_t row, int64_t column) const {
    return x.dtype >= DType::f16 ? sort_key(x[row * n + column], descending)
                                 : sort_key(x.load<int64_t>(row * n + column), descending);
  }
};

__global__ void merge_kernel(const Merge p) {
  for (int64_t item = first_item(); item < p.rows * p.n; item += item_step()) {
    const int64_t row = item / p.n, i = item % p.n, begin = i - i % (p.run * merged_runs);
    const int64_t column = p.column(row, i), key = p.key(row, column);
    const int64_t end = smaller(begin + p.run * merged_runs, p.n);
    int64_t place = begin;
    for (int64_t start = begin; start < end && place < p.count; start += p.run) {
      int64_t low = start;
      for (int64_t high = smaller(start + p.run, end); low < high;) {
        const int64_t middle = (low + high) / 2, other = p.column(row, middle);
        const int64_t other_key = p.key(row, other);
        if (other_key < key || (other_key == key && other < column)) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      place += low - start;
    }
    if (place < p.count) global(p.to + (row * p.count + place)) = column;
  }
}

}  // namespace

void sort(Context& context, const SortArgs& args) {
  const int64_t rows = args.x.shape[0], n = args.x.shape[1];
  Merge p{args.x, rows, n, args.descending, nullptr, 1, nullptr, n};
  int64_t* spare = nullptr;
  for (; p.run * merged_runs < n; p.run *= merged_runs) {
    if (p.to == nullptr) p.to = context.scratch<int64_t>(rows * n);
    launch(context, "sort", merge_kernel, thread_per_item(rows * n), p);
    p.from = p.to;
    std::swap(p.to, spare);
  }
  p.to = static_cast<int64_t*>(args.columns.data);
  p.count = args.columns.shape[1];
  launch(context, "sort", merge_kernel, thread_per_item(rows * n), p);
}

}  // namespace encore::internal::gpu
