#include <algorithm>
#include <chrono>
#include <cstring>

#include <encore/autograd/backward.h>
#include <encore/autograd/grad_mode.h>
#include <encore/autograd/observer.h>
#include <encore/autograd/tape_stats.h>
#include <encore/core/memory.h>
#include <encore/core/random.h>
#include <encore/nn/study.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

/// Each step is one-to-one in the word that it takes, so changing any one word changes the hash.
uint64_t mix_in(uint64_t hash, std::span<const std::byte> bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof hash) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash;
}

std::string gradient_digest(const Module& module) {
  std::vector<NamedTensor> parameters = module.named_parameters();
  std::ranges::sort(parameters, {}, &NamedTensor::name);
  uint64_t hash = 1;
  for (const NamedTensor& parameter : parameters) {
    if (!parameter.tensor.grad().defined()) continue;
    hash = mix_in(hash, std::as_bytes(std::span(parameter.name)));
    // In parts, since a copy of an embedding's gradient would be the process's peak.
    constexpr int64_t part = 1 << 18;
    const Tensor grad = flatten(parameter.tensor.grad());
    for (int64_t at = 0; at < grad.numel(); at += part)
      hash = mix_in(hash, to_bytes(slice(grad, 0, at, std::min(at + part, grad.numel()))));
  }
  std::string text;
  for (int shift = 60; shift >= 0; shift -= 4) text += "0123456789abcdef"[(hash >> shift) & 15];
  return text;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

class Study {
 public:
  Study(Module& module, const std::function<Tensor()>& forward, const StudyOptions& options)
      : module_(module), forward_(forward), options_(options), device_(device_of(module)) {}

  void clear_gradients() const {
    module_.zero_grad();
    for (const Tensor& leaf : options_.other_leaves) leaf.set_grad({});
  }

  StudyResult run() const {
    clear_gradients();
    prepare(0);
    const Tensors moments = optimizer_state();
    const Checkpointing policy(options_.policy);
    StudyResult result = measure(moments);
    if (device_ == meta()) return result;
    result.gradient_digest = gradient_digest(module_);
    std::vector<double> seconds;
    for (int done = 0; done < options_.steps; ++done) {
      prepare(done + 1);
      seconds.push_back(result.timed_steps.emplace_back(time_step()).seconds);
    }
    if (!seconds.empty()) result.step_seconds = median(seconds);
    return result;
  }

 private:
  static Device device_of(const Module& module) {
    const Tensors parameters = module.parameters();
    if (parameters.empty()) fail("study: the module has no parameters");
    return parameters[0].device();
  }

  void prepare(int step) const {
    if (options_.before_step) options_.before_step(step);
  }

  /// With everything frozen there is no backward to run.
  static void finish(const Tensor& loss, Observer* observer) {
    std::optional<Observing> scope;
    if (observer != nullptr) scope.emplace(*observer);
    if (loss.requires_grad()) backward(loss);
  }

  /// As `Optimizer` has it: in f32 for a half parameter. Only its size matters.
  Tensors optimizer_state() const {
    Tensors moments;
    for (const Tensor& weight : module_.parameters()) {
      for (int i = 0; weight.requires_grad() && i < options_.optimizer_moments; ++i)
        moments.push_back(empty(weight.shape(), compute_type(weight.dtype()), weight.device()));
    }
    return moments;
  }

  /// Null if there is neither an observer nor a rule.
  std::unique_ptr<Observing> observe(Observer* observer) const {
    static Observer nobody;
    if (observer == nullptr && !options_.keep) return nullptr;
    return std::make_unique<Observing>(observer != nullptr ? *observer : nobody, options_.keep);
  }

  /// Backward gets a scope of its own, so that the rule's region closes before it.
  Tensor forward(Observer* observer) const {
    const std::unique_ptr<Observing> scope = observe(observer);
    return forward_();
  }

  StudyResult measure(const Tensors& moments) const {
    StudyResult result;
    for (const Tensor& moment : moments) result.optimizer_bytes += moment.bytes();
    for (const Tensor& parameter : module_.parameters())
      result.parameter_bytes += parameter.bytes();
    int64_t buffer_bytes = 0;
    for (const NamedTensor& entry : module_.state())
      buffer_bytes += entry.is_buffer ? entry.tensor.bytes() : 0;

    reset_peak_memory(device_);
    const TapeStats before = tape_stats();
    const Tensor loss = forward(options_.observer);
    result.saved_bytes = memory_stats(device_).live_bytes - result.parameter_bytes - buffer_bytes -
                         result.optimizer_bytes;
    result.weight_cast_bytes = memory_stats(device_).weight_cast_bytes;
    result.tape_nodes = (tape_stats() - before).live_nodes;
    finish(loss, options_.observer);
    const TapeStats step = tape_stats() - before;
    result.peak_bytes = memory_stats(device_).peak_bytes;
    result.forward_flops = step.forward_flops;
    result.flops = step.forward_flops + step.backward_flops;
    result.recomputed_flops = step.recomputed_flops;
    result.replayed_nodes = step.replayed_nodes;
    return result;
  }

  TimedStep time_step() const {
    device_.synchronize();
    const TapeStats before = tape_stats();
    const auto start = std::chrono::steady_clock::now();
    clear_gradients();
    finish(forward(nullptr), nullptr);
    device_.synchronize();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const TapeStats step = tape_stats() - before;
    return {taken.count(), step.forward_flops + step.backward_flops};
  }

  Module& module_;
  const std::function<Tensor()>& forward_;
  const StudyOptions& options_;
  Device device_;
};

}  // namespace

StudyResult study(Module& module, const std::function<Tensor()>& forward,
                  const StudyOptions& options) {
  Generator generator(options.seed);
  const UseGenerator own_generator(generator);
  const GradMode mode(options.backward);
  const Study subject(module, forward, options);
  try {
    StudyResult result = subject.run();
    subject.clear_gradients();
    return result;
  } catch (...) {
    subject.clear_gradients();
    throw;
  }
}

}  // namespace encore::nn
