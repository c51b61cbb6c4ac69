#include <algorithm>
#include <utility>

#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/observation.h>
#include <encore/autograd/observer.h>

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
  open_numbering(/*begins_step=*/true);
  thread_state().watcher = this;
}

Observation::~Observation() { thread_state().watcher = outer_; }

Label Observation::owner_of(const Tensor& x) const {
  if (!x.defined()) return nullptr;
  if (const AutogradData* data = data_of(x).autograd.get(); data != nullptr && data->module_name)
    return std::make_shared<const std::string>(data->module_name());
  const auto found = from_weights_.find(data_of(x).storage.get());
  return found != from_weights_.end() ? found->second : nullptr;
}

Label Observation::label(const Tensors& inputs) {
  const TaskLock lock;
  Label& surroundings = surroundings_[std::this_thread::get_id()];
  for (size_t i = inputs.size(); i-- > 0;) {  // a layer's own weights come last
    if (Label owner = owner_of(inputs[i])) {
      const size_t dot = owner->rfind('.');
      surroundings = std::make_shared<const std::string>(*owner, 0, dot == owner->npos ? 0 : dot);
      return owner;
    }
  }
  return surroundings;
}

void Observation::note_outputs(const Tensors& inputs, const Tensors& outputs) {
  const TaskLock lock;
  Label owner;
  for (const Tensor& input : inputs) {
    if (input.defined() && !(owner = owner_of(input))) return;
  }
  if (!owner) return;
  for (const Tensor& output : outputs) from_weights_[data_of(output).storage.get()] = owner;
}

void Observation::on_storage(const Storage& storage, int64_t bytes) noexcept {
  const TaskLock lock;
  const MemoryChange change{storage.device(), &storage, bytes,
                            backend_of(storage.device()).allocator().stats().live_bytes};
  for (Observation* each = this; each; each = each->outer_) each->from_weights_.erase(&storage);
  if (bytes != 0) tell(&Observer::on_memory, change);
}

void Observation::on_transfer(const Storage& storage, bool is_write) noexcept {
  tell(&Observer::on_transfer, TransferInfo{storage.device(), &storage, storage.bytes(), is_write});
}

}  // namespace internal
}  // namespace encore
