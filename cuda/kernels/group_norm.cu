// Group norm over channels-last rows. A group may be one channel of a very long row, so threads
// first sum each channel over a part of the time, which coalesces, and warps then join a group's
// sums. That happens twice: for the mean, and for everything about the mean.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

namespace encore::internal::gpu {
namespace {

/// Of one channel over one part. In the first round, `moment` sums `x` and the rest is unused.
struct Sums {
  float moment;  // of (x - mean)²
  float grad;    // of dy
  float dot;     // of dy * (x - mean)
};

/// Of one group of one row.
struct Statistics {
  float mean, inverse_deviation;
  /// The means of `weight * dy`, and of that times the normalised `x`.
  float mean_grad, mean_dot;
};

struct Groups {
  Array x, weight, dy;  // no `dy` in forward
  const int64_t* lengths;
  int64_t batch, time, channels, groups, group_size, parts;
  float epsilon;
  Sums* sums;              // [batch, parts, channels]
  Statistics* statistics;  // [batch, groups]

  __device__ Statistics& of(int64_t row, int64_t channel) const {
    return global(statistics + row * groups + channel / group_size);
  }
};

__global__ void group_norm_sums_kernel(const Groups p, bool has_mean) {
  for (int64_t item = first_item(); item < p.batch * p.parts * p.channels; item += item_step()) {
    const int64_t c = item % p.channels, part = item / p.channels % p.parts;
    const int64_t row = item / p.channels / p.parts, length = global(p.lengths + row);
    const float mean = has_mean ? p.of(row, c).mean : 0;
    Sums sums{};
    for (int64_t t = part; t < length; t += p.parts) {
      const int64_t i = (row * p.time + t) * p.channels + c;
      const float centred = p.x[i] - mean;
      sums.moment += has_mean ? centred * centred : centred;
      if (!has_mean || !p.dy) continue;
      sums.grad += p.dy[i];
      sums.dot += p.dy[i] * centred;
    }
    global(p.sums + item) = sums;
  }
}

__global__ void group_norm_statistics_kernel(const Groups p, bool has_mean) {
  for (int64_t item = blockIdx.x; item < p.batch * p.groups; item += gridDim.x) {
    const int64_t row = item / p.groups, first_channel = item % p.groups * p.group_size;
    Sums total{};
    for (int64_t i = threadIdx.x; i < p.parts * p.group_size; i += blockDim.x) {
      const int64_t c = first_channel + i % p.group_size;
      const Sums sums = global(p.sums + (row * p.parts + i / p.group_size) * p.channels + c);
      const float weight = p.weight.value_or(c, 1);
      total = {total.moment + sums.moment, total.grad + weight * sums.grad,
               total.dot + weight * sums.dot};
    }
    total.moment = across_block(total.moment, Sum{});
    if (has_mean && p.dy) {
      total.grad = across_block(total.grad, Sum{});
      total.dot = across_block(total.dot, Sum{});
    }
    if (threadIdx.x != 0) continue;
    const float count = fmaxf(1, static_cast<float>(global(p.lengths + row) * p.group_size));
    Statistics& out = global(p.statistics + item);
    if (has_mean) {
      const float inverse = 1 / sqrtf(total.moment / count + p.epsilon);
      out = {out.mean, inverse, total.grad / count, total.dot * inverse / count};
    } else {
      out.mean = total.moment / count;
    }
  }
}

/// Writes `y`, or `dx` where there is a `dy`. A thread has the elements that it summed.
__global__ void group_norm_apply_kernel(const Groups p, Array bias, Array out) {
  for (int64_t item = first_item(); item < p.batch * p.parts * p.channels; item += item_step()) {
    const int64_t c = item % p.channels, part = item / p.channels % p.parts;
    const int64_t row = item / p.channels / p.parts, length = global(p.lengths + row);
    const Statistics s = p.of(row, c);
    const float weight = p.weight.value_or(c, 1), shift = bias.value_or(c, 0);
    for (int64_t t = part; t < p.time; t += p.parts) {
      const int64_t i = (row * p.time + t) * p.channels + c;
      float value = 0;
      if (t < length) {
        const float normal = (p.x[i] - s.mean) * s.inverse_deviation;
        value = p.dy ? (p.dy[i] * weight - s.mean_grad - normal * s.mean_dot) * s.inverse_deviation
                     : normal * weight + shift;
      }
      out.set(i, value);
    }
  }
}

__global__ void group_norm_parameter_grad_kernel(const Groups p, Array dweight, Array dbias) {
  for (int64_t c = blockIdx.x; c < p.channels; c += gridDim.x) {
    float dot = 0, grad = 0;
    for (int64_t i = threadIdx.x; i < p.batch * p.parts; i += blockDim.x) {
      const int64_t row = i / p.parts;
      if (global(p.lengths + row) == 0) continue;  // its deviation may be zero
      const Sums sums = global(p.sums + i * p.channels + c);
      dot += sums.dot * p.of(row, c).inverse_deviation;
      grad += sums.grad;
    }
    dot = across_block(dot, Sum{});
    grad = across_block(grad, Sum{});
    if (threadIdx.x == 0 && dweight) dweight.set(c, dot);
    if (threadIdx.x == 0 && dbias) dbias.set(c, grad);
  }
}

Grid thread_per_part(const Groups& p) { return thread_per_item(p.batch * p.parts * p.channels); }

Groups find_statistics(Context& context, const NormArgs& args, const View& dy) {
  constexpr int64_t wanted_threads = 1 << 19, least_frames = 16;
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
  p.parts = std::clamp<int64_t>(wanted_threads / (p.batch * p.channels), 1,
                                ceil_div(p.time, least_frames));
  p.epsilon = static_cast<float>(args.epsilon);
  p.sums = context.scratch<Sums>(p.batch * p.parts * p.channels);
  p.statistics = context.scratch<Statistics>(p.batch * p.groups);
  for (const bool has_mean : {false, true}) {
    launch(context, "group_norm", group_norm_sums_kernel, thread_per_part(p), p, has_mean);
    launch(context, "group_norm", group_norm_statistics_kernel,
           block_per_row(p.batch * p.groups, p.parts * p.group_size), p, has_mean);
  }
  return p;
}

}  // namespace

void group_norm(Context& context, const NormArgs& args) {
  const Groups p = find_statistics(context, args, {});
  launch(context, "group_norm", group_norm_apply_kernel, thread_per_part(p), p, args.bias, args.y);
}

void group_norm_grad(Context& context, const NormArgs& args) {
  const Groups p = find_statistics(context, args, args.dy);
  if (args.dx) {
    launch(context, "group_norm_grad", group_norm_apply_kernel, thread_per_part(p), p, Array(),
           args.dx);
  }
  if (args.dweight || args.dbias) {
    launch(context, "group_norm_grad", group_norm_parameter_grad_kernel,
           block_per_row(p.channels, p.batch * p.parts), p, args.dweight, args.dbias);
  }
}

}  // namespace encore::internal::gpu
