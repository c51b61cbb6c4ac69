// An output layer and its cross-entropy as one op, which never holds all the logits.

#include <algorithm>
#include <array>

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/autocast.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/product.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/loss.h>
#include <encore/ops/matmul.h>
#include <encore/ops/reduce.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// For `x`, the weight and the bias: whether it needs a gradient.
using Wanted = std::array<bool, 3>;

/// Inputs: `x`, the weight, the bias and checked labels. Outputs: the sum of the rows' losses, and
/// then its gradient for each input that is wanted.
///
/// The result is one number, so its gradients are known but for a factor while each block of logits
/// is at hand. Finding them then, and not in backward, spares making the logits twice.
class LinearLoss final : public Op {
 public:
  explicit LinearLoss(Wanted wanted) : wanted_(wanted) {}

  std::string_view name() const override { return "linear_cross_entropy"; }
  AutocastRule autocast_rule() const override {
    return {.runs = AutocastRule::Runs::low, .first_weight = 1};
  }
  int64_t flops(const Tensors& inputs) const override {
    return 2 * inputs[0].numel() * inputs[1].size(0);
  }
  size_t first_private_output() const override { return 1; }

  Tensors forward(const Tensors& inputs) const override {
    check_same_floats(name(), inputs[0], {inputs[1], inputs[2]});
    const Tensor& weight = inputs[1];
    const int64_t rows = inputs[3].numel(), classes = weight.size(0), width = weight.size(1);
    const Tensor x = reshape(inputs[0], {rows, width}), labels = reshape(inputs[3], {rows});
    const DType wide = compute_type(x.dtype());
    const Device device = x.device();
    const Tensor dx = wanted_[0] ? empty(x.shape(), wide, device) : Tensor();
    const Tensor dweight = wanted_[1] ? empty(weight.shape(), wide, device) : Tensor();
    const Tensor dbias = wanted_[2] ? filled({classes}, 0, wide, device) : Tensor();
    const Tensor losses = empty({rows}, wide, device), logsumexp = empty_like(losses);
    const Tensor dlosses = filled({rows}, headroom, wide, device);

    // Even blocks, none above twice the weight's size.
    const int64_t block = ceil_div(rows, ceil_div(rows, 2 * width));
    for (int64_t first = 0; first < rows; first += block) {
      const int64_t count = std::min(block, rows - first);
      const auto some = [&](const Tensor& all) { return slice(all, 0, first, first + count); };
      const Tensor logits = empty({count, classes}, x.dtype(), device);
      multiply(logits, some(x), transpose(weight), inputs[2], false);
      {
        CrossEntropyArgs kernel;
        kernel.logits = view_of(logits);
        kernel.labels = view_of(some(labels));
        kernel.loss = view_of(some(losses));
        kernel.logsumexp = view_of(some(logsumexp));
        backend_of(x).cross_entropy(kernel);
        if (std::ranges::count(wanted_, true) == 0) continue;
        kernel.dlogits = kernel.logits;
        kernel.dloss = view_of(some(dlosses));
        backend_of(x).cross_entropy_grad(kernel);
      }
      if (wanted_[0]) multiply(some(dx), logits, weight, {}, false);
      if (wanted_[1]) multiply(dweight, transpose(logits), some(x), {}, first > 0);
      if (wanted_[2]) map_into(dbias, Formula::add, {dbias, sum_to(logits, {classes}, wide)});
    }

    Tensors outputs{sum(losses)};
    for (const Tensor& grad : {dx, dweight, dbias}) {
      if (grad.defined()) outputs.push_back(grad);
    }
    return outputs;
  }

  Reads reads(const Needs& needs) const override {
    Reads reads;
    for (size_t i = 0; i < wanted_.size(); ++i) reads.output(output_for(i), needs[i]);
    return reads;
  }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor factor = map_like(args.grad(), Formula::multiply, {args.grad(), 1 / headroom});
    Tensors grads(wanted_.size());
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!args.needs(i)) continue;
      const Tensor found = reshape(args.output(output_for(i)), args.shape(i));
      const auto add = [&](const Tensor& total) {
        map_into(total, Formula::sum_of_products, {total, 1.0, found, factor});
      };
      if (args.add_in_place(i, args.grad_dtype(i), add)) continue;
      grads[i] = empty(args.shape(i), args.grad_dtype(i), args.device(i));
      map_into(grads[i], Formula::multiply, {found, factor});
    }
    return grads;
  }

 private:
  /// The gradients are kept times this. Small probabilities would vanish in f16, and the loss's
  /// scale is not known until backward.
  static constexpr double headroom = 1024;

  size_t output_for(size_t input) const {
    return 1 + std::count(wanted_.begin(), wanted_.begin() + static_cast<int>(input), true);
  }

  Wanted wanted_;
};

}  // namespace

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& labels) {
  // This also says what is wrong with arguments that do not fit.
  const auto plainly = [&] { return cross_entropy(linear(x, weight, bias), labels); };
  if (weight.rank() != 2 || x.numel() == 0 || !is_floating(x.dtype())) return plainly();
  Shape rows_and_width = labels.shape();
  rows_and_width.push_back(weight.size(1));
  const int64_t classes = weight.size(0);
  if (x.shape() != rows_and_width || (bias.defined() && bias.shape() != Shape{classes}))
    return plainly();

  Wanted wanted{};
  int64_t kept = 0;
  const std::array inputs{x, weight, bias};
  for (size_t i = 0; i < inputs.size(); ++i) {
    wanted[i] = grad_enabled() && inputs[i].defined() && inputs[i].requires_grad();
    if (wanted[i]) kept += inputs[i].numel() * size_of(compute_type(x.dtype()));
  }
  if (kept >= labels.numel() * classes * size_of(autocast_dtype().value_or(x.dtype())))
    return plainly();

  const Tensor checked =
      checked_indices("linear_cross_entropy", labels, classes, x.device(), ignore_label);
  return mean_over(apply_op(LinearLoss(wanted), {x, weight, bias, checked})[0],
                   std::max<int64_t>(count_labels(checked), 1));
}

}  // namespace encore
