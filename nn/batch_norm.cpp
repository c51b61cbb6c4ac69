#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/batch_norm.h>
#include <encore/nn/internal/layers.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/batch_norm.h>
#include <encore/ops/creation.h>
#include <encore/ops/view.h>

namespace encore::nn {

BatchNorm::BatchNorm(Module* parent, std::string name, int64_t channels,
                     const BatchNormOptions& options)
    : Hookable(parent, std::move(name)),
      weight(this, "weight", {channels}, init::constant(1)),
      bias(this, "bias", {channels}, init::constant(0)),
      running_mean(this, "running_mean", {channels}, init::constant(0)),
      running_var(this, "running_var", {channels}, init::constant(1)),
      num_batches_tracked(
          this, "num_batches_tracked", {},
          [](const Shape& shape, Device device) { return zeros(shape, DType::i64, device); }),
      options_(options) {
  if (!(options.momentum >= 0 && options.momentum <= 1)) {
    fail("BatchNorm: the momentum must be from 0 to 1, got ", options.momentum);
  }
}

Tensor BatchNorm::operator()(const Tensor& x, const Lengths& lengths) const {
  // The tape gets a copy of the mean, which a later training call is free to change.
  if (!is_training()) {
    return hooked(x, internal::in_layer(*this, [&] {
                    return batch_norm_with(x, clone(running_mean), running_var, weight, bias,
                                           options_.epsilon);
                  }));
  }

  const BatchNormResult batch = internal::in_layer(
      *this, [&] { return batch_norm(x, weight, bias, options_.epsilon, lengths); });
  {
    const NoGrad no_grad;
    const Autocast off(std::nullopt);
    const Tensor mean = running_mean + options_.momentum * (batch.mean - running_mean);
    const Tensor variance = running_var + options_.momentum * (batch.variance - running_var);
    num_batches_tracked.copy_from(num_batches_tracked + 1);
    running_mean.copy_from(mean);
    running_var.copy_from(variance);
  }
  return hooked(x, batch.output);
}

}  // namespace encore::nn
