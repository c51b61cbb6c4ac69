// Group norm over channels-last rows. A group may be one channel of a very long row, too long to
// keep on the chip, so the input is read twice. First each thread sums a pack of channels over a
// part of the time, about the part's own mean, and blocks join a group's sums.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

namespace encore::internal::gpu {
namespace {

/// Of one channel over one part.
struct alignas(16) Sums {
  float mean;
  float moment;  // of (x - mean)²
  float grad;    // of dy
  float dot;     // of dy * (x - mean)
};

/// Of one group of one row.
struct alignas(16) Statistics {
  float mean, inverse_deviation;
  /// The means of `weight * dy`, and of that times the normalised `x`.
  float mean_grad, mean_dot;
};

struct Groups {
  Array x, weight, dy;  // no `dy` in forward
  const int64_t* lengths;
  int64_t batch, time, channels, groups, group_size, parts;
  float epsilon;
  bool is_packed;
  Sums* sums;              // [batch, parts, channels]
  Statistics* statistics;  // [batch, groups]

  __device__ Statistics& of(int64_t row, int64_t channel) const {
    return global(statistics + row * groups + channel / group_size);
  }
  ENCORE_PORTABLE int64_t packs() const { return ceil_div(channels, pack_size); }
  ENCORE_PORTABLE int64_t items() const { return batch * parts * packs(); }
};

/// A thread's work: every `parts`th frame of a pack of channels.
struct Item {
  int64_t channel, part, row, length;

  ENCORE_INLINE Item(const Groups& p, int64_t index)
      : channel(index % p.packs() * pack_size),
        part(index / p.packs() % p.parts),
        row(index / p.packs() / p.parts),
        length(global(p.lengths + row)) {}

  ENCORE_INLINE int64_t offset(const Groups& p, int64_t t) const {
    return (row * p.time + t) * p.channels + channel;
  }
  /// Zeros in the padding, and of an absent array.
  ENCORE_INLINE Pack load(const Groups& p, const Array& from, int64_t t) const {
    return from.load_some(offset(p, t), from && t < length ? p.channels - channel : 0, p.is_packed);
  }
};

/// By Welford's method.
__global__ void group_norm_sums_kernel(const Groups p) {
  for (int64_t index = first_item(); index < p.items(); index += item_step()) {
    const Item item(p, index);
    Sums sums[pack_size]{};
    int64_t count = 0;
    for (int64_t t = item.part; t < item.length; t += p.parts) {
      const Pack x = item.load(p, p.x, t), dy = item.load(p, p.dy, t);
      const float share = 1 / static_cast<float>(++count);
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) {
        Sums& s = sums[j];
        const float before = x[j] - s.mean, step = before * share, after = before - step;
        s = {s.mean + step, s.moment + before * after, s.grad + dy[j],
             s.dot - s.grad * step + dy[j] * after};
      }
    }
    Sums* out = p.sums + ((item.row * p.parts + item.part) * p.channels + item.channel);
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) {
      if (item.channel + j < p.channels) global(out + j) = sums[j];
    }
  }
}

__global__ void __launch_bounds__(max_threads, 1) group_norm_statistics_kernel(const Groups p) {
  for (int64_t item = blockIdx.x; item < p.batch * p.groups; item += gridDim.x) {
    const int64_t row = item / p.groups, first_channel = item % p.groups * p.group_size;
    const int64_t length = global(p.lengths + row);
    const auto for_sums = [&](const auto& body) {
      for (int64_t i = threadIdx.x; i < smaller(p.parts, length) * p.group_size; i += blockDim.x) {
        const int64_t c = first_channel + i % p.group_size, part = i / p.group_size;
        body(global(p.sums + (row * p.parts + part) * p.channels + c),
             static_cast<float>(ceil_div(length - part, p.parts)), c);
      }
    };
    const float count = fmaxf(1, static_cast<float>(length * p.group_size));
    float mean = 0, moment = 0, grad = 0, dot = 0;
    for_sums([&](Sums sums, float frames, int64_t) { mean += frames * sums.mean; });
    mean = across_block(mean, Sum{}) / count;
    for_sums([&](Sums sums, float frames, int64_t c) {
      const float gap = sums.mean - mean, weight = p.weight.value_or(c, 1);
      moment += sums.moment + frames * gap * gap;
      grad += weight * sums.grad;
      dot += weight * (sums.dot + sums.grad * gap);
    });
    const float inverse = 1 / sqrtf(across_block(moment, Sum{}) / count + p.epsilon);
    if (p.dy) {
      grad = across_block(grad, Sum{});
      dot = across_block(dot, Sum{});
    }
    if (threadIdx.x == 0)
      global(p.statistics + item) = {mean, inverse, grad / count, dot * inverse / count};
  }
}

/// Writes `y`, or `dx` where there is a `dy`, and the GELU of that if it is present.
__global__ void group_norm_apply_kernel(const Groups p, Array bias, Array out, Array gelu) {
  for (int64_t index = first_item(); index < p.items(); index += item_step()) {
    const Item item(p, index);
    const int64_t left = p.channels - item.channel;
    const Pack weight = p.weight.load_some(item.channel, p.weight ? left : 0, p.is_packed, 1);
    const Pack shift = bias.load_some(item.channel, bias ? left : 0, p.is_packed);
    Statistics of[pack_size];
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) of[j] = p.of(item.row, item.channel + smaller(j, left - 1));
    for (int64_t t = item.part; t < p.time; t += p.parts) {
      const Pack dy = item.load(p, p.dy, t);
      Pack pack = item.load(p, p.x, t);
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) {
        const Statistics& s = of[j];
        const float normal = (pack[j] - s.mean) * s.inverse_deviation;
        const float value =
            p.dy ? (dy[j] * weight[j] - s.mean_grad - normal * s.mean_dot) * s.inverse_deviation
                 : normal * weight[j] + shift[j];
        pack[j] = t < item.length ? value : 0;
      }
      out.set_some(item.offset(p, t), left, p.is_packed, pack);
      if (!gelu) continue;
      pack = out.rounded(pack);
      ENCORE_UNROLL
      for (float& x : pack.values) x = formulas::gelu_formula::apply(x, x, x, x);
      gelu.set_some(item.offset(p, t), left, p.is_packed, pack);
    }
  }
}

__global__ void __launch_bounds__(max_threads)
    group_norm_parameter_grad_kernel(const Groups p, Array dweight, Array dbias) {
  for (int64_t c = blockIdx.x; c < p.channels; c += gridDim.x) {
    float dot = 0, grad = 0;
    for (int64_t i = threadIdx.x; i < p.batch * p.parts; i += blockDim.x) {
      const int64_t row = i / p.parts;
      if (global(p.lengths + row) == 0) continue;  // its deviation may be zero
      const Sums sums = global(p.sums + i * p.channels + c);
      const Statistics s = p.of(row, c);
      dot += (sums.dot + sums.grad * (sums.mean - s.mean)) * s.inverse_deviation;
      grad += sums.grad;
    }
    dot = across_block(dot, Sum{});
    grad = across_block(grad, Sum{});
    if (threadIdx.x == 0 && dweight) dweight.set(c, dot);
    if (threadIdx.x == 0 && dbias) dbias.set(c, grad);
  }
}

Grid thread_per_part(const Groups& p) { return thread_per_item(p.items()); }

Groups find_statistics(Context& context, const NormArgs& args, const View& dy) {
  constexpr int64_t wanted_threads = 1 << 17, least_frames = 64;
  Groups p{};
  p.x = args.x;
  p.weight = args.weight;
  p.dy = dy;
  p.lengths = context.stage(args.lengths);
  p.batch = args.x.shape[0];
  p.time = args.x.shape[1];
  p.channels = args.x.shape[2];
  p.groups = args.groups;
  p.group_size = p.channels / p.groups;
  p.parts = std::clamp<int64_t>(wanted_threads / (p.batch * p.packs()), 1,
                                ceil_div(p.time, least_frames));
  p.epsilon = static_cast<float>(args.epsilon);
  p.is_packed = are_packed(p.channels, {args.x, args.weight, args.bias, args.y, dy, args.dx});
  p.sums = context.scratch<Sums>(p.batch * p.parts * p.channels);
  p.statistics = context.scratch<Statistics>(p.batch * p.groups);
  launch(context, "group_norm", group_norm_sums_kernel, thread_per_part(p), p);
  launch(context, "group_norm", group_norm_statistics_kernel,
         block_per_row(p.batch * p.groups, p.parts * p.group_size), p);
  return p;
}

}  // namespace

void group_norm(Context& context, const NormArgs& args, const View& gelu) {
  const Groups p = find_statistics(context, args, {});
  launch(context, "group_norm", group_norm_apply_kernel, thread_per_part(p), p, args.bias, args.y,
         gelu);
}

void group_norm_grad(Context& context, const NormArgs& args) {
  const Groups p = find_statistics(context, args, args.dy);
  if (args.dx) {
    launch(context, "group_norm_grad", group_norm_apply_kernel, thread_per_part(p), p, Array(),
           args.dx, Array());
  }
  if (args.dweight || args.dbias) {
    launch(context, "group_norm_grad", group_norm_parameter_grad_kernel,
           block_per_row(p.channels, p.batch * p.parts), p, args.dweight, args.dbias);
  }
}

}  // namespace encore::internal::gpu
