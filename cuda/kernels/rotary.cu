// Rotary positions. A thread takes one pair of features at one position, through all the heads.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

struct Turning {
  Array x, out, positions;
  const float* frequencies;
  int64_t batch, time, heads, size, pairs;
  int64_t strides[3], position_strides[2];
  float offset, direction;
  bool interleaved;

  /// One for each pair, and then one for each feature that is only copied.
  ENCORE_PORTABLE int64_t slots() const { return size - pairs; }
};

/// An angle in units of π, within about ±1. `sinf` would keep a table in local memory for this.
__device__ inline float in_half_turns(float angle) {
  constexpr double exact = 0.3183098861837907;
  constexpr auto high = static_cast<float>(exact), low = static_cast<float>(exact - high);
  const float whole = 2 * rintf(angle * high / 2);
  return fmaf(angle, low, fmaf(angle, high, -whole));
}

__global__ void rotary_kernel(const Turning p) {
  for (int64_t item = first_item(); item < p.batch * p.time * p.slots(); item += item_step()) {
    const int64_t slot = item % p.slots(), line = item / p.slots();
    const int64_t row = line / p.time, time = line % p.time;
    const int64_t from = row * p.strides[0] + time * p.strides[1], to = line * p.heads * p.size;
    if (slot >= p.pairs) {
      for (int64_t head = 0, i = slot + p.pairs; head < p.heads; ++head)
        p.out.set(to + head * p.size + i, p.x[from + head * p.strides[2] + i]);
      continue;
    }
    const float position = p.positions.value_or(
        row * p.position_strides[0] + time * p.position_strides[1], static_cast<float>(time));
    const float angle = in_half_turns((position + p.offset) * global(p.frequencies + slot));
    const float cosine = cospif(angle), sine = sinpif(angle) * p.direction;
    const int64_t first = p.interleaved ? 2 * slot : slot;
    const int64_t second = first + (p.interleaved ? 1 : p.pairs);
    for (int64_t head = 0; head < p.heads; ++head) {
      const float a = p.x[from + head * p.strides[2] + first];
      const float b = p.x[from + head * p.strides[2] + second];
      p.out.set(to + head * p.size + first, a * cosine - b * sine);
      p.out.set(to + head * p.size + second, b * cosine + a * sine);
    }
  }
}

}  // namespace

void rotary(Context& context, const RotaryArgs& args) {
  const Shape &shape = args.x.shape, &strides = args.x.strides;
  const Turning p{args.x,
                  args.out,
                  args.positions,
                  context.stage(args.frequencies),
                  shape[0],
                  shape[1],
                  shape[2],
                  shape[3],
                  std::ssize(args.frequencies),
                  {strides[0], strides[1], strides[2]},
                  {args.positions.strides[0], args.positions.strides[1]},
                  static_cast<float>(args.offset),
                  args.inverse ? -1.0F : 1.0F,
                  args.interleaved};
  launch(context, "rotary", rotary_kernel, thread_per_item(p.batch * p.time * p.slots()), p);
}

}  // namespace encore::internal::gpu
