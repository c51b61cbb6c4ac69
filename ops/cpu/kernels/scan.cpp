// Running sums and products.

#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

/// Floats run in double, or a long sum would stop growing. Integers wrap round.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

template <class T>
void scan_slab(const ScanArgs& args, const T* x, T* out, Total<T>* totals) {
  const int64_t n = args.x.shape[1], inner = args.x.shape[2];
  const auto combined = [&](Total<T> total, T value) {
    return args.multiplies ? total * Total<T>(value) : total + Total<T>(value);
  };
  const Total<T> identity = args.multiplies ? 1 : 0;
  const int64_t step = args.backwards ? -inner : inner;
  int64_t at = args.backwards ? (n - 1) * inner : 0;
  if (inner == 1) {  // so that the total stays in a register
    Total<T> total = identity;
    for (int64_t j = 0; j < n; ++j, at += step) out[at] = T(total = combined(total, x[at]));
    return;
  }
  std::fill_n(totals, inner, identity);
  for (int64_t j = 0; j < n; ++j, at += step) {
    for (int64_t i = 0; i < inner; ++i) out[at + i] = T(totals[i] = combined(totals[i], x[at + i]));
  }
}

}  // namespace

void CpuBackend::scan(const ScanArgs& args) {
  const int64_t slab = args.x.shape.product(1, 3);
  with_compute_type(args.x.dtype, [&]<class T>(T) {
    for_ranges(args.x.shape[0], slab, [&](int64_t begin, int64_t end) {
      const Rows<T> x(args.x, slab), out(args.out, slab);
      const Scratch<Total<T>> totals(args.x.shape[2]);
      for (int64_t i = begin; i < end; ++i)
        out.write(i, [&](T* to) { scan_slab(args, x.read(i), to, totals.data()); });
    });
  });
}

}  // namespace encore::internal::cpu_kernels
