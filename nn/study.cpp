#include <algorithm>
#include <chrono>

#include <encore/autograd/backward.h>
#include <encore/autograd/grad_mode.h>
#include <encore/autograd/internal/gradient.h>
#include <encore/autograd/internal/plan/course.h>
#include <encore/autograd/observer.h>
#include <encore/autograd/tape_stats.h>
#include <encore/core/internal/derived.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/core/memory.h>
#include <encore/core/random.h>
#include <encore/nn/internal/gradient_digest.h>
#include <encore/nn/internal/offloaded_steps.h>
#include <encore/nn/study.h>
#include <encore/nn/train/gradients.h>
#include <encore/nn/train/internal/update.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

using namespace internal;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

class Study {
 public:
  Study(Module& module, const std::function<Tensor()>& forward, const StudyOptions& options)
      : module_(module),
        forward_(forward),
        options_(options),
        device_(device_of(module)),
        offloaded_(module, options.offload, options.policy) {}

  void clear_gradients() const {
    module_.zero_grad();
    for (const Tensor& leaf : options_.other_leaves) leaf.set_grad({});
  }

  StudyResult run() {
    set_up();
    const Policy policy = offloaded_.policy();
    const Checkpointing scope(policy);
    const Dropping dropping(options_.drop);
    forget_lessons();
    const bool plans = policy == Policy::best(policy.budget_bytes().value_or(0));
    for (int left = is_offloading(device_) ? 1 : plans ? 2 : 0; left > 0; --left) warm_up();
    StudyResult result = measure();
    if (device_ == meta()) return result;

    std::vector<double> seconds;
    for (int done = 0; done < options_.steps; ++done) {
      prepare(done + 1);
      seconds.push_back(result.timed_steps.emplace_back(time_step()).seconds);
    }
    if (!seconds.empty()) result.step_seconds = median(seconds);
    return result;
  }

  TapeGraph graph() {
    set_up();
    return record_graph([&] { finish(forward(nullptr), nullptr); });
  }

 private:
  void set_up() {
    forget_all_derived(device_);  // so that no result depends on what ran before
    clear_gradients();
    prepare(0);
    allocate_state();
  }

  static Device device_of(const Module& module) {
    const Tensors parameters = module.parameters();
    if (parameters.empty()) fail("study: the module has no parameters");
    return parameters[0].device();
  }

  void prepare(int step) const {
    if (options_.before_step) options_.before_step(step);
  }

  static std::unique_ptr<Observing> observe_only(Observer* observer) {
    return observer != nullptr ? std::make_unique<Observing>(*observer) : nullptr;
  }

  /// With everything frozen there is no backward to run.
  static void finish(const Tensor& loss, Observer* observer) {
    const std::unique_ptr<Observing> scope = observe_only(observer);
    if (loss.requires_grad()) backward(loss);
  }

  /// As `Optimizer` has it: in f32 for a half parameter. Only its size matters.
  void allocate_state() {
    const auto make = is_offloading(device_) ? idle_zeros : empty;
    for (const Tensor& weight : module_.parameters()) {
      if (!weight.requires_grad() || options_.optimizer_moments == 0) continue;
      Tensors& own = targets_.emplace_back(UpdateTarget{weight, {}}).moments;
      for (int i = 0; i < options_.optimizer_moments; ++i)
        own.push_back(make(weight.shape(), compute_type(weight.dtype()), weight.device()));
      moments_.insert(moments_.end(), own.begin(), own.end());
    }
  }

  /// Under offloading, goes through clipping and an update, but changes no weight.
  void rehearse_update(Observer* observer) const {
    if (!is_offloading(device_) || targets_.empty()) return;
    const std::unique_ptr<Observing> scope = observe_only(observer);
    grad_norm(module_.parameters());
    std::vector<UpdateTarget> targets = targets_;
    std::erase_if(targets, [](const UpdateTarget& each) { return !has_gradient(each.parameter); });
    update_in_pieces(targets, {}, true, [](std::span<const UpdatePiece> pieces) {
      std::vector<View> written{flat_view(pieces[0].weight, Access::write)};
      for (const Tensor& moment : pieces[0].moments)
        written.push_back(flat_view(moment, Access::write));
    });
  }

  /// A first step has no plan, and a second shows whether the plan is a gain. Under offloading, it
  /// finds nothing in memory to write out, and does not know the weights' order.
  void warm_up() {
    Generator generator(options_.seed);
    const UseGenerator use(generator);
    offload_all(device_);
    finish(forward(nullptr), nullptr);
    rehearse_update(nullptr);
    clear_gradients();
  }

  /// Null if there is neither an observer nor a rule.
  std::unique_ptr<Observing> observe(Observer* observer) const {
    static Observer nobody;
    if (observer == nullptr && !options_.keep) return nullptr;
    return std::make_unique<Observing>(observer != nullptr ? *observer : nobody, options_.keep);
  }

  /// Backward gets a scope of its own, so that the rule's region closes before it.
  Tensor forward(Observer* observer) {
    const std::unique_ptr<Observing> scope = observe(observer);
    Tensor loss;
    offloaded_.forward([&] { loss = forward_(); }, options_.backward ? moments_ : Tensors());
    return loss;
  }

  StudyResult measure() {
    StudyResult result;
    for (const Tensor& moment : moments_) result.optimizer_bytes += moment.bytes();
    const Tensors parameters = module_.parameters();
    for (const Tensor& parameter : parameters) result.parameter_bytes += parameter.bytes();
    Tensors lasting = parameters;
    lasting.insert(lasting.end(), moments_.begin(), moments_.end());
    for (const NamedTensor& entry : module_.state()) {
      if (entry.is_buffer) lasting.push_back(entry.tensor);
    }

    const OffloadStats moved = offload_stats(device_);
    reset_peak_memory(device_);
    const TapeStats before = tape_stats();
    const Tensor loss = forward(options_.observer);
    result.saved_bytes = memory_stats(device_).live_bytes;
    for (const Tensor& x : lasting)
      result.saved_bytes -= data_of(x).storage->is_out() ? 0 : x.bytes();
    result.weight_cast_bytes = memory_stats(device_).weight_cast_bytes;
    result.tape_nodes = (tape_stats() - before).live_nodes;
    finish(loss, options_.observer);
    for (const Tensor& parameter : parameters) {
      if (has_gradient(parameter)) result.gradient_bytes += gradient_of(parameter).values.bytes();
    }
    if (device_ != meta()) result.gradient_digest = gradient_digest(module_);
    rehearse_update(options_.observer);
    result.offload = offload_stats(device_) - moved;
    const TapeStats step = tape_stats() - before;
    result.peak_bytes = memory_stats(device_).peak_bytes;
    result.forward_flops = step.forward_flops;
    result.flops = step.forward_flops + step.backward_flops;
    result.recomputed_flops = step.recomputed_flops;
    result.replayed_nodes = step.replayed_nodes;
    return result;
  }

  TimedStep time_step() {
    device_.synchronize();
    const TapeStats before = tape_stats();
    const auto start = std::chrono::steady_clock::now();
    clear_gradients();
    finish(forward(nullptr), nullptr);
    rehearse_update(nullptr);
    device_.synchronize();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const TapeStats step = tape_stats() - before;
    return {taken.count(), step.forward_flops + step.backward_flops};
  }

  Module& module_;
  const std::function<Tensor()>& forward_;
  const StudyOptions& options_;
  Device device_;
  OffloadedSteps offloaded_;
  std::vector<UpdateTarget> targets_;
  Tensors moments_;
};

template <class Result>
Result run_study(Result (Study::*job)(), Module& module, const std::function<Tensor()>& forward,
                 const StudyOptions& options) {
  Generator generator(options.seed);
  const UseGenerator own_generator(generator);
  const GradMode mode(options.backward);
  Study subject(module, forward, options);
  try {
    Result result = (subject.*job)();
    subject.clear_gradients();
    return result;
  } catch (...) {
    subject.clear_gradients();
    throw;
  }
}

}  // namespace

StudyResult study(Module& module, const std::function<Tensor()>& forward,
                  const StudyOptions& options) {
  return run_study(&Study::run, module, forward, options);
}

TapeGraph study_graph(Module& module, const std::function<Tensor()>& forward,
                      const StudyOptions& options) {
  return run_study(&Study::graph, module, forward, options);
}

}  // namespace encore::nn
