#include <algorithm>

#include <encore/autograd/internal/claims.h>
#include <encore/autograd/internal/pool.h>

namespace encore::internal {
namespace {

/// So little that any product costs more than a run of ops without one.
constexpr double effort_per_byte = 1.0 / 256;

/// The two directions in which due replays hang together.
struct Before {
  static constexpr auto known = &Recipe::before;
  static void neighbours(const Recipe& recipe, const auto& visit) {
    for (const std::shared_ptr<Value>& input : recipe.inputs) {
      if (input && input->is_missing && input->maker != nullptr) visit(*input->maker);
    }
  }
};
struct After {
  static constexpr auto known = &Recipe::after;
  static void neighbours(const Recipe& recipe, const auto& visit) {
    for (const std::shared_ptr<Value>& output : recipe.outputs) {
      if (output->maker != &recipe || !output->is_missing) continue;
      for (Recipe* reader : output->readers) {
        if (reader->is_due()) visit(*reader);
      }
    }
  }
};

template <class Side>
Stretch stretch(Recipe& start) {
  std::vector<Recipe*> stack;
  if (!(start.*Side::known)) stack.push_back(&start);
  while (!stack.empty()) {
    Recipe& recipe = *stack.back();
    const size_t depth = stack.size();
    Stretch longest;
    Side::neighbours(recipe, [&](Recipe& next) {
      ++counters().budget_steps;
      if (const std::optional<Stretch>& known = next.*Side::known) {
        longest = {std::max(longest.effort, known->effort), std::max(longest.bytes, known->bytes)};
      } else {
        stack.push_back(&next);
      }
    });
    if (stack.size() > depth) continue;
    longest.effort += recipe.effort;
    for (const std::shared_ptr<Value>& output : recipe.outputs) {
      if (output->is_missing && output->is_read_by_backward)
        longest.bytes += static_cast<double>(output->bytes);
    }
    recipe.*Side::known = longest;
    stack.pop_back();
  }
  return *(start.*Side::known);
}

/// Forgets a recipe's stretch on one side, and those that were worked out from it.
template <class Side, class OtherSide>
void forget_stretch(Recipe& start) {
  if (!(start.*Side::known)) return;
  std::vector<Recipe*> stack{&start};
  (start.*Side::known).reset();
  while (!stack.empty()) {
    const Recipe& recipe = *stack.back();
    stack.pop_back();
    OtherSide::neighbours(recipe, [&](Recipe& next) {
      if (next.*Side::known) stack.push_back(&next);
      (next.*Side::known).reset();
    });
  }
}

void forget_stretches_around(const Value& value) {
  for (Recipe* reader : value.readers) forget_stretch<Before, After>(*reader);
  if (value.maker == nullptr) return;
  forget_stretch<Before, After>(*value.maker);
  forget_stretch<After, Before>(*value.maker);
  Before::neighbours(*value.maker, forget_stretch<After, Before>);
}

void let_go(Value& value) {
  Pool::of(value.device).remove(value);
  value.held.reset();
}

/// Brings values in line with their claims, and then the inputs whose claims that changes.
void settle(std::vector<Value*> changed) {
  while (!changed.empty()) {
    Value& value = *changed.back();
    changed.pop_back();
    if (value.claims == 0 && value.held) let_go(value);
    if (value.claims > 0 && !value.held && value.is_alive()) {
      value.held = value.storage.lock();
      if (value.held) Pool::of(value.device).add(value);
    }
    const bool is_missing = value.claims > 0 && !value.held;
    if (std::exchange(value.is_missing, is_missing) == is_missing) continue;
    Pool::of(value.device).set_missing(value, is_missing);
    forget_stretches_around(value);
    Recipe* maker = value.maker;
    if (maker == nullptr) continue;
    const int32_t step = is_missing ? 1 : -1;
    const bool was_due = maker->is_due();
    maker->missing_outputs += step;
    if (maker->is_due() == was_due) continue;
    maker->node.join_tape();
    for (const std::shared_ptr<Value>& input : maker->inputs) {
      if (!input) continue;
      input->claims += step;
      changed.push_back(input.get());
    }
  }
}

/// The value behind an edge, unless it was recorded under another policy, or overwritten since.
std::shared_ptr<Value> value_behind(const Edge& edge, const Tensor& input) {
  if (!edge.source || !edge.source->recipe) return nullptr;
  if (edge.source->outputs[edge.index].version != data_of(input).storage->version()) return nullptr;
  const std::shared_ptr<Value>& value = edge.source->recipe->outputs[edge.index];
  return value->maker != nullptr && value->storage.lock() == data_of(input).storage ? value
                                                                                    : nullptr;
}

/// A view shares the value of the input, or of the earlier output, that has its storage.
std::shared_ptr<Value> value_of_output(Recipe& recipe, const Tensors& inputs,
                                       const Tensors& outputs, size_t index) {
  const auto is_same = [&](const Tensor& other) {
    return other.defined() && data_of(other).storage == data_of(outputs[index]).storage;
  };
  const size_t sibling = std::ranges::find_if(outputs, is_same) - outputs.begin();
  if (sibling < index) return recipe.outputs[sibling];
  const size_t input = std::ranges::find_if(inputs, is_same) - inputs.begin();
  if (input < inputs.size() && recipe.inputs[input]) return recipe.inputs[input];
  return std::make_shared<Value>(recipe, index, outputs[index], input == inputs.size());
}

}  // namespace

std::recursive_mutex& budget_mutex() {
  static auto* const mutex = new std::recursive_mutex;  // tensors may outlive `main`
  return *mutex;
}

Value::Value(Recipe& made_by, size_t output, const Tensor& tensor, bool is_own_storage)
    : maker(&made_by),
      index(output),
      device(tensor.device()),
      bytes(is_own_storage ? data_of(tensor).storage->bytes() : 0),
      storage(data_of(tensor).storage),
      version(data_of(tensor).storage->version()),
      order(Pool::of(device).enrol(*this)) {}

bool Value::is_alive() const {
  const std::shared_ptr<Storage> alive = storage.lock();
  return alive && alive->version() == version;
}

Recipe::~Recipe() {
  const std::lock_guard lock(budget_mutex());
  for (const std::shared_ptr<Value>& output : outputs) {
    if (output->maker != this) continue;
    if (output->is_missing) forget_stretches_around(*output);
    output->maker = nullptr;
  }
  for (const size_t input : spare_pins)
    Pool::of(*node.inputs[input].device).spare_pins().remove(*this, input);
  std::vector<Value*> claimed = std::move(read);
  for (const std::shared_ptr<Value>& input : inputs) {
    if (!input) continue;
    if (is_due()) claimed.push_back(input.get());
    // Tapes are undone from their end.
    const auto self = std::find(input->readers.rbegin(), input->readers.rend(), this);
    if (self != input->readers.rend()) input->readers.erase(std::next(self).base());
  }
  for (Value* value : claimed) --value->claims;
  settle(std::move(claimed));
}

void add_recipe(Node& node, const Tensors& inputs, const Tensors& outputs, const Reads& reads) {
  const std::lock_guard lock(budget_mutex());
  node.recipe = std::make_unique<Recipe>(node);
  Recipe& recipe = *node.recipe;
  for (size_t i = 0; i < inputs.size(); ++i)
    recipe.inputs.push_back(value_behind(node.inputs[i], inputs[i]));
  bool makes_value = false;
  recipe.effort = static_cast<double>(node.flops);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value& made = *recipe.outputs.emplace_back(value_of_output(recipe, inputs, outputs, i));
    if (made.maker != &recipe || made.index != i) continue;
    makes_value = true;
    recipe.effort += static_cast<double>(made.bytes) * effort_per_byte;
  }
  const auto claim = [&](Value& value) {
    recipe.read.push_back(&value);
    ++value.claims;
    value.is_read_by_backward = true;
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (Value* input = recipe.inputs[i].get()) {
      if (makes_value) input->readers.push_back(&recipe);
      if (reads.has_input(i)) claim(*input);
    } else if (inputs[i].defined() && (makes_value || reads.has_input(i))) {
      node.inputs[i].pin = Pin(inputs[i]);
      if (!reads.has_input(i) && !node.inputs[i].leaf.defined() && !is_parameter(inputs[i]))
        Pool::of(inputs[i].device()).spare_pins().add(recipe, i);
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (reads.has_output(i)) claim(*recipe.outputs[i]);
  }
  settle(recipe.read);
}

void drop(Value& value) {
  let_go(value);
  value.storage.reset();
  settle({&value});
}

void restore(Value& value, const Tensor& rebuilt) {
  value.storage = data_of(rebuilt).storage;
  value.version = data_of(rebuilt).storage->version();
  value.was_rebuilt = true;
  settle({&value});
}

Stretch stretch_before(Recipe& recipe) { return stretch<Before>(recipe); }
Stretch stretch_after(Recipe& recipe) { return stretch<After>(recipe); }

}  // namespace encore::internal
