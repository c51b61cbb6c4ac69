#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <encore/autograd/internal/plan/follower.h>
#include <encore/autograd/internal/plan/graph_writer.h>

namespace encore::internal {

struct Lesson;

/// One step that follows a plan, or is written down so that one can be made. The budget's scope and
/// the backward pass tell it how far the step has come.
class Course : public std::enable_shared_from_this<Course> {
 public:
  /// For the step whose first op under a budget is `first`. `graph` may say where its graph goes.
  /// Null if there is nothing to follow and nothing to write.
  static std::shared_ptr<Course> begin(const Node& first, TapeGraph* graph);
  explicit Course(const Node& first) : pool_(*first.recipe->pool), step_(first.step) {}

  int32_t step() const { return step_; }

  void begin_op();
  void note_recorded(Node& node);
  void note_allocation(Device device, int64_t live_bytes);
  /// False if an earlier pass has had it.
  bool begin_pass();
  void before_rebuild(const Node& node);
  void before_backward();
  void after_backward();
  /// A pass is whole if it used up the tape, and found every gradient.
  void end_pass(bool is_whole);

 private:
  void add_values(const Node& node);
  /// Gives the lesson the graph that was written, unless a plan from it could do harm.
  void learn(int64_t redone);
  /// Given what a `Follower` returned.
  void check_fit(const std::string& misfit);

  Pool& pool_;
  const int32_t step_;
  StepValues values_;
  int64_t ops_ = 0;
  std::optional<GraphWriter> writer_;
  std::optional<Follower> follower_;
  TapeGraph* graph_ = nullptr;
  /// Under `Policy::best`, what it knows of steps that begin as this one does.
  std::shared_ptr<Lesson> lesson_;
  bool has_pass_ = false, is_in_step_ = false;
  int64_t flops_before_pass_ = 0;
};

/// Makes this thread's `Policy::best` forget the steps that it has seen.
void forget_lessons();

}  // namespace encore::internal
