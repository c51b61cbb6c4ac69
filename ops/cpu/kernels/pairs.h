#pragma once

#include <cstdint>

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/product.h>

namespace encore::internal::cpu_kernels {

// Products of bf16 factors by dot-product instructions, which multiply two neighbours along the sum
// at once. Such a *pair* takes the place of a float, in memory and in a vector's lane.

/// What a lane of a product's factors holds, and how it is multiplied.
enum class Dot {
  floats,
  pairs,           // by `vdpbf16ps`
  portable_pairs,  // with that instruction's bits, slowly, on any processor
};

/// For two bf16 factors: by the processor, unless `ENCORE_CPU_BF16` chooses.
Dot dot_for_bf16();

/// The odd halves' product is added first. Each sum is rounded to nearest even, and denormals count
/// as zero, going in and coming out.
Floats::Packet portable_dot(Floats::Packet a, Floats::Packet b, Floats::Packet sum);

template <Dot How>
Floats::Packet add_products(Floats::Packet a, Floats::Packet b, Floats::Packet sum) {
  if constexpr (How == Dot::floats) return packets::pmadd(a, b, sum);
#ifdef __AVX512F__
  if constexpr (How == Dot::pairs) {
    // As assembly, so that the compiler may use the extension nowhere else.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
#endif
  return portable_dot(a, b, sum);
}

/// `count` pairs of rows `2 * pair` and `2 * pair + 1` of `x`, whose columns are neighbours. A row
/// from `rows` on counts as zeros.
void pair_rows(const Matrix& x, int64_t pair, int64_t rows, int64_t count, float* pairs);

/// Whether `x`, whose columns are neighbours, can be read in place as pairs of them.
bool lies_in_pairs(const Matrix& x, int64_t columns);
/// That matrix of pairs, or else a copy in `buffer`, with a zero after an odd last column.
Matrix paired_columns(const Matrix& x, int64_t rows, int64_t columns, float* buffer);

}  // namespace encore::internal::cpu_kernels
