#include <algorithm>

#include <encore/autograd/internal/keep/lifetimes.h>
#include <encore/autograd/internal/keep/rule.h>
#include <encore/autograd/internal/saved/rebuild.h>

namespace encore::internal {
namespace {

/// Readers share a rebuilt value only while this stays the same for them.
///
/// It is the depth of the innermost region that holds both the value and the reader, so it changes
/// when backward enters a region nearer to the value. What an outer replay merely passed through
/// is thus let go, and made again at the inner level: once for each level.
uintptr_t nesting_level(const Node& maker, size_t index, const Node& reader) {
  // A norm's result is so cheap that each region which reads it makes its own.
  if (maker.keeps_input_instead) return reinterpret_cast<uintptr_t>(reader.region.get());
  const Region* region = maker.region.get();
  while (region != nullptr && region->end <= reader.sequence) region = region->parent.get();
  return std::min(region != nullptr ? region->depth : 0, maker.outputs[index].home_depth);
}

void add_own_claims(std::span<Value* const> values, int32_t step) {
  for (Value* value : values) {
    if (value != nullptr && value->is_of_pass) add_claims({&value, 1}, step);
  }
}

}  // namespace

bool Lifetimes::renew(const Node& maker, size_t index, const Node& reader) {
  const Output& output = maker.outputs[index];
  Latest& latest = latest_[&output];
  const uintptr_t level = nesting_level(maker, index, reader);
  if (latest.value != nullptr && (latest.level == level || latest.value->find())) return false;
  latest = {&values_.emplace_front(), level};
  latest.value->storage = output.storage;
  latest.value->version = output.version;
  latest.value->is_of_pass = true;
  return true;
}

Value* Lifetimes::value_for(const std::shared_ptr<Node>& maker, size_t index, const Node& reader) {
  if (!maker) fail_reads_grew(reader);
  const bool is_new = renew(*maker, index, reader);
  Value* const value = latest_[&maker->outputs[index]].value;
  if (!is_new || value->find()) return value;  // one that is still alive is used as it is
  if (maker->is_used()) fail_tape_used();
  if (!maker->is_replayable) fail_reads_grew(reader);
  Recipe& recipe = recipes_.emplace_front(Recipe{*replayed_.emplace_back(maker)});
  for (size_t i = 0; i < maker->outputs.size(); ++i) {
    const bool is_made = i == index || renew(*maker, i, reader);
    Value* output = recipe.outputs.emplace_back(latest_[&maker->outputs[i]].value);
    if (is_made) output->maker = &recipe;
  }
  unfinished_.push_back(&recipe);
  return value;
}

void Lifetimes::expect(const std::shared_ptr<Node>& node, const Reads& reads) {
  const size_t first = reads_.size();
  const auto add = [&](bool is_read, const auto& saved, const auto& maker, size_t index) {
    reads_.push_back(!is_read ? nullptr : saved ? saved.get() : value_for(maker, index, *node));
  };
  for (size_t i = 0; i < node->inputs.size(); ++i) {
    const Edge& edge = node->inputs[i];
    add(reads.has_input(i) && edge.is_present(), edge.value, edge.source, edge.index);
  }
  for (size_t i = 0; i < node->outputs.size(); ++i)
    add(reads.has_output(i), node->outputs[i].value, node, i);
  while (!unfinished_.empty()) {
    Recipe& recipe = *unfinished_.back();
    unfinished_.pop_back();
    for (const Edge& edge : recipe.node.inputs) {
      const bool is_left = edge.is_present() && !edge.value;
      recipe.inputs.push_back(is_left ? value_for(edge.source, edge.index, *node) : nullptr);
    }
  }
  add_own_claims(std::span(reads_).subspan(first), 1);
}

void Lifetimes::take(const Node& node, Tensors& tensors) {
  const auto values = std::span(reads_).subspan(taken_, node.inputs.size() + node.outputs.size());
  taken_ += values.size();
  read_values(node, values, tensors);
  add_own_claims(values, -1);
}

}  // namespace encore::internal
