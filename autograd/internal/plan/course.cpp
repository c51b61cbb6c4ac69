#include <algorithm>
#include <deque>
#include <utility>

#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/internal/plan/course.h>
#include <encore/autograd/internal/plan/planner.h>
#include <encore/autograd/policy.h>
#include <encore/core/memory.h>
#include <encore/core/offload.h>

namespace encore::internal {

/// Steps are told apart by how they begin, since a plan must be chosen at the first op.
struct Lesson {
  Device device;
  int64_t budget, live_bytes;
  std::string op;
  Shape shape;

  /// The latest such step that ran without a plan, and what it redid.
  TapeGraph graph{};
  int64_t redone = 0;
  enum class State {
    unseen,
    seen,      // the next such step will be planned
    unsteady,  // such steps have differed later on, so planning waits for two alike
    planned,   // without a plan if none was better than the budget's own rule
  } state = State::unseen;
  std::shared_ptr<const TapePlan> plan{};
};

namespace {

std::deque<std::shared_ptr<Lesson>>& lessons() {
  static thread_local std::deque<std::shared_ptr<Lesson>> latest_first;
  return latest_first;
}

std::shared_ptr<Lesson> lesson_for(const Node& first, int64_t budget) {
  constexpr size_t most_lessons = 16;
  const Device device = first.recipe->pool->device();
  auto found = std::make_shared<Lesson>(Lesson{device, budget, memory_stats(device).live_bytes,
                                               std::string(first.op->name()),
                                               first.outputs[0].layout.shape});
  const auto known = std::ranges::find_if(lessons(), [&](const std::shared_ptr<Lesson>& each) {
    return each->device == device && each->budget == budget && each->op == found->op &&
           each->shape == found->shape &&
           std::abs(each->live_bytes - found->live_bytes) <= budget / 256;
  });
  if (known != lessons().end()) {
    found = *known;
    lessons().erase(known);
  }
  lessons().push_front(found);
  if (lessons().size() > most_lessons) lessons().pop_back();
  return found;
}

bool has_same_ops(const TapeGraph& one, const TapeGraph& other) {
  return std::ranges::equal(one.ops, other.ops, [](const auto& a, const auto& b) {
    return a.name == b.name && a.flops == b.flops && a.inputs == b.inputs;
  });
}

}  // namespace

void forget_lessons() { lessons().clear(); }

std::shared_ptr<Course> Course::begin(const Node& first, TapeGraph* graph) {
  const TapePlan* const given = thread_state().policy.plan;
  const int64_t budget = current_policy().budget_bytes().value();
  const Device device = first.recipe->pool->device();
  // Offloading moves values too, which a plan knows nothing of.
  const bool learns = current_policy() == Policy::best(budget) && !is_offloading(device);
  if (given == nullptr && graph == nullptr && !learns) return nullptr;

  auto course = std::make_shared<Course>(first);
  course->graph_ = graph;
  std::shared_ptr<const TapePlan> plan(std::shared_ptr<void>(), given);
  if (learns) {
    course->lesson_ = lesson_for(first, std::min(budget, memory_limit(device).value_or(budget)));
    Lesson& lesson = *course->lesson_;
    if (lesson.state == Lesson::State::seen) {
      lesson.state = Lesson::State::planned;
      if (auto made = plan_better_than(lesson.redone, lesson.graph, lesson.budget))
        lesson.plan = std::make_shared<const TapePlan>(std::move(*made));
      lesson.graph = {};
    }
    plan = lesson.plan;
    if (lesson.state == Lesson::State::planned && !plan) return course;
  }
  const PoolLock lock(&course->pool_);
  course->add_values(first);
  if (plan) {
    course->follower_.emplace(std::move(plan), course->values_);
  } else {
    course->writer_.emplace(course->pool_, course->values_);
  }
  return course;
}

void Course::add_values(const Node& node) {
  values_.resize(node.first_output_id);
  for (const Output& output : node.outputs) {
    const bool is_own = node.recipe && node.recipe->pool == &pool_ && output.value->bytes > 0 &&
                        output.value->maker == node.recipe.get() &&
                        output.base_id == std::ssize(values_);
    if (is_own) output.value->id = output.base_id;
    values_.push_back(is_own ? output.value : nullptr);
  }
  ops_ = node.id + 1;
}

void Course::check_fit(const std::string& misfit) {
  if (misfit.empty() || !follower_) return;
  follower_->stop();
  follower_.reset();
  if (!lesson_) fail("the plan does not fit the tape: ", misfit);
  lesson_->plan.reset();
  lesson_->state = Lesson::State::unsteady;
}

void Course::begin_op() {
  const PoolLock lock(&pool_);
  if (writer_) writer_->begin_op();
}

void Course::note_recorded(Node& node) {
  const PoolLock lock(&pool_);
  if (has_pass_ || (!writer_ && !follower_)) return;
  if (node.id + 1 < ops_) {  // tasks are recording side by side, in an order that will not recur
    writer_.reset();
    return check_fit("several threads record its ops");
  }
  if (node.recipe) node.recipe->course = shared_from_this();
  add_values(node);
  if (writer_) writer_->note_recorded(node);
  if (follower_) check_fit(follower_->note_recorded(node));
}

void Course::note_allocation(Device device, int64_t live_bytes) {
  const PoolLock lock(&pool_);
  if (writer_ && device == pool_.device()) writer_->note_allocation(live_bytes);
}

bool Course::begin_pass() {
  const PoolLock lock(&pool_);
  if (std::exchange(has_pass_, true)) return false;
  if (BudgetScope* scope = BudgetScope::current()) scope->course = shared_from_this();
  flops_before_pass_ = counters.recomputed_flops;
  if (writer_) writer_->begin_pass();
  if (follower_) check_fit(follower_->begin_pass(ops_));
  return true;
}

void Course::before_rebuild(const Node& node) {
  const PoolLock lock(&pool_);
  is_in_step_ = node.step == step_ && node.id < ops_;
  if (writer_ && is_in_step_) writer_->before_rebuild(node);
  if (follower_ && is_in_step_) follower_->before_rebuild(node.id);
}

void Course::before_backward() {
  const PoolLock lock(&pool_);
  if (writer_ && is_in_step_) writer_->before_backward();
  if (follower_) follower_->before_backward();
}

void Course::after_backward() {
  const PoolLock lock(&pool_);
  if (writer_ && is_in_step_) writer_->after_backward();
}

void Course::learn(int64_t redone) {
  // What another pass will read is missing from the graph, so a plan would drop it.
  int64_t left = 0;
  for (const std::shared_ptr<Value>& value : values_)
    left += value && is_needed(*value) ? value->bytes : 0;
  if (left > lesson_->budget / 16) return;
  TapeGraph graph = writer_->finish();
  if (lesson_->state == Lesson::State::unseen || has_same_ops(graph, lesson_->graph))
    lesson_->state = Lesson::State::seen;
  lesson_->graph = std::move(graph);
  lesson_->redone = redone;
}

void Course::end_pass(bool is_whole) {
  const PoolLock lock(&pool_);
  const int64_t redone = counters.recomputed_flops - flops_before_pass_;
  if (follower_) {
    follower_->stop();
    if (lesson_ && redone > lesson_->redone) lesson_->plan.reset();
  }
  if (writer_ && is_whole && graph_ != nullptr) *graph_ = writer_->finish();
  if (writer_ && is_whole && lesson_) learn(redone);
  writer_.reset();
  follower_.reset();
  values_.clear();
}

}  // namespace encore::internal
