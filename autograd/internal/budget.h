#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <encore/core/internal/memory_hooks.h>
#include <encore/core/tensor.h>

namespace encore::internal {

/// Holds this thread's allocations to a budget, by having the tape drop values.
class BudgetScope final : public Reclaimer {
 public:
  explicit BudgetScope(int64_t bytes);
  ~BudgetScope() override;
  BudgetScope(const BudgetScope&) = delete;
  BudgetScope& operator=(const BudgetScope&) = delete;

  /// This thread's innermost one, or null.
  static BudgetScope* current();
  int64_t bytes() const { return bytes_; }
  /// The budget is for the devices that the model is on, and not for a host that feeds a GPU. Until
  /// one is known, it is for every device that is still within it.
  void add_device(Device device);

  std::optional<int64_t> ceiling(Device device, int64_t live_bytes) const override;
  bool reclaim(Device device, int64_t short_by) override;

 private:
  int64_t bytes_;
  std::vector<Device> devices_;
  Reclaimer* outer_;
};

}  // namespace encore::internal
