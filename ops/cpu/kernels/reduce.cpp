#include <array>

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

using Kind = ReduceArgs::Kind;
constexpr int64_t chunk = 512;

/// Short runs are summed in `T`, and the runs in this, so that error does not grow with the length.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

template <class T>
void store_sums(const ReduceArgs& args, int64_t offset, int64_t count, Total<T>* totals) {
  if constexpr (!std::is_integral_v<T>) {
    for (int64_t i = 0; i < count; ++i) totals[i] /= args.divisor;
  }
  store_line(args.out, offset, count, 1, totals);
}

template <class T>
void sum_row(const ReduceArgs& args, int64_t row) {
  const int64_t n = args.x.shape[1];
  T buffer[chunk];
  Total<T> total = 0;
  for (int64_t i = 0; i < n; i += chunk) {
    const int64_t count = std::min(chunk, n - i);
    const T part = sum_of(count, read_line(args.x, row * n + i, count, 1, buffer));
    total = formulas::plus<Total<T>>(total, part);
  }
  store_sums<T>(args, row, 1, &total);
}

template <class T>
void sum_columns(const ReduceArgs& args, int64_t outer, int64_t first, int64_t count) {
  constexpr int64_t run = 32;
  const int64_t n = args.x.shape[1];
  const int64_t inner = args.x.shape[2];
  T buffer[chunk];
  T part[chunk];
  Total<T> totals[chunk];
  std::fill_n(totals, count, 0);
  for (int64_t start = 0; start < n; start += run) {
    std::fill_n(part, count, T(0));
    for (int64_t i = start; i < std::min(n, start + run); ++i) {
      add_to(count, part, read_line(args.x, (outer * n + i) * inner + first, count, 1, buffer));
    }
    for (int64_t j = 0; j < count; ++j) totals[j] = formulas::plus<Total<T>>(totals[j], part[j]);
  }
  store_sums<T>(args, outer * inner + first, count, totals);
}

template <class T>
void find_extreme(const ReduceArgs& args, int64_t outer, int64_t column) {
  const int64_t n = args.x.shape[1];
  const int64_t inner = args.x.shape[2];
  const bool largest = args.kind == Kind::max || args.kind == Kind::argmax;
  T buffer[chunk];
  T best = 0;
  int64_t where = -1;
  for (int64_t start = 0; start < n; start += chunk) {
    const int64_t count = std::min(chunk, n - start);
    const T* values = read_line(args.x, (outer * n + start) * inner + column, count, inner, buffer);
    for (int64_t i = 0; i < count && !std::isnan(best); ++i) {
      if (where >= 0 && (largest ? values[i] <= best : values[i] >= best)) continue;
      best = values[i];
      where = start + i;
    }
  }
  if (args.kind == Kind::max || args.kind == Kind::min) {
    store_line(args.out, outer * inner + column, 1, 1, &best);
  } else {
    store_line(args.out, outer * inner + column, 1, 1, &where);
  }
}

}  // namespace

void CpuBackend::reduce(const ReduceArgs& args) {
  const int64_t inner = args.x.shape[2];
  const int64_t width = args.kind == Kind::sum ? std::min(inner, chunk) : 1;
  const int64_t strips = ceil_div(inner, width);
  with_compute_type(args.x.dtype, [&]<class T>(T) {
    for_ranges(args.x.shape[0] * strips, args.x.shape[1] * width, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t first = item % strips * width;
        if (args.kind != Kind::sum) {
          find_extreme<T>(args, item / strips, first);
        } else if (inner == 1) {
          sum_row<T>(args, item);
        } else {
          sum_columns<T>(args, item / strips, first, std::min(width, inner - first));
        }
      }
    });
  });
}

}  // namespace encore::internal::cpu_kernels
