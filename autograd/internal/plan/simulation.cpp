#include <algorithm>
#include <utility>

#include <encore/autograd/internal/plan/simulation.h>
#include <encore/core/error.h>

namespace encore::internal {

void check_graph(const TapeGraph& graph) {
  const auto maker_of = [&](int64_t value) {
    if (value < 0 || value >= std::ssize(graph.values)) fail("the graph has no value ", value);
    return graph.values[value].op;
  };
  const int64_t ops = std::ssize(graph.ops);
  for (int64_t id = 0; id < std::ssize(graph.values); ++id) {
    const TapeGraph::Value& value = graph.values[id];
    if (value.op < 0 || value.op >= ops || std::ranges::count(graph.ops[value.op].outputs, id) != 1)
      fail("the graph's value ", id, " is not an output of its op, ", value.op);
    if (value.released_at > ops || value.bytes < 0)
      fail("the graph's value ", id, " has a size or a time of release that cannot be");
  }
  for (int64_t id = 0; id < ops; ++id) {
    for (const int64_t input : graph.ops[id].inputs) {
      if (maker_of(input) >= id) fail("the graph's op ", id, " reads a value that comes later");
    }
    for (const int64_t output : graph.ops[id].outputs) {
      if (maker_of(output) != id) fail("the graph's op ", id, " has another op's output");
    }
  }
  int64_t previous = ops;
  for (const TapeGraph::Backward& stage : graph.backward) {
    if (stage.op < 0 || stage.op >= previous)
      fail("the graph's backward must go down the ops' ids, but comes to ", stage.op);
    previous = stage.op;
    for (const int64_t read : stage.reads) {
      if (maker_of(read) > stage.op) fail("the backward of op ", stage.op, " reads a later value");
    }
  }
}

Simulation::Simulation(const TapeGraph& graph) : graph_(graph) {
  for (const TapeGraph::Op& op : graph.ops) {
    int64_t& effort = efforts_.emplace_back(op.flops);
    for (const int64_t output : op.outputs) effort += effort_of_writing(graph.values[output].bytes);
  }
}

int32_t Simulation::add_event(int64_t other_bytes) {
  changes_.back() += other_bytes;
  changes_.push_back(-other_bytes);
  return static_cast<int32_t>(changes_.size()) - 2;
}

void Simulation::use(const std::vector<int64_t>& values, int32_t event, int32_t stage) {
  for (const int64_t value : values) {
    lives_[value].last_use = event;
    lives_[value].last_stage = stage;
  }
}

void Simulation::close(int64_t value) {
  Life& life = lives_[value];
  life.is_open = false;
  changes_[life.begin] += graph_.values[value].bytes;
  changes_[life.last_use + 1] -= graph_.values[value].bytes;
  if (used_lives_ != nullptr && life.last_stage >= 0) used_lives_->emplace_back(value, life);
}

void Simulation::find_replays(const std::vector<int64_t>& reads, int32_t stage) {
  replays_.clear();
  const auto want = [&](const std::vector<int64_t>& values) {
    for (const int64_t value : values) {
      if (lives_[value].is_open) continue;
      const auto op = static_cast<int32_t>(graph_.values[value].op);
      if (std::exchange(replayed_at_[op], stage) != stage) replays_.push_back(op);
    }
  };
  want(reads);
  for (size_t next = 0; next < replays_.size();) want(graph_.ops[replays_[next++]].inputs);
  std::ranges::sort(replays_);
}

std::optional<Simulation::Outcome> Simulation::run(const Holds& holds, int64_t most_effort) {
  changes_.assign(1, 0);
  lives_.resize(graph_.values.size());
  replayed_at_.assign(graph_.ops.size(), -1);
  for (const TapeGraph::Op& op : graph_.ops) add_event(op.forward_bytes);
  for (size_t id = 0; id < lives_.size(); ++id) {
    const TapeGraph::Value& value = graph_.values[id];
    const auto last_use = static_cast<int32_t>(std::max(value.released_at - 1, value.op));
    lives_[id] = {static_cast<int32_t>(value.op + 1), last_use, from_forward, -1, true};
    if (holds[id] != from_forward && value.released_at != value.never &&
        graph_.ops[value.op].is_replayable)
      close(static_cast<int64_t>(id));
  }

  Outcome outcome;
  for (int32_t stage = 0; stage < std::ssize(graph_.backward); ++stage) {
    const TapeGraph::Backward& backward = graph_.backward[stage];
    find_replays(backward.reads, stage);
    for (const int32_t id : replays_) {
      const TapeGraph::Op& op = graph_.ops[id];
      const int32_t event = add_event(backward.before_bytes + op.own_bytes);
      use(op.inputs, event, stage);
      for (const int64_t output : op.outputs) {
        if (lives_[output].is_open) continue;
        lives_[output] = {event + 1, event, stage, -1, true};
        if (holds[output] > stage) passing_.push_back(static_cast<int32_t>(output));
      }
      outcome.flops += op.flops;
      outcome.effort += efforts_[id];
    }
    use(backward.reads, add_event(backward.during_bytes), stage);
    add_event(backward.after_bytes);
    for (const int32_t value : passing_) close(value);
    passing_.clear();
    if (outcome.effort > most_effort) break;
  }
  work_ += std::ssize(changes_);
  if (outcome.effort > most_effort) return std::nullopt;

  for (int64_t id = 0; id < std::ssize(lives_); ++id) {
    if (graph_.values[id].released_at == TapeGraph::Value::never)
      lives_[id].last_use = static_cast<int32_t>(changes_.size()) - 2;
    if (lives_[id].is_open) close(id);
  }
  int64_t live = 0;
  for (const int64_t change : changes_)
    outcome.peak_bytes = std::max(outcome.peak_bytes, live += change);
  return outcome;
}

TapePlan Simulation::plan(const Holds& holds) {
  std::vector<std::pair<int64_t, Life>> lives;
  used_lives_ = &lives;
  run(holds, INT64_MAX);
  used_lives_ = nullptr;

  TapePlan plan;
  std::vector<bool> has_span(holds.size());
  bool has_second_life = false;
  for (const auto& [value, life] : lives) {
    const bool is_kept = life.first_stage == from_forward;
    if (is_kept) plan.keep.push_back(value);
    const bool is_first = !has_span[value];
    has_span[value] = true;
    has_second_life |= !is_first;
    if (!is_first && life.first_stage == life.last_stage) continue;
    plan.spans.push_back({value,
                          is_kept ? std::ssize(graph_.ops) : graph_.backward[life.first_stage].op,
                          graph_.backward[life.last_stage].op});
  }
  if (!has_second_life) plan.spans.clear();
  return plan;
}

}  // namespace encore::internal
