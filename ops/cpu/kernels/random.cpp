#include <bit>
#include <cstring>

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/map.h>
#include <encore/ops/cpu/kernels/random.h>

namespace encore::internal::cpu_kernels {
namespace {

constexpr int64_t chunk = 1024;

#if defined(__AVX512F__)
constexpr int64_t blocks_at_once = 32;

/// As the AVX2 form below, at twice the width.
void philox_batch(RandomKey key, uint64_t first, RandomBits* out) {
  constexpr int chains = blocks_at_once / 8;
  using Wide [[gnu::vector_size(64)]] = uint64_t;
  const auto widening_product = [](Wide value, uint64_t factor) {
    return Wide(_mm512_mul_epu32(__m512i(value), __m512i(Wide{} + factor)));
  };
  Wide x[chains], y[chains], z[chains], w[chains];
  for (int i = 0; i < chains; ++i) {
    x[i] = Wide{0, 4, 1, 5, 2, 6, 3, 7} + (first + uint64_t{8} * i);
    y[i] = x[i] >> 32;
    z[i] = Wide{} + key.offset;
    w[i] = z[i] >> 32;
  }
  for (uint64_t round = 0; round < philox_rounds; ++round) {
    for (int i = 0; i < chains; ++i) {
      const Wide p = widening_product(x[i], philox_multiplier_x),
                 q = widening_product(z[i], philox_multiplier_z);
      x[i] = (q >> 32) ^ y[i] ^ (key.seed + round * philox_step_low);
      z[i] = (p >> 32) ^ w[i] ^ ((key.seed >> 32) + round * philox_step_high);
      y[i] = q;
      w[i] = p;
    }
  }
  for (int i = 0; i < chains; ++i, out += 8) {
    const auto xy = __m512i((x[i] & UINT32_MAX) | y[i] << 32);
    const auto zw = __m512i((z[i] & UINT32_MAX) | w[i] << 32);
    _mm512_storeu_si512(out, _mm512_unpacklo_epi64(xy, zw));
    _mm512_storeu_si512(out + 4, _mm512_unpackhi_epi64(xy, zw));
  }
}
#elif defined(__AVX2__)
constexpr int64_t blocks_at_once = 16;

/// `philox` for a batch of blocks. Each 64-bit lane holds one word of one block in its low half,
/// which is what the widening multiply reads, and four independent chains hide its latency.
void philox_batch(RandomKey key, uint64_t first, RandomBits* out) {
  constexpr int chains = blocks_at_once / 4;
  const auto all = [](uint64_t value) { return _mm256_set1_epi64x(static_cast<int64_t>(value)); };
  const auto high_half = [](__m256i value) { return _mm256_shuffle_epi32(value, 0xF5); };
  __m256i x[chains], y[chains], z[chains], w[chains];
  for (int i = 0; i < chains; ++i) {
    x[i] = _mm256_add_epi64(all(first + uint64_t{4} * i), _mm256_setr_epi64x(0, 2, 1, 3));
    y[i] = high_half(x[i]);
    z[i] = all(key.offset);
    w[i] = all(key.offset >> 32);
  }
  __m256i low = all(key.seed);
  __m256i high = all(key.seed >> 32);
  for (int round = 0; round < philox_rounds; ++round) {
    for (int i = 0; i < chains; ++i) {
      const __m256i p = _mm256_mul_epu32(x[i], all(philox_multiplier_x));
      const __m256i q = _mm256_mul_epu32(z[i], all(philox_multiplier_z));
      x[i] = high_half(q) ^ y[i] ^ low;
      z[i] = high_half(p) ^ w[i] ^ high;
      y[i] = q;
      w[i] = p;
    }
    low = _mm256_add_epi32(low, all(philox_step_low));
    high = _mm256_add_epi32(high, all(philox_step_high));
  }
  auto* blocks = reinterpret_cast<__m256i*>(out);
  for (int i = 0; i < chains; ++i) {
    const __m256i xy = _mm256_blend_epi32(x[i], _mm256_slli_epi64(y[i], 32), 0xAA);
    const __m256i zw = _mm256_blend_epi32(z[i], _mm256_slli_epi64(w[i], 32), 0xAA);
    _mm256_storeu_si256(blocks++, _mm256_unpacklo_epi64(xy, zw));
    _mm256_storeu_si256(blocks++, _mm256_unpackhi_epi64(xy, zw));
  }
}
#else
constexpr int64_t blocks_at_once = 4;

void philox_batch(RandomKey key, uint64_t first, RandomBits* out) {
  for (int64_t i = 0; i < blocks_at_once; ++i) out[i] = philox(key, first + i);
}
#endif

/// Fills `out` four elements at a time, which share a block of random bits: `make(block)` gives a
/// function from a lane to its float, double or int64_t.
template <class Make>
void generate_with(const View& out, const Make& make) {
  const int64_t n = out.shape[0];
  for_ranges(ceil_div(n, chunk), chunk, [&](int64_t begin, int64_t end) {
    decltype(make(0)(0)) values[chunk];
    for (int64_t first = begin * chunk; first < std::min(n, end * chunk); first += chunk) {
      const int64_t count = std::min(chunk, n - first);
      for (int64_t i = 0; i < count; i += 4) {
        const auto value = make((first + i) / 4);
        for (int lane = 0; lane < 4; ++lane) values[i + lane] = value(lane);
      }
      store_line(out, first, count, 1, values);
    }
  });
}

}  // namespace

template <class T>
void dropout_factors(const DropoutMask& mask, uint64_t first_block, int64_t count, T* factors) {
  static_assert(std::endian::native == std::endian::little, "lanes are read as 16-bit words");
  constexpr int64_t batch = blocks_at_once * dropout_lanes;
  const auto scale = static_cast<T>(mask.scale);
  const auto threshold = static_cast<int32_t>(mask.threshold);
  for (int64_t first = 0; first < count; first += batch) {
    RandomBits bits[blocks_at_once];
    philox_batch(mask.key, first_block + first / dropout_lanes, bits);
    uint16_t lanes[batch];
    std::memcpy(lanes, bits, sizeof lanes);
    const int64_t used = std::min(batch, count - first);
    for (int64_t i = 0; i < used; ++i) factors[first + i] = lanes[i] >= threshold ? scale : T(0);
  }
}

template void dropout_factors(const DropoutMask&, uint64_t, int64_t, float*);
template void dropout_factors(const DropoutMask&, uint64_t, int64_t, double*);

void CpuBackend::dropout(const DropoutArgs& args) {
  const int64_t n = args.x.shape[1];
  const int64_t chunks = ceil_div(n, chunk);
  with_float_type(args.x.dtype, [&]<class T>(T) {
    using V = Lanes<T>;
    const auto masked = [](V x, V factor) { return select(factor == V(0), V(0), x * factor); };
    const LineFunction<T> formula = line_function<T>(args.formula);
    for_ranges(args.x.shape[0] * chunks, std::min(n, chunk), [&](int64_t begin, int64_t end) {
      T factors[chunk];
      T buffer[chunk];
      T at_buffer[chunk];
      for (int64_t item = begin; item < end; ++item) {
        const int64_t column = item % chunks * chunk;
        const int64_t count = std::min(chunk, n - column);
        const int64_t offset = item / chunks * n + column;
        dropout_factors(args.mask, dropout_block(item / chunks, column, n), count, factors);
        T* out = line_or(args.out, offset, 1, factors);
        const T* x = read_line(args.x, offset, count, 1, buffer);
        if (args.formula != Formula::copy) {
          formula(count, buffer,
                  {x, args.at ? read_line(args.at, offset, count, 1, at_buffer) : x});
          x = buffer;
        }
        transform(count, out, masked, x, factors);
        if (args.residual) add_to(count, out, read_line(args.residual, offset, count, 1, buffer));
        store_line(args.out, offset, count, 1, out);
      }
    });
  });
}

void CpuBackend::generate(const GenerateArgs& args) {
  const auto a = static_cast<float>(args.a);
  const auto b = static_cast<float>(args.b);
  switch (args.kind) {
    case GenerateArgs::Kind::ramp:
      return generate_with(args.out, [&](int64_t block) {
        return [&args, block](int lane) {
          return args.a + args.b * static_cast<double>(4 * block + lane);
        };
      });
    case GenerateArgs::Kind::uniform:
      return generate_with(args.out, [&](int64_t block) {
        return [=, bits = philox(args.key, block)](int lane) {
          return a + b * uniform_value(bits, lane);
        };
      });
    case GenerateArgs::Kind::normal:
      return generate_with(args.out, [&](int64_t block) {
        return [=, bits = philox(args.key, block)](int lane) {
          return a + b * normal_value(bits, lane);
        };
      });
    case GenerateArgs::Kind::integer:
      return generate_with(args.out, [&](int64_t block) {
        return [&args, block](int lane) {
          return truncate(args.a) +
                 integer_value(philox(args.key, 4 * block + lane), truncate(args.b));
        };
      });
  }
}

}  // namespace encore::internal::cpu_kernels
