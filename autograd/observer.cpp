#include <algorithm>
#include <utility>

#include <encore/autograd/internal/observation.h>
#include <encore/autograd/observer.h>
#include <encore/core/internal/thread_state.h>

namespace encore {

std::string_view to_string(Phase phase) {
  if (phase == Phase::forward) return "forward";
  return phase == Phase::replay ? "replay" : "backward";
}

Observing::Observing(Observer& observer, KeepRule keep)
    : observation_(std::make_unique<internal::Observation>(observer)) {
  if (keep) region_ = std::make_unique<CheckpointRegion>(std::move(keep));
}

Observing::~Observing() = default;

namespace internal {

Observation::Observation(Observer& observer) : observer_(observer), outer_(current()) {
  memory_hooks().watcher = this;
}

Observation::~Observation() { memory_hooks().watcher = outer_; }

Label Observation::owner_of(const Tensor& x) const {
  if (!x.defined()) return nullptr;
  if (const AutogradData* data = data_of(x).autograd.get(); data != nullptr && data->module_name)
    return std::make_shared<const std::string>(data->module_name());
  const auto found = from_weights_.find(data_of(x).storage.get());
  return found != from_weights_.end() ? found->second : nullptr;
}

Label Observation::label(const Tensors& inputs) {
  for (size_t i = inputs.size(); i-- > 0;) {  // a layer's own weights come last
    if (Label owner = owner_of(inputs[i])) {
      const size_t dot = owner->rfind('.');
      surroundings_ = std::make_shared<const std::string>(*owner, 0, dot == owner->npos ? 0 : dot);
      return owner;
    }
  }
  return surroundings_;
}

void Observation::note_outputs(const Tensors& inputs, const Tensors& outputs) {
  Label owner;
  for (const Tensor& input : inputs) {
    if (input.defined() && !(owner = owner_of(input))) return;
  }
  if (!owner) return;
  for (const Tensor& output : outputs) from_weights_[data_of(output).storage.get()] = owner;
}

template <class Call>
void Observation::tell_all(const Call& call) {
  const RestoreThreadState restore;
  thread_state().enter_op();
  struct Unwatched {
    ~Unwatched() { memory_hooks().watcher = watcher; }
    StorageWatcher* watcher;
  } const unwatched{std::exchange(memory_hooks().watcher, nullptr)};
  for (Observation* each = this; each != nullptr; each = each->outer_) call(*each);
}

void Observation::begin(const OpInfo& op) {
  tell_all([&](Observation& each) { each.observer_.on_begin(op); });
}

void Observation::end(const OpInfo& op, int64_t flops) {
  tell_all([&](Observation& each) { each.observer_.on_end(op, flops); });
}

void Observation::drop(const ValueInfo& value) {
  tell_all([&](Observation& each) { each.observer_.on_drop(value); });
}

void Observation::on_storage(const Storage& storage, int64_t bytes) noexcept {
  const MemoryChange change{storage.device(), &storage, bytes,
                            backend_of(storage.device()).allocator().stats().live_bytes};
  tell_all([&](Observation& each) {
    each.from_weights_.erase(&storage);
    if (bytes != 0) each.observer_.on_memory(change);
  });
}

}  // namespace internal
}  // namespace encore
