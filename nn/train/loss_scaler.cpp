#include <algorithm>
#include <cmath>

#include <encore/nn/train/gradients.h>
#include <encore/nn/train/loss_scaler.h>
#include <encore/ops/arithmetic.h>

namespace encore::nn {

LossScaler::LossScaler(const LossScalerOptions& options) : options_(options) {
  if (!(options.smallest_scale > 0) || !std::isfinite(options.largest_scale) ||
      options.growth_interval < 1) {
    fail(
        "LossScaler: the smallest scale and the growth interval must be positive, and the largest "
        "scale finite");
  }
  set_state({options.initial_scale, 0});
}

void LossScaler::set_state(const State& state) {
  if (!(state.scale >= options_.smallest_scale && state.scale <= options_.largest_scale) ||
      state.good_steps < 0) {
    fail("LossScaler: a scale of ", state.scale, " after ", state.good_steps, " steps is outside ",
         options_.smallest_scale, " to ", options_.largest_scale);
  }
  state_ = state;
  finite_.reset();
}

Tensor LossScaler::scale(const Tensor& loss) const {
  if (finite_)
    fail(
        "LossScaler: the gradients are already unscaled: call step() before the next backward "
        "pass");
  return loss.to(compute_type(loss.dtype())) * state_.scale;
}

bool LossScaler::unscale(const Optimizer& optimizer) {
  if (!finite_) {
    // The norm may run out of memory, so it comes before anything is changed.
    finite_ = std::isfinite(grad_norm(optimizer.parameters()));
    scale_grads(optimizer.parameters(), 1 / state_.scale);
  }
  return *finite_;
}

bool LossScaler::step(Optimizer& optimizer) {
  const bool finite = unscale(optimizer);
  if (finite) optimizer.step();
  adjust(finite);
  return finite;
}

void LossScaler::adjust(bool finite) {
  finite_.reset();
  if (!finite && state_.scale <= options_.smallest_scale) {
    fail("the gradients are not finite even at a loss scale of ", state_.scale,
         ": the model has diverged or overflows fp16; find the op with DetectAnomaly, or use bf16");
  }
  if (!finite) {
    state_ = {std::max(state_.scale / 2, options_.smallest_scale), 0};
  } else if (++state_.good_steps >= options_.growth_interval) {
    state_ = {std::min(state_.scale * 2, options_.largest_scale), 0};
  }
}

}  // namespace encore::nn
