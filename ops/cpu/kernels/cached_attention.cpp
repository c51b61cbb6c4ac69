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

template <class T>
void attend(const CachedAttentionArgs& args, int64_t row, int64_t head) {
  const int64_t size = args.q.shape[2];
  const int64_t keys = args.lengths ? *data_if<int64_t>(args.lengths, row) : args.slots.shape[1];
  const Scratch<T> buffer(3 * size + keys);
  T* const out = buffer.data();
  T* const line = out + size;
  T* const weights = out + 3 * size;
  const int64_t place = (row * args.q.shape[1] + head) * size;
  const T* q = read_line(args.q, place, size, 1, out + 2 * size);
  const int64_t* slots = data_if<int64_t>(args.slots, row * args.slots.strides[0]);
  const int64_t slot_step = args.slots.strides[1];
  const int64_t slot_stride = args.k.strides[0];
  const int64_t head_start = head * args.k.strides[1];
  const auto entry = [&](const View& cache, int64_t key) {
    return read_line(cache, slots[key * slot_step] * slot_stride + head_start + key * size, size, 1,
                     line);
  };

  if (args.bias) {
    load_line(args.bias, head * args.bias.strides[0], keys, args.bias.strides[1], weights);
  } else {
    std::fill_n(weights, keys, T(0));
  }
  for (int64_t key = 0; key < keys; ++key)
    weights[key] += T(args.scale) * dot(size, q, entry(args.k, key));

  std::fill_n(out, size, T(0));
  if (const T top = max_of(keys, weights); top != minus_infinity<T>) {
    transform(
        keys, weights, [=](auto score) { return exp(score - top); }, weights);
    const T share = 1 / sum_of(keys, weights);
    for (int64_t key = 0; key < keys; ++key) {
      const T weight = weights[key] * share;
      transform(
          size, out, [=](auto sum, auto value) { return sum + value * weight; }, out,
          entry(args.v, key));
    }
  }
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
