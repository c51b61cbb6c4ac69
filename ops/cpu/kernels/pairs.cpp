#include <bit>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include <encore/core/error.h>
#include <encore/ops/cpu/kernels/pairs.h>

namespace encore::internal::cpu_kernels {

namespace {

bool has_instruction() {
#ifdef __AVX512F__
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

}  // namespace

Dot dot_for_bf16() {
  static const Dot chosen = [] {
    const char* given = std::getenv("ENCORE_CPU_BF16");
    const std::string_view name = given != nullptr ? given : "";
    if (name.empty()) return has_instruction() ? Dot::pairs : Dot::floats;
    if (name != "widen" && name != "emulate")
      fail("ENCORE_CPU_BF16 is '", name, "', but it must be widen, emulate or empty");
    return name == "widen" ? Dot::floats : Dot::portable_pairs;
  }();
  return chosen;
}

Floats::Packet portable_dot(Floats::Packet a, Floats::Packet b, Floats::Packet sum) {
  const auto left = std::bit_cast<Floats::Words>(a), right = std::bit_cast<Floats::Words>(b);
  for (int64_t i = 0; i < Floats::width; ++i) {
    for (const int shift : {16, 0}) {
      const auto half = [&](uint32_t pair) {
        return flushed(std::bit_cast<float>(pair >> shift << 16));
      };
      sum[i] = flushed(std::fma(half(left[i]), half(right[i]), flushed(sum[i])));
    }
  }
  return sum;
}

void pair_rows(const Matrix& x, int64_t pair, int64_t rows, int64_t count, float* pairs) {
  const auto* even = static_cast<const uint16_t*>(x.from(2 * pair, 0).data);
  const bool is_whole = 2 * pair + 1 < rows;
  const uint16_t* odd = is_whole ? even + x.row_stride : even;
  const uint32_t mask = is_whole ? ~0U : 0xFFFFU;
  for (int64_t i = 0; i < count; ++i)
    pairs[i] = std::bit_cast<float>((even[i] | uint32_t{odd[i]} << 16) & mask);
}

bool lies_in_pairs(const Matrix& x, int64_t columns) {
  return x.column_stride == 1 && columns % 2 == 0 && x.row_stride % 2 == 0 &&
         reinterpret_cast<uintptr_t>(x.data) % sizeof(float) == 0;
}

Matrix paired_columns(const Matrix& x, int64_t rows, int64_t columns, float* buffer) {
  if (lies_in_pairs(x, columns)) return {static_cast<const float*>(x.data), x.row_stride / 2};
  const int64_t pairs = ceil_div(columns, 2);
  for (int64_t row = 0; row < rows; ++row) {
    buffer[(row + 1) * pairs - 1] = 0;
    std::memcpy(buffer + row * pairs, x.from(row, 0).data, columns * sizeof(uint16_t));
  }
  return {buffer, pairs};
}

}  // namespace encore::internal::cpu_kernels
