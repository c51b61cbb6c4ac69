#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <encore/autograd/internal/node.h>
#include <encore/core/internal/memory_hooks.h>

// What a budget keeps: everything, until an allocation would pass it. So that any value can go at
// any moment, each node has its recipe and its claims from the time it is recorded.

namespace encore {
struct TapeGraph;
}

namespace encore::internal {

class Course;

/// Holds this thread's allocations to a budget, by having the tape drop values.
class BudgetScope final : public Reclaimer {
 public:
  explicit BudgetScope(int64_t bytes);
  ~BudgetScope() override;
  BudgetScope(const BudgetScope&) = delete;
  BudgetScope& operator=(const BudgetScope&) = delete;

  /// This thread's innermost one, or null.
  static BudgetScope* current();
  /// The budget is for the devices that the model is on, and not for a host that feeds a GPU. Until
  /// one is known, it is for every device that is still within it.
  void add_device(Device device);
  /// A forward op is about to run.
  void begin_op(const Tensors& inputs);
  /// It has been put on the tape.
  void note_recorded(Node& node);
  /// The step that this scope's ops and allocations belong to. Null unless a plan is involved.
  std::shared_ptr<Course> course;
  /// Under `record_graph`, where the steps' graphs go.
  TapeGraph* graph = nullptr;

  std::optional<int64_t> ceiling(Device device, int64_t live_bytes) const override;
  bool reclaim(Device device, int64_t short_by, std::optional<double> highest_price) override;
  void note_allocation(Device device, int64_t live_bytes) override;

 private:
  int64_t bytes_;
  std::vector<Device> devices_;
  Reclaimer* outer_;
};

/// Gives a new node its recipe, pins the inputs that have none, and claims what its backward reads.
/// Its outputs must be on one device.
void keep_within_budget(const std::shared_ptr<Node>& node, const Tensors& inputs,
                        const Tensors& outputs, const Reads& reads);
/// Undoes that, when the node's backward is over or will never run.
void withdraw(Recipe& recipe);
/// Drops a node's outputs again if they were rebuilt. On a retained tape their claims stay, though
/// the pass is done with them.
void drop_rebuilt_outputs(const Recipe& recipe);

}  // namespace encore::internal
