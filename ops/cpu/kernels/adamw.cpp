#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

/// Small enough that each value is read from memory once.
constexpr int64_t chunk = 512;

template <class T>
void update(const AdamWArgs& args, const AdamWArgs::Entry& entry, int64_t first, int64_t count) {
  using V = Lanes<T>;
  T grad_buffer[chunk];
  T weight_buffer[chunk];
  const T* grad = read_line(entry.grad, first, count, 1, grad_buffer);
  T* mean = data_if<T>(entry.mean, first);
  T* square = data_if<T>(entry.square, first);
  transform(
      count, mean, [rate = V(1 - args.beta1)](V m, V g) { return m + (g - m) * rate; }, mean, grad);
  transform(
      count, square,
      [keep = V(args.beta2), rate = V(1 - args.beta2)](V s, V g) {
        return s * keep + g * g * rate;
      },
      square, grad);

  const V decay(1 - entry.learning_rate * entry.weight_decay);
  const V step(entry.learning_rate / entry.mean_correction);
  const V unbias(1 / std::sqrt(entry.square_correction));
  const V epsilon(args.epsilon);
  T* weight = line_or(entry.weight, first, 1, weight_buffer);
  transform(
      count, weight,
      [=](V w, V m, V s) { return w * decay - step * m / (sqrt(s) * unbias + epsilon); },
      read_line(entry.weight, first, count, 1, weight_buffer), mean, square);
  store_line(entry.weight, first, count, 1, weight);
}

}  // namespace

void CpuBackend::adamw(const AdamWArgs& args) {
  for (const AdamWArgs::Entry& entry : args.entries) {
    const int64_t n = entry.weight.shape[0];
    with_float_type(entry.weight.dtype, [&]<class T>(T) {
      for_ranges(ceil_div(n, chunk), chunk, [&](int64_t begin, int64_t end) {
        for (int64_t first = begin * chunk; first < std::min(n, end * chunk); first += chunk) {
          update<T>(args, entry, first, std::min(chunk, n - first));
        }
      });
    });
  }
}

}  // namespace encore::internal::cpu_kernels
