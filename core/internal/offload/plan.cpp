#include <algorithm>

#include <encore/core/internal/offload/offloader.h>
#include <encore/core/internal/offload/plan.h>

namespace encore::internal {

Plan::Plan(Device device) {
  if (Offloader::of(device) == nullptr) return;
  const OffloadLock lock;
  Offloader* offloader = Offloader::of(device);
  if (offloader == nullptr) return;
  offloader_ = offloader->shared_from_this();
  constexpr int64_t places_for_each = int64_t{1} << 32;
  first_ = end_ = -++offloader->plans_ * places_for_each;
}

Plan::~Plan() {
  if (!offloader_) return;
  const OffloadLock lock;
  offloader_->unplan(first_, end_);
  if (offloader_->followed_.first == first_) offloader_->followed_ = {};
}

void Plan::add(const Storage& storage) {
  if (!offloader_) return;
  const OffloadLock lock;
  if (Residence* residence = offloader_->find(storage)) offloader_->plan(*residence, end_++);
}

void Plan::pass_until(int64_t place) {
  const OffloadLock lock;
  offloader_->unplan(first_, place);
}

void Plan::follow_uses() { offloader_->followed_ = {first_, end_, first_}; }

std::unique_ptr<Plan> Routine::expect() {
  if (weights_.empty()) return nullptr;
  auto plan = std::make_unique<Plan>(weights_[0].device());
  if (!*plan) return nullptr;
  const OffloadLock lock;
  const auto used_at = [&](const Tensor& weight) {
    const Residence* residence = plan->offloader_->find(*data_of(weight).storage);
    return residence != nullptr ? residence->followed_at : 0;
  };
  // A weight that the pass skipped, as layerdrop does, keeps its place.
  const auto was_used = [&](const Tensor& weight) { return used_at(weight) > learnt_until_; };
  Tensors used;
  std::ranges::copy_if(weights_, std::back_inserter(used), was_used);
  std::ranges::stable_sort(used, {}, used_at);
  auto next = used.begin();
  for (Tensor& weight : weights_) {
    if (was_used(weight)) weight = *next++;
    plan->add(weight);
  }
  if (!used.empty()) learnt_until_ = used_at(used.back());
  plan->follow_uses();
  return plan;
}

void wish_for(Device device, const Tensors& tensors) {
  const OffloadLock lock;
  Offloader* offloader = Offloader::of(device);
  if (offloader == nullptr) return;
  std::deque<std::weak_ptr<Residence>> wishes;
  for (const Tensor& x : tensors) {
    if (const Residence* residence = offloader->find(*data_of(x).storage))
      wishes.push_back(Offloader::owner_of(*residence));
  }
  offloader->wish_for(std::move(wishes));
}

void offload_all(Device device) {
  const OffloadLock lock;
  Offloader* offloader = Offloader::of(device);
  if (offloader == nullptr) return;
  offloader->wish_for({});
  while (offloader->evict_one()) {
  }
}

void set_aside(const Tensor& x) {
  const OffloadLock lock;
  Offloader* offloader = Offloader::of(x.device());
  if (Residence* residence = offloader ? offloader->find(*data_of(x).storage) : nullptr)
    offloader->set_aside(*residence);
}

}  // namespace encore::internal
