// Attention of single queries over a cache. It reads each key and value once, and computes little.

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

/// `scores[i] += scale * q · keys[i]`. Meanwhile it asks for `values`, which are read next.
template <class T>
[[gnu::flatten]] void add_scores(int64_t size, const T* q, int64_t count, const T* const* keys,
                                 const T* const* values, T scale, T* scores) {
  if constexpr (std::is_same_v<T, float>) {
    // The sums of a vector's worth of keys are transposed, so that they add up side by side.
    constexpr int64_t width = Floats::width;
    for (int64_t first = 0; first < count; first += width) {
      Square sums;
#pragma GCC unroll 16
      for (int64_t i = 0; i < width; ++i) {
        const int64_t key = std::min(first + i, count - 1);
        Floats sum = 0;
        int64_t at = 0;
        for (; at + 2 * width <= size; at += 2 * width) {
          __builtin_prefetch(values[key] + at, 0, 2);
          __builtin_prefetch(keys[std::min(key + 16, count - 1)] + at);
          sum = sum + load(q + at) * load(keys[key] + at);
          sum = sum + load(q + at + width) * load(keys[key] + at + width);
        }
        for (; at < size; at += width)
          sum = sum + load(q + at, 0, size - at) * load(keys[key] + at, 0, size - at);
        sums.packet[i] = sum.packet;
      }
      packets::ptranspose(sums);
      Floats total = 0;
      for (const Floats::Packet& part : sums.packet) total = total + part;
      store(scores + first, load(scores + first, 0, count - first) + total * scale, 0,
            count - first);
    }
  } else {
    for (int64_t i = 0; i < count; ++i) scores[i] += scale * sum_of(size, times, q, keys[i]);
  }
}

/// `out` is the sum of `weights[i] * lines[i]`, which stays in registers.
template <class T>
[[gnu::flatten]] void mix(int64_t size, T* out, int64_t count, const T* weights,
                          const T* const* lines) {
  int64_t at = 0;
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t width = Floats::width, chains = std::min<int64_t>(64 / width, 8);
    for (; at + chains * width <= size; at += chains * width) {
      Floats::Packet sums[chains]{};
      for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 8
        for (int64_t j = 0; j < chains; ++j)
          sums[j] = (load(lines[i] + at + j * width) * weights[i] + sums[j]).packet;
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
  const Scratch<T> buffer(2 * size + keys + (is_half(args.k.dtype) ? 2 * keys * size : 0));
  const Scratch<const T*> lines(2 * keys);
  T* const out = buffer.data();
  T* const weights = out + 2 * size;
  const int64_t place = (row * args.q.shape[1] + head) * size;
  const T* q = read_line(args.q, place, size, 1, out + size);
  const auto find_lines = [&, slots = data_if<int64_t>(args.slots, row * args.slots.strides[0]),
                           slot_step = args.slots.strides[1], slot_stride = args.k.strides[0],
                           head_start = head * args.k.strides[1]](const View& cache,
                                                                  int64_t first) {
    const T* direct = data_if<T>(cache);
    for (int64_t key = 0; key < keys; ++key) {
      const int64_t offset = slots[key * slot_step] * slot_stride + head_start + key * size;
      lines[first + key] = direct != nullptr ? direct + offset
                                             : read_line(cache, offset, size, 1,
                                                         weights + keys + (first + key) * size);
    }
  };

  if (args.bias) {
    load_line(args.bias, head * args.bias.strides[0], keys, args.bias.strides[1], weights);
  } else {
    std::fill_n(weights, keys, T(0));
  }
  find_lines(args.k, 0);
  find_lines(args.v, keys);
  const T* const* values = lines.data() + keys;
  add_scores(size, q, keys, lines.data(), values, static_cast<T>(args.scale), weights);

  const T top = max_of(keys, weights);
  const int64_t seen = top == minus_infinity<T> ? 0 : keys;
  transform(
      seen, weights, [=](auto score) { return exp(score - top); }, weights);
  transform(
      seen, weights, [total = sum_of(seen, weights)](auto weight) { return weight / total; },
      weights);
  mix(size, out, seen, weights, values);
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
