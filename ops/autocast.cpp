#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/internal/interception.h>
#include <encore/autograd/internal/node.h>
#include <encore/core/internal/thread_state.h>
#include <encore/ops/autocast.h>
#include <encore/ops/internal/cast.h>

namespace encore {

using namespace internal;

namespace {

using Runs = AutocastRule::Runs;

bool is_castable(const Tensor& x) {
  return x.defined() && is_floating(x.dtype()) && x.dtype() != DType::f64;
}

/// The casts of parameters that code with grad mode off has made under one outermost guard. A
/// cast is kept from its third use on, so that one forward pass holds no half copy of the model,
/// even where a layer reads a weight twice, as DeBERTa v3's do.
class CastCache {
 public:
  Tensor get(const Tensor& parameter, DType dtype) {
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<Storage>& storage = data_of(parameter).storage;
    Entry& entry = entries_[{&data_of(parameter), dtype}];
    if (entry.source.lock() != storage || entry.version != storage->version())
      entry = {storage, storage->version()};
    if (++entry.uses < 3) return cast(parameter, dtype, true);
    if (!entry.value.defined()) entry.value = cast(parameter, dtype, true);
    return entry.value;
  }

 private:
  struct Entry {
    std::weak_ptr<Storage> source;
    uint64_t version = 0;
    int64_t uses = 0;
    Tensor value{};
  };

  std::mutex mutex_;  // the library's threads inherit the guard
  std::map<std::pair<const TensorData*, DType>, Entry> entries_;
};

}  // namespace

class Autocast::Scope final : public InputCaster {
 public:
  explicit Scope(std::optional<DType> dtype)
      : dtype_(dtype), outer_(current()), cache_(outer_ != nullptr ? outer_->cache_ : &own_cache_) {
    thread_state().caster = this;
  }
  ~Scope() override { thread_state().caster = outer_; }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  static const Scope* current() { return static_cast<const Scope*>(thread_state().caster); }
  std::optional<DType> dtype() const { return dtype_; }

  void cast_inputs(const Op& op, Tensors& inputs) const override {
    if (!dtype_) return;
    const AutocastRule rule = op.autocast_rule();
    const std::optional<DType> target = target_of(rule.runs, inputs);
    for (size_t i = 0; target && i < inputs.size(); ++i) {
      Tensor& input = inputs[i];
      if (!is_castable(input) || input.dtype() == *target ||
          (is_half(*target) && i >= rule.first_kept))
        continue;
      const bool parameter = is_parameter(input);
      // `trace_dtypes` should see every cast.
      const bool cached = parameter && !grad_enabled() && thread_state().tap == nullptr;
      input = cached ? cache_->get(input, *target)
                     : cast(input, *target, parameter || i >= rule.first_weight);
    }
  }

 private:
  std::optional<DType> target_of(Runs runs, const Tensors& inputs) const {
    if (runs == Runs::as_given) return std::nullopt;
    if (runs == Runs::fp32 || dtype_ == DType::f32) return DType::f32;
    const auto is_low = [&](const Tensor& x) { return x.defined() && x.dtype() == dtype_; };
    const bool low =
        runs == Runs::low || (runs == Runs::narrow && std::ranges::any_of(inputs, is_low));
    return low ? dtype_ : std::nullopt;
  }

  std::optional<DType> dtype_;
  const Scope* outer_;
  CastCache own_cache_;
  CastCache* cache_;
};

Autocast::Autocast(std::optional<DType> dtype) {
  if (dtype && !is_half(*dtype) && dtype != DType::f32)
    fail("autocast takes bf16, f16 or f32, not ", *dtype);
  scope_ = std::make_unique<Scope>(dtype);
}

Autocast::~Autocast() = default;

std::optional<DType> autocast_dtype() {
  const Autocast::Scope* scope = Autocast::Scope::current();
  return scope != nullptr ? scope->dtype() : std::nullopt;
}

Tensor autocast(const Tensor& x) {
  return is_castable(x) ? x.to(autocast_dtype().value_or(x.dtype())) : x;
}

}  // namespace encore
