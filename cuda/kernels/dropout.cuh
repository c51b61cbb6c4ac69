#pragma once

#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/keeps.cuh>

namespace encore::internal::gpu {

static_assert(dropout_lanes == pack_size);

/// `DropoutArgs` without its formula, for its own kernel and for those that it joins. The result
/// has the same bits in all of them.
struct Dropping {
  Array x, residual, out;
  Keeps mask;
  bool drops = false;
  float scale = 1;

  Dropping() = default;
  explicit Dropping(const DropoutArgs& args)
      : x(args.x),
        residual(args.residual),
        out(args.out),
        mask(args.mask),
        drops(args.mask.threshold > 0),
        scale(static_cast<float>(args.mask.scale)) {}

  /// Writes the result for the values of one Philox block, and returns it as it is stored. The last
  /// three are as for `Array::set_some`.
  ENCORE_INLINE Pack apply(Pack values, int64_t block, int64_t i, int64_t count,
                           bool is_packed) const {
    const Pack base = residual ? residual.load_some(i, count, is_packed) : Pack{};
    const uint32_t keeps = drops ? mask.draw<1>(block) : ~0U;
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) {
      values[j] = (keeps >> keep_bit(j) & 1) != 0 ? __fmul_rn(values[j], scale) : 0;
      if (residual) values[j] = __fadd_rn(values[j], base[j]);
    }
    out.set_some(i, count, is_packed, values);
    return out.rounded(values);
  }
};

}  // namespace encore::internal::gpu
