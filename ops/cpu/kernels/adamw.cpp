#include <algorithm>
#include <span>
#include <vector>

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
  static constexpr T zeros[chunk]{};
  const T* grad = entry.grad ? read_line(entry.grad, first, count, 1, grad_buffer) : zeros;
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

/// Where each view's chunks begin, when those of all are numbered in turn, and then their count.
std::vector<int64_t> first_chunks(std::span<const View> parts, int64_t size) {
  std::vector<int64_t> firsts{0};
  for (const View& part : parts) firsts.push_back(firsts.back() + ceil_div(part.shape[0], size));
  return firsts;
}

/// Calls `body(chunk's number, part, first element, count)` for each chunk of `size`, in parallel.
template <class Body>
void for_chunks(std::span<const View> parts, int64_t size, const Body& body) {
  const std::vector<int64_t> firsts = first_chunks(parts, size);
  for_ranges(firsts.back(), size, [&](int64_t begin, int64_t end) {
    auto next = std::ranges::upper_bound(firsts, begin);
    for (int64_t i = begin; i < end; ++i) {
      if (i == *next) ++next;
      const View& part = parts[next - firsts.begin() - 1];
      const int64_t first = (i - next[-1]) * size;
      body(i, part, first, std::min(size, part.shape[0] - first));
    }
  });
}

}  // namespace

void CpuBackend::sum_squares(const SquaresArgs& args) {
  const auto add_up = [&](int64_t i, const View& part, int64_t first, int64_t count) {
    double sum = 0;
    with_float_type(part.dtype, [&]<class T>(T) {
      T buffer[chunk];
      for (int64_t done = 0; done < count; done += chunk) {
        const int64_t n = std::min(chunk, count - done);
        sum += sum_of(
            n, [](auto x) { return x * x; }, read_line(part, first + done, n, 1, buffer));
      }
    });
    store_line(args.sums, i, 1, 1, &sum);
  };
  for_chunks(args.parts, args.chunk, add_up);
}

void CpuBackend::scale(const ScaleArgs& args) {
  const auto multiply = [&](int64_t, const View& part, int64_t first, int64_t count) {
    with_float_type(part.dtype, [&]<class T>(T) {
      T buffer[chunk];
      T* values = line_or(part, first, 1, buffer);
      transform(
          count, values, [factor = Lanes<T>(args.factor)](Lanes<T> x) { return x * factor; },
          read_line(part, first, count, 1, buffer));
      store_line(part, first, count, 1, values);
    });
  };
  for_chunks(args.parts, chunk, multiply);
}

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
