#include <utility>

#include <encore/autograd/internal/keep/pool.h>
#include <encore/autograd/internal/saved/value.h>

namespace encore::internal {
namespace {

void set_held(Value& value, std::shared_ptr<Storage> storage) {
  if (value.held == storage) return;
  if (value.pool != nullptr) storage ? value.pool->add(value) : value.pool->remove(value);
  value.held = std::move(storage);
}

/// Brings values in line with their claims, and then the inputs whose claims that changes.
void settle_all(SmallVector<Value*> changed) {
  while (!changed.empty()) {
    Value& value = *changed.back();
    changed.pop_back();
    const bool is_wanted = value.claims > 0 && (!value.is_unwanted || value.reads_due > 0);
    if (!is_wanted || !value.held) set_held(value, is_wanted ? value.find() : nullptr);
    const bool is_missing = value.claims > 0 && !value.held;
    if (std::exchange(value.is_missing, is_missing) == is_missing) continue;
    Recipe* maker = value.maker;
    if (maker == nullptr) continue;
    const int32_t step = is_missing ? 1 : -1;
    const bool was_due = maker->is_due();
    maker->missing_outputs += step;
    if (maker->is_due() == was_due) continue;
    maker->node.join_tape();
    for (Value* input : maker->inputs) {
      if (input != nullptr) changed.emplace_back(input)->claims += step;
    }
  }
}

}  // namespace

std::shared_ptr<Storage> Value::find() const {
  std::shared_ptr<Storage> alive = held ? held : storage.lock();
  return alive && alive->version() == version ? alive : nullptr;
}

std::shared_ptr<Value> pin(const Tensor& x) {
  auto value = make_small<Value>();
  value->held = data_of(x).storage;
  value->version = value->held->version();
  return value;
}

void add_claims(std::span<Value* const> values, int32_t step) {
  SmallVector<Value*> changed;
  for (Value* value : values) {
    if (value != nullptr) changed.emplace_back(value)->claims += step;
  }
  settle_all(std::move(changed));
}

void settle(Value& value) { settle_all({&value}); }

void set_extra_claim(Value& value, bool has_one) {
  if (std::exchange(value.has_extra_claim, has_one) == has_one) return;
  value.claims += has_one ? 1 : -1;
  settle(value);
}

void drop(Value& value) {
  value.claims -= std::exchange(value.has_extra_claim, false) ? 1 : 0;
  set_held(value, nullptr);
  value.storage.reset();
  settle(value);
}

void restore(Value& value, const Tensor& rebuilt) {
  value.storage = data_of(rebuilt).storage;
  value.version = data_of(rebuilt).storage->version();
  value.was_rebuilt = true;
  settle(value);
}

}  // namespace encore::internal
