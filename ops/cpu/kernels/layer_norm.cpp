#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

/// Writes `(x - mean) / deviation`, and returns `1 / deviation`.
template <class T>
T standardize(const NormArgs& args, int64_t n, const T* x, T* out) {
  const T mean = args.subtract_mean ? sum_of(n, x) / T(n) : T(0);
  const T variance = sum_of(
                         n, [=](auto v) { return (v - mean) * (v - mean); }, x) /
                     T(n);
  const T scale = 1 / std::sqrt(variance + T(args.epsilon));
  transform(
      n, out, [=](auto v) { return (v - mean) * scale; }, x);
  return scale;
}

template <class T>
void forward(const NormArgs& args, int64_t begin, int64_t end) {
  const int64_t n = args.x.shape[1];
  const Rows<T> xs(args.x, n);
  const Rows<T> ys(args.y, n);
  for (int64_t row = begin; row < end; ++row) {
    ys.write(row, [&](T* y) {
      standardize(args, n, xs.read(row), y);
      if (args.weight) transform(n, y, times, y, data_if<T>(args.weight));
      if (args.bias) add_to(n, y, data_if<T>(args.bias));
    });
  }
}

/// Also adds these rows' shares of the parameters' gradients to `dweight` and `dbias`.
template <class T>
void backward(const NormArgs& args, int64_t begin, int64_t end, T* dweight, T* dbias) {
  const int64_t n = args.x.shape[1];
  const Rows<T> xs(args.x, n);
  const Rows<T> dys(args.dy, n);
  const Rows<T> dxs(args.dx, n);
  const Scratch<T> buffer(2 * n);
  T* z = buffer.data();
  T* before = z + n;
  for (int64_t row = begin; row < end; ++row) {
    const T scale = standardize(args, n, xs.read(row), z);
    const T* dy = dys.read(row);
    if (args.dweight) {
      transform(
          n, dweight, [](auto sum, auto g, auto v) { return sum + g * v; }, dweight, dy, z);
    }
    if (args.dbias) add_to(n, dbias, dy);
    if (!args.dx) continue;
    if (args.adds_to_dx) load_line(args.dx, row * n, n, 1, before);
    dxs.write(row, [&](T* dx) {
      if (args.weight) transform(n, dx, times, dy, data_if<T>(args.weight));
      const T* dz = args.weight ? dx : dy;
      const T mean = args.subtract_mean ? sum_of(n, dz) / T(n) : T(0);
      const T along = sum_of(n, times, dz, z) / T(n);
      transform(
          n, dx, [=](auto g, auto v) { return (g - mean - v * along) * scale; }, dz, z);
      if (args.adds_to_dx) add_to(n, dx, before);
    });
  }
}

}  // namespace

void CpuBackend::layer_norm(const NormArgs& args) {
  with_float_type(args.x.dtype, [&]<class T>(T) {
    for_ranges(args.x.shape[0], args.x.shape[1],
               [&](int64_t begin, int64_t end) { forward<T>(args, begin, end); });
  });
}

void CpuBackend::layer_norm_grad(const NormArgs& args) {
  const int64_t rows = args.x.shape[0];
  const int64_t n = args.x.shape[1];
  const int64_t parts = std::clamp<int64_t>(rows / 32, 1, 128);
  with_float_type(args.x.dtype, [&]<class T>(T) {
    const Scratch<T> buffer(parts * 2 * n);
    T* sums = buffer.data();
    for_ranges(parts, rows / parts * n, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        T* own = sums + part * 2 * n;
        std::fill_n(own, 2 * n, T(0));
        backward(args, rows * part / parts, rows * (part + 1) / parts, own, own + n);
      }
    });
    for (int64_t part = 1; part < parts; ++part) add_to(2 * n, sums, sums + part * 2 * n);
    if (args.dweight) store_line(args.dweight, 0, n, 1, sums);
    if (args.dbias) store_line(args.dbias, 0, n, 1, sums + n);
  });
}

}  // namespace encore::internal::cpu_kernels
