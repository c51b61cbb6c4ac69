#include <algorithm>

#include <encore/autograd/grad_mode.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/batch_norm.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/elementwise.h>
#include <encore/ops/join.h>
#include <encore/ops/norm.h>
#include <encore/ops/reduce.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

void check_input(const Tensor& x, std::initializer_list<Tensor> by_channel) {
  check_floating("batch_norm", x);
  if (x.rank() != 2) check_rank("batch_norm", x, 3, "[batch, channels] or [batch, time, channels]");
  for (const Tensor& values : by_channel) {
    if (values.defined() && values.shape() != Shape{x.size(-1)}) {
      fail("batch_norm: input ", x.shape(), " does not fit channels of ", values.shape(),
           ": channels are last");
    }
  }
}

/// With every frame in one row, each channel is a group that is normalised over time.
BatchNormResult normalize_frames(const Tensor& frames, const Tensor& weight, const Tensor& bias,
                                 double epsilon) {
  if (frames.size(0) < 2) {
    fail("batch_norm: statistics need at least 2 frames, got ", frames.size(0),
         ": use a larger batch, or eval mode");
  }
  const Tensor output =
      squeeze(group_norm(unsqueeze(frames, 0), frames.size(1), weight, bias, epsilon), 0);
  const NoGrad no_grad;
  const Tensor wide = frames.to(compute_type(frames.dtype()));
  return {output, mean(wide, 0), variance(wide, 0)};
}

}  // namespace

BatchNormResult batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                           double epsilon, const Lengths& lengths) {
  check_input(x, {weight, bias});
  const int64_t time = x.rank() == 3 ? x.size(1) : 1;
  const Lengths counts = checked_lengths("batch_norm", lengths, x.size(0), time);
  if (std::ranges::count(counts, time) == x.size(0)) {
    BatchNormResult result = normalize_frames(flatten(x, 0, -2), weight, bias, epsilon);
    result.output = reshape(result.output, x.shape());
    return result;
  }
  Tensors rows = unbind(reshape(x, {x.size(0), time, x.size(-1)}));
  for (size_t row = 0; row < rows.size(); ++row) rows[row] = slice(rows[row], 0, 0, counts[row]);
  BatchNormResult result = normalize_frames(concat(rows), weight, bias, epsilon);
  result.output = reshape(pad_rows(split(result.output, counts), 0, time).values, x.shape());
  return result;
}

Tensor batch_norm_with(const Tensor& x, const Tensor& mean, const Tensor& variance,
                       const Tensor& weight, const Tensor& bias, double epsilon) {
  using namespace elementwise;
  check_input(x, {mean, variance, weight, bias});
  const DType wide = compute_type(x.dtype());
  Tensor scale = rsqrt(variance.to(wide) + epsilon);
  if (weight.defined()) scale = weight * scale;
  const Tensor shift = bias.defined() ? bias.to(wide) - mean * scale : -mean * scale;
  return apply({"batch_norm",
                Formula::multiply_add,
                Gives::like_first,
                {{{Formula::multiply, upstream, second},
                  {Formula::multiply, upstream, first},
                  {Formula::copy, upstream}}}},
               {x, scale, shift});
}

}  // namespace encore
