#include <encore/autograd/checkpoint.h>
#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/keep/rule.h>
#include <encore/core/internal/thread_state.h>

namespace encore {

CheckpointRegion::CheckpointRegion(KeepRule keep) : region_(std::make_shared<internal::Region>()) {
  internal::open_numbering(/*begins_step=*/false);
  if (internal::Region* outer = std::exchange(internal::thread_state().region, region_.get())) {
    region_->parent = outer->shared_from_this();
    region_->depth = outer->depth + 1;
  }
  region_->keep = std::move(keep);
}

CheckpointRegion::~CheckpointRegion() {
  region_->is_open = false;
  region_->end = internal::counters.next_sequence;
  region_->keep = nullptr;
  region_->answers.clear();
  // Two lists walked side by side close their regions out of order.
  internal::Region*& innermost = internal::thread_state().region;
  while (innermost != nullptr && !innermost->is_open) innermost = innermost->parent.get();
  try {
    internal::keep_norm_input(*region_);
  } catch (...) {
    // An outer region's rule threw. Readers will pin the norm's result, which is as correct.
  }
}

}  // namespace encore
