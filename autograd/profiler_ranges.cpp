#include <algorithm>

#include <encore/autograd/profiler_ranges.h>
#include <encore/core/error.h>
#include <encore/core/internal/backend.h>

namespace encore {

ProfilerRanges::~ProfilerRanges() {
  if (!open().empty()) end_down_to(open().front());
}

void ProfilerRanges::on_begin(const OpInfo& op) {
  // Only a replay nests, inside a backward. Any other range that is still open is of an op that
  // threw.
  if (!open().empty()) end_down_to(op.phase == Phase::replay ? op.phase : open().front());
  internal::backend_of(device_).begin_range(
      message(to_string(op.phase), op.module.empty() ? "" : " ", op.module, ": ", op.op));
  open().push_back(op.phase);
}

void ProfilerRanges::on_end(const OpInfo& op, int64_t /*flops*/) { end_down_to(op.phase); }

void ProfilerRanges::end_down_to(Phase phase) {
  while (std::ranges::count(open(), phase) > 0) {
    internal::backend_of(device_).end_range();
    open().pop_back();
  }
}

}  // namespace encore
