#pragma once

#include <cstdint>
#include <optional>

#include <encore/nn/train/optimizer.h>

namespace encore::nn {

struct LossScalerOptions {
  double initial_scale = 0x1p16;
  double smallest_scale = 0x1p-8, largest_scale = 0x1p24;
  /// The scale doubles after this many good steps in a row, and halves after a bad one.
  int64_t growth_interval = 2000;
};

/// Dynamic loss scaling, which keeps fp16 gradients from underflowing:
///
///     backward(scaler.scale(loss));
///     scaler.unscale(optimizer);  // only if something, such as clipping, reads the gradients
///     if (scaler.step(optimizer)) advance_the_schedule();
///     optimizer.zero_grad();
class LossScaler {
 public:
  /// All there is to save.
  struct State {
    double scale;
    int64_t good_steps;

    bool operator==(const State& other) const = default;
  };

  explicit LossScaler(const LossScalerOptions& options = {});

  Tensor scale(const Tensor& loss) const;
  /// Divides the gradients by the scale, once a step, and returns whether they are all finite.
  bool unscale(const Optimizer& optimizer);
  /// Unscales, steps the optimizer only if the gradients are finite, and adjusts the scale. Returns
  /// whether it stepped. Gradients that are not finite even at the smallest scale are an error.
  bool step(Optimizer& optimizer);
  /// The last part of `step` alone, for a loop that unscales and steps by itself.
  void adjust(bool finite);

  State state() const { return state_; }
  void set_state(const State& state);

 private:
  LossScalerOptions options_;
  State state_{};
  /// Set from `unscale` until `step`.
  std::optional<bool> finite_;
};

}  // namespace encore::nn
