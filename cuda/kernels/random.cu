// Values made from an element's index: ramps, random numbers and dropout.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

__global__ void generate_kernel(GenerateArgs::Kind kind, double a, double b, RandomKey key,
                                Array out, int64_t count) {
  using Kind = GenerateArgs::Kind;
  for (int64_t i = first_item(); i < count; i += item_step()) {
    if (kind == Kind::ramp) {
      out.store(i, a + b * static_cast<double>(i));
    } else if (kind == Kind::integer) {
      out.store(i, truncate(a) + integer_value(philox(key, i), static_cast<uint64_t>(b)));
    } else {
      const RandomBits bits = philox(key, i / 4);
      const auto lane = static_cast<int>(i % 4);
      const float unit =
          kind == Kind::normal ? normal_value(bits, lane) : uniform_value(bits, lane);
      out.store(i, static_cast<float>(a) + static_cast<float>(b) * unit);
    }
  }
}

static_assert(dropout_lanes == pack_size);

/// A thread takes the elements of one Philox block.
__global__ void dropout_kernel(Array x, Array residual, Array out, DropoutMask mask, int64_t rows,
                               int64_t columns, bool packed) {
  const int64_t blocks_per_row = ceil_div(columns, dropout_lanes);
  const auto scale = static_cast<float>(mask.scale);
  for (int64_t block = first_item(); block < rows * blocks_per_row; block += item_step()) {
    const RandomBits bits = philox(mask.key, block);
    const auto result = [&](int lane, float value, float base) {
      return base + (dropout_keeps(bits, lane, mask.threshold) ? value * scale : 0.0F);
    };
    if (packed) {
      const int64_t start = block * pack_size;
      const Pack base = residual ? residual.load_pack(start) : Pack{};
      Pack pack = x.load_pack(start);
      ENCORE_UNROLL
      for (int lane = 0; lane < pack_size; ++lane) {
        pack.values[lane] = result(lane, pack.values[lane], base.values[lane]);
      }
      out.set_pack(start, pack);
      continue;
    }
    const int64_t column = block % blocks_per_row * dropout_lanes;
    const int64_t start = block / blocks_per_row * columns + column;
    for (int lane = 0; lane < dropout_lanes && column + lane < columns; ++lane) {
      out.set(start + lane, result(lane, x[start + lane], residual.value_or(start + lane, 0)));
    }
  }
}

}  // namespace

void generate(Context& context, const GenerateArgs& args) {
  const int64_t count = args.out.shape[0];
  launch(context, "generate", generate_kernel, thread_per_item(count), args.kind, args.a, args.b,
         args.key, args.out, count);
}

void dropout(Context& context, const DropoutArgs& args) {
  const Array x = args.x, residual = args.residual, out = args.out;
  const int64_t rows = args.x.shape[0], columns = args.x.shape[1];
  const bool packed = are_packed(columns, {x, residual, out});
  launch(context, "dropout", dropout_kernel,
         thread_per_item(rows * ceil_div(columns, dropout_lanes)), x, residual, out, args.mask,
         rows, columns, packed);
}

}  // namespace encore::internal::gpu
