#include <algorithm>
#include <deque>
#include <utility>

#include <encore/autograd/drop_rule.h>
#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/keep/pool.h>

namespace encore {
namespace internal {

struct DropChoice {
  DropRule rule;
  const DropChoice* outer;
};

ValueInfo describe(const Value& value, const Description& maker) {
  const SmallVector<Value*>& outputs = value.maker->outputs;
  ValueInfo info = maker.output(std::ranges::find(outputs, &value) - outputs.begin());
  info.bytes = value.bytes;
  info.storage = value.held.get();
  return info;
}

size_t ask(const DropChoice& choice, std::span<Value* const> candidates) {
  std::deque<Description> makers;
  std::vector<ValueInfo> described;
  described.reserve(candidates.size());
  for (const Value* value : candidates)
    described.push_back(describe(*value, makers.emplace_back(value->maker->node)));
  const size_t chosen = choice.rule(described);
  if (chosen >= candidates.size())
    fail("the drop rule chose candidate ", chosen, " of ", candidates.size());
  return chosen;
}

}  // namespace internal

Dropping::Dropping(DropRule rule)
    : choice_(new internal::DropChoice{std::move(rule), internal::thread_state().drop_choice}) {
  internal::thread_state().drop_choice = choice_->rule ? choice_.get() : nullptr;
}

Dropping::~Dropping() { internal::thread_state().drop_choice = choice_->outer; }

}  // namespace encore
