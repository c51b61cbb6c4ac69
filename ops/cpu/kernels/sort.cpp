// Orders the columns of each row.

#include <encore/core/internal/order.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

struct Entry {
  int64_t key, column;

  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : column < other.column;
  }
};

/// Brings the least `count` to the front, in order.
void order_first(Entry* entries, int64_t n, int64_t count) {
  constexpr int64_t few = 16;  // beyond this share, a heap is slower than partitioning
  if (count * few <= n) return std::partial_sort(entries, entries + count, entries + n);
  std::nth_element(entries, entries + count, entries + n);
  std::sort(entries, entries + count);
}

}  // namespace

void CpuBackend::sort(const SortArgs& args) {
  const int64_t n = args.x.shape[1], count = args.columns.shape[1];
  with_compute_type(args.x.dtype, [&]<class T>(T) {
    for_ranges(args.x.shape[0], 16 * n, [&](int64_t begin, int64_t end) {
      const Rows<T> rows(args.x, n);
      const Scratch<Entry> entries(n);
      for (int64_t row = begin; row < end; ++row) {
        const T* values = rows.read(row);
        for (int64_t i = 0; i < n; ++i) entries[i] = {sort_key(values[i], args.descending), i};
        order_first(entries.data(), n, count);
        auto* columns = data_if<int64_t>(args.columns, row * count);
        for (int64_t i = 0; i < count; ++i) columns[i] = entries[i].column;
      }
    });
  });
}

}  // namespace encore::internal::cpu_kernels
