#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <encore/autograd/drop_rule.h>
#include <encore/autograd/policy.h>
#include <encore/autograd/tape_graph.h>
#include <encore/core/offload.h>
#include <encore/nn/module.h>

namespace encore {
class Observer;
}

namespace encore::nn {

struct StudyOptions {
  Policy policy = Policy::none;
  /// False measures one forward with grad mode off.
  bool backward = true;
  /// Timed steps, which follow the one that is measured. `meta()` times none.
  int steps = 3;
  uint64_t seed = 0;
  /// Leaves outside the module whose gradients are cleared between steps, such as an input.
  Tensors other_leaves{};
  /// The state that an optimizer would hold throughout, in tensors like each trainable parameter.
  /// AdamW has two.
  int optimizer_moments = 0;
  /// These go to an `Observing` around forward and backward. Only the measured step is observed.
  Observer* observer = nullptr;
  KeepRule keep{};
  /// Called before each step, outside its time: with 0 for the step that is measured, and then with
  /// 1 to `steps`. It is the place to give `forward` a new batch.
  std::function<void(int step)> before_step{};
  /// As for a `Trainer`. Under offloading, the measured step follows one that warms up, and with
  /// `optimizer_moments` each step also makes the transfers of clipping and of an update.
  std::optional<OffloadOptions> offload{};
  /// Goes to a `Dropping` around every step.
  DropRule drop{};
};

struct TimedStep {
  double seconds = 0;
  /// Forward and backward, without replay.
  int64_t flops = 0;
};

/// Bytes count every tensor on the module's device. FLOPs are as in `TapeStats`.
struct StudyResult {
  int64_t parameter_bytes = 0;
  int64_t optimizer_bytes = 0;
  /// Alive after forward, beyond parameters, buffers and the optimizer's state. What is offloaded
  /// does not count.
  int64_t saved_bytes = 0;
  /// The part of `saved_bytes` that is casts of weights.
  int64_t weight_cast_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t forward_flops = 0;
  /// Forward and backward, without replay.
  int64_t flops = 0;
  int64_t recomputed_flops = 0;
  int64_t tape_nodes = 0;
  int64_t replayed_nodes = 0;
  /// The median of `timed_steps`.
  std::optional<double> step_seconds;
  /// A hash of the parameters' gradient bits, in the order of their names. Absent on `meta()`.
  std::optional<std::string> gradient_digest;
  /// In the order in which they ran.
  std::vector<TimedStep> timed_steps{};
  /// The transfers of the measured step.
  OffloadStats offload{};
  /// Of the parameters, after backward.
  int64_t gradient_bytes = 0;
};

/// Measures `forward`, which returns the loss, and its backward under a policy, with a generator of
/// its own. Each step starts without gradients, and the module is left without any. On `meta()` it
/// predicts a real device's bytes and FLOPs exactly. Under `Policy::best`, two more steps come
/// first, to plan from and to try the plan.
StudyResult study(Module& module, const std::function<Tensor()>& forward,
                  const StudyOptions& options = {});

/// The graph of the step that `study` would measure under any budget.
TapeGraph study_graph(Module& module, const std::function<Tensor()>& forward,
                      const StudyOptions& options = {});

}  // namespace encore::nn
