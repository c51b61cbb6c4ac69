#include <encore/autograd/checkpoint.h>
#include <encore/autograd/internal/record.h>
#include <encore/autograd/internal/region.h>

namespace encore {
namespace {

using internal::current_region;
using internal::Region;

/// If a norm's result outlives the region, keeps its input in its place. That is as large, gives
/// the result back for almost nothing, and spares the product that came before the norm.
void keep_norm_input(Region& closed) {
  const std::shared_ptr<internal::Node> norm = closed.last_norm.lock();
  const Tensor input = std::exchange(closed.last_norm_input, {});
  if (!norm || norm->is_used() || norm->outputs[0].storage.expired()) return;
  if (internal::Edge& edge = norm->inputs[0]; !edge.pin) {
    if (!edge.source->outputs[edge.index].find().defined()) return;  // it was overwritten
    internal::secure(edge, input);
  }
  norm->keeps_input_instead = true;
  if (const std::shared_ptr<Region>& outer = current_region()) {
    outer->last_norm = norm;
    outer->last_norm_input = input;
  }
}

}  // namespace

std::shared_ptr<Region>& internal::current_region() {
  static thread_local std::shared_ptr<Region> innermost;
  return innermost;
}

CheckpointRegion::CheckpointRegion(KeepRule keep) : region_(std::make_shared<Region>()) {
  region_->parent = current_region();
  region_->depth = region_->parent ? region_->parent->depth + 1 : 1;
  region_->thread = &current_region();
  region_->begin = internal::next_sequence();
  region_->keep = std::move(keep);
  current_region() = region_;
}

CheckpointRegion::~CheckpointRegion() {
  region_->is_open = false;
  region_->end = internal::next_sequence();
  region_->keep = nullptr;
  // Two lists walked side by side close their regions out of order.
  std::shared_ptr<Region>& innermost = current_region();
  while (innermost && !innermost->is_open) innermost = std::shared_ptr(innermost->parent);
  try {
    keep_norm_input(*region_);
  } catch (...) {
    // An outer region's rule threw. Readers will pin the norm's result, which is as correct.
  }
}

}  // namespace encore
