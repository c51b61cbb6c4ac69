// Attention of single queries over a cache. It reads each key and value once, and computes little.

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

template <class T>
[[gnu::flatten]] T dot(int64_t count, const T* a, const T* b) {
  T total = 0;
  int64_t i = 0;
  if constexpr (std::is_same_v<T, float>) {
    Floats sums = 0;
    for (; i + Floats::width <= count; i += Floats::width) sums = sums + load(a + i) * load(b + i);
    total = packets::predux(sums.packet);
  }
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

/// `out` is the sum of `weights[i] * lines[i]`, which stays in registers.
template <class T>
[[gnu::flatten]] void mix(int64_t size, T* out, int64_t count, const T* weights,
                          const T* const* lines) {
  int64_t at = 0;
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t chains = 4, width = Floats::width;
    for (; at + chains * width <= size; at += chains * width) {
      std::array<Floats, chains> sums{0, 0, 0, 0};
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t j = 0; j < chains; ++j)
          sums[j] = sums[j] + load(lines[i] + at + j * width) * weights[i];
      }
      for (int64_t j = 0; j < chains; ++j) store(out + at + j * width, sums[j]);
    }
  }
  std::fill(out + at, out + size, T(0));
  for (int64_t i = 0; at < size && i < count; ++i) {
    transform(
        size - at, out + at,
        [weight = weights[i]](auto sum, auto value) { return sum + value * weight; }, out + at,
        lines[i] + at);
  }
}

template <class T>
void attend(const CachedAttentionArgs& args, int64_t row, int64_t head) {
  const int64_t size = args.q.shape[2];
  const int64_t keys = args.lengths ? *data_if<int64_t>(args.lengths, row) : args.slots.shape[1];
  const Scratch<T> buffer(2 * size + keys + (is_half(args.k.dtype) ? keys * size : 0));
  const Scratch<const T*> lines(keys);
  T* const out = buffer.data();
  T* const weights = out + 2 * size;
  const int64_t place = (row * args.q.shape[1] + head) * size;
  const T* q = read_line(args.q, place, size, 1, out + size);
  const auto find_lines = [&, slots = data_if<int64_t>(args.slots, row * args.slots.strides[0]),
                           slot_step = args.slots.strides[1], slot_stride = args.k.strides[0],
                           head_start = head * args.k.strides[1]](const View& cache) {
    const T* direct = data_if<T>(cache);
    for (int64_t key = 0; key < keys; ++key) {
      const int64_t offset = slots[key * slot_step] * slot_stride + head_start + key * size;
      lines[key] = direct != nullptr
                       ? direct + offset
                       : read_line(cache, offset, size, 1, weights + keys + key * size);
    }
  };

  if (args.bias) {
    load_line(args.bias, head * args.bias.strides[0], keys, args.bias.strides[1], weights);
  } else {
    std::fill_n(weights, keys, T(0));
  }
  find_lines(args.k);
  const auto scale = static_cast<T>(args.scale);
  for (int64_t key = 0; key < keys; ++key) weights[key] += scale * dot(size, q, lines[key]);

  const T top = max_of(keys, weights);
  const int64_t seen = top == minus_infinity<T> ? 0 : keys;
  transform(
      seen, weights, [=](auto score) { return exp(score - top); }, weights);
  transform(
      seen, weights, [total = sum_of(seen, weights)](auto weight) { return weight / total; },
      weights);
  find_lines(args.v);
  mix(size, out, seen, weights, lines.data());
  store_line(args.out, place, size, 1, out);
}

}  // namespace

void CpuBackend::cached_attention(const CachedAttentionArgs& args) {
  const int64_t rows = args.q.shape[0];
  with_float_type(args.q.dtype, [&]<class T>(T) {
    // Head by head: neighbouring rows are beams of one input, and find its keys in the CPU's cache.
    for_ranges(rows * args.q.shape[1], 2 * args.slots.shape[1] * args.q.shape[2],
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) attend<T>(args, i % rows, i / rows);
               });
  });
}

}  // namespace encore::internal::cpu_kernels
