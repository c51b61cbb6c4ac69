#include <algorithm>
#include <utility>

#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/internal/keep/pool.h>
#include <encore/autograd/internal/keep/rule.h>
#include <encore/autograd/internal/observation.h>
#include <encore/autograd/internal/plan/course.h>
#include <encore/autograd/internal/plan/simulation.h>
#include <encore/autograd/policy.h>

namespace encore::internal {
namespace {

/// The pool's value behind an edge. Null if another policy recorded it, or it was overwritten.
std::shared_ptr<Value> value_behind(const Edge& edge, const Tensor& input, const Pool& pool) {
  if (!edge.source) return nullptr;
  const std::shared_ptr<Value>& value = edge.source->outputs[edge.index].value;
  const bool is_it =
      value && value->pool == &pool && value->maker && value->find() == data_of(input).storage;
  return is_it ? value : nullptr;
}

/// A view shares the value of the input, or of the earlier output, that has its storage.
std::shared_ptr<Value> value_of_output(Recipe& recipe, const Tensors& inputs,
                                       const Tensors& outputs, size_t index) {
  const std::shared_ptr<Storage>& storage = data_of(outputs[index]).storage;
  const size_t sibling = first_sharing(outputs, outputs[index]);
  if (sibling < index) return recipe.node.outputs[sibling].value;
  const size_t input = first_sharing(inputs, outputs[index]);
  if (input < inputs.size() && recipe.inputs[input]) return recipe.node.inputs[input].value;
  auto value = make_small<Value>();
  value->storage = storage;
  value->version = storage->version();
  value->maker = &recipe;
  value->bytes = input == inputs.size() ? storage->bytes() : 0;
  recipe.effort += effort_of_writing(value->bytes);
  value->hint = recipe.node.region ? Value::Hint::drop : Value::Hint::none;
  recipe.pool->enrol(*value);
  return value;
}

bool leaves_region(const Node& maker, const Node& reader) {
  return maker.region != reader.region && (!maker.region || !maker.region->contains(reader));
}

/// For an input that the pool does not have. `none` would pin it only if backward reads it.
void pin_input(Recipe& recipe, size_t index, const Tensor& input, bool is_read) {
  Edge& edge = recipe.node.inputs[index];
  const bool is_spare = !is_read && !edge.leaf.defined() && !is_parameter(input);
  if (is_spare && input.device() != recipe.pool->device()) {
    recipe.has_lost_input = true;  // this pool could not give up another device's pin
    return;
  }
  edge.value = pin(input);
  if (is_spare) recipe.pool->spare_pins().add(recipe, index);
}

}  // namespace

BudgetScope::BudgetScope(int64_t bytes)
    : bytes_(bytes), outer_(std::exchange(thread_state().reclaimer, this)) {}

BudgetScope::~BudgetScope() { thread_state().reclaimer = outer_; }

BudgetScope* BudgetScope::current() { return dynamic_cast<BudgetScope*>(thread_state().reclaimer); }

void BudgetScope::add_device(Device device) {
  const TaskLock lock;
  if (std::ranges::count(devices_, device) == 0) devices_.push_back(device);
}

// A budget learns from the weights where the model is.
void BudgetScope::begin_op(const Tensors& inputs) {
  const TaskLock lock;
  for (const Tensor& input : inputs) {
    if (input.defined() && (input.requires_grad() || is_parameter(input)))
      add_device(input.device());
  }
  if (course && !thread_state().inside_op) course->begin_op();
}

void BudgetScope::note_recorded(Node& node) {
  const TaskLock lock;
  if (node.recipe && (!course || course->step() != node.step)) course = Course::begin(node, graph);
  if (course && course->step() == node.step) course->note_recorded(node);
}

void BudgetScope::note_allocation(Device device, int64_t live_bytes) {
  const TaskLock lock;
  if (course) course->note_allocation(device, live_bytes);
}

std::optional<int64_t> BudgetScope::ceiling(Device device, int64_t live_bytes) const {
  const TaskLock lock;
  const bool applies =
      devices_.empty() ? live_bytes <= bytes_ : std::ranges::count(devices_, device) > 0;
  return applies ? std::optional(bytes_) : std::nullopt;
}

bool BudgetScope::reclaim(Device device, int64_t short_by, std::optional<double> highest_price) {
  Pool& pool = Pool::of(device);
  const PoolLock lock(&pool);
  const std::shared_ptr<Value> value = pool.choose(short_by, bytes_, highest_price);
  if (!value && highest_price) return false;
  if (pool.release_constants_instead(value.get())) return true;
  if (!value) return false;
  if (Observation* observation = Observation::current(); observation && is_needed(*value))
    observation->tell(&Observer::on_drop, describe(*value, Description(value->maker->node)));
  drop(*value);
  return true;
}

void keep_within_budget(const std::shared_ptr<Node>& node, const Tensors& inputs,
                        const Tensors& outputs, const Reads& reads) {
  // A region's rule is the user's code, so it runs before the pool is locked.
  Reads favoured;
  for (Region* region = thread_state().region; region; region = region->parent.get()) {
    if (!node->region) node->region = region->shared_from_this();
    const TaskLock lock;
    for (size_t i = 0; i < outputs.size(); ++i) favoured.output(i, region->keeps(*node, i));
  }
  Pool& pool = Pool::of(outputs[0].device());
  const PoolLock lock(&pool);
  node->recipe =
      std::make_unique<Recipe>(Recipe{.node = *node, .pool = &pool, .effort = node->flops});
  Recipe& recipe = *node->recipe;
  for (size_t i = 0; i < inputs.size(); ++i) {
    node->inputs[i].value = value_behind(node->inputs[i], inputs[i], pool);
    Value* input = recipe.inputs.emplace_back(node->inputs[i].value.get());
    if (input == nullptr) continue;
    if (reads.has_input(i)) recipe.read.push_back(input);
    if (const Node& maker = input->maker->node; leaves_region(maker, *node))
      input->hint = Value::Hint::keep;
  }
  bool makes_value = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    node->outputs[i].value = value_of_output(recipe, inputs, outputs, i);
    Value* output = recipe.outputs.emplace_back(node->outputs[i].value.get());
    makes_value |= output->maker == &recipe;
    output->is_favoured |= favoured.has_output(i);
    if (reads.has_output(i)) recipe.read.push_back(output);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (recipe.inputs[i] != nullptr) {
      if (makes_value) recipe.inputs[i]->readers.push_back(&recipe);
    } else if (inputs[i].defined() && (makes_value || reads.has_input(i))) {
      pin_input(recipe, i, inputs[i], reads.has_input(i));
    }
  }
  add_claims(recipe.read, 1);
  pool.append(recipe, current_policy().budget_bytes().value());
}

void withdraw(Recipe& recipe) {
  const PoolLock lock(recipe.pool);
  for (Value* output : recipe.outputs) {
    if (output->maker != &recipe) continue;
    set_extra_claim(*output, false);
    output->maker = nullptr;
  }
  for (const size_t input : recipe.spare_pins) recipe.pool->spare_pins().remove(recipe, input);
  for (Value* input : recipe.inputs) {
    if (input == nullptr) continue;
    if (recipe.is_due()) recipe.read.push_back(input);
    // Tapes are undone from their end.
    const auto self = std::find(input->readers.rbegin(), input->readers.rend(), &recipe);
    if (self != input->readers.rend()) input->readers.erase(std::next(self).base());
  }
  add_claims(recipe.read, -1);
  recipe.pool->remove(recipe);
}

void drop_rebuilt_outputs(const Recipe& recipe) {
  const PoolLock lock(recipe.pool);
  for (Value* value : recipe.outputs) {
    if (value->maker == &recipe && value->held && value->was_rebuilt &&
        recipe.pool->can_rebuild(*value))
      drop(*value);
  }
}

}  // namespace encore::internal
