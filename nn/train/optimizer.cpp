#include <algorithm>
#include <cmath>
#include <map>
#include <typeinfo>
#include <unordered_set>

#include <encore/autograd/internal/gradient.h>
#include <encore/autograd/internal/node.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/nn/internal/strays.h>
#include <encore/nn/module.h>
#include <encore/nn/train/internal/update.h>
#include <encore/nn/train/optimizer.h>

namespace encore::nn {

using namespace internal;

namespace {

void check_range(std::string_view name, double value, double limit = INFINITY) {
  if (!(value >= 0 && value < limit)) {
    fail("an optimizer's ", name, " must be at least 0 and below ", limit, ", got ", value);
  }
}

/// Adds `whole`, which is a piece of a table, as runs of rows with a gradient and runs without.
void add_runs(const AdamWArgs::Entry& whole, const UpdatePiece& piece,
              std::vector<AdamWArgs::Entry>& entries) {
  const auto part = [](const View& view, int64_t first, int64_t count) {
    char* data = static_cast<char*>(view.data);
    return View{data ? data + first * size_of(view.dtype) : data, view.dtype, {count}, {1}};
  };
  const int64_t width = piece.grad.size(1), end = piece.first + piece.weight.numel();
  int64_t done = piece.first;
  const auto add = [&](int64_t until, std::optional<int64_t> in_grad) {
    const int64_t count = std::min(until, end) - done;
    if (count <= 0) return;
    AdamWArgs::Entry& run = entries.emplace_back(whole);
    for (View* view : {&run.weight, &run.mean, &run.square})
      *view = part(*view, done - piece.first, count);
    run.grad = in_grad ? part(whole.grad, *in_grad, count) : View();
    done += count;
  };
  const std::vector<int64_t>& rows = *piece.rows;
  for (auto row = std::ranges::lower_bound(rows, done / width); row != rows.end() && done < end;
       ++row) {
    add(*row * width, std::nullopt);
    add((*row + 1) * width, (row - rows.begin()) * width + done - *row * width);
  }
  add(end, std::nullopt);
}

}  // namespace

ParameterGroups decay_groups(const Module& module) {
  ParameterGroups groups(2);
  groups[1].weight_decay = 0;
  for (const Tensor& parameter : module.parameters()) {
    groups[parameter.rank() > 1 ? 0 : 1].parameters.push_back(parameter);
  }
  return groups;
}

Optimizer::Optimizer(const ParameterGroups& groups, double learning_rate, size_t moments)
    : moments_(moments) {
  set_learning_rate(learning_rate);
  std::unordered_set<const void*> seen;
  for (const ParameterGroup& group : groups) {
    check_range("learning rate factor", group.lr_factor);
    check_range("weight decay", group.weight_decay.value_or(0));
    for (const Tensor& parameter : group.parameters) {
      if ((parameter.requires_grad() && data_of(parameter).autograd->node) ||
          !parameter.is_contiguous()) {
        fail("an optimizer can only update dense leaves, not the results of ops");
      }
      if (seen.insert(&data_of(parameter)).second)
        entries_.push_back({{}, parameter, group.lr_factor, group.weight_decay});
    }
  }
  if (entries_.empty()) fail("an optimizer needs at least one parameter");
  watch_for_strays(parameters());
}

void Optimizer::set_learning_rate(double rate) {
  check_range("learning rate", rate);
  learning_rate_ = rate;
}

Tensors Optimizer::parameters() const {
  Tensors all;
  for (const Entry& entry : entries_) all.push_back(entry.parameter);
  return all;
}

void Optimizer::zero_grad() {
  for (const Entry& entry : entries_) entry.parameter.set_grad({});
}

void Optimizer::allocate_state(Entry& entry) const {
  const Tensor& parameter = entry.parameter;
  const DType dtype = compute_type(parameter.dtype());
  while (entry.moments.size() < moments_) {
    entry.moments.push_back(
        idle_zeros(OptimizerControl::moment_shape(*this, parameter), dtype, parameter.device()));
  }
  for (Tensor& moment : entry.moments) moment = dense(moment.to(dtype).to(parameter.device()));
}

void Optimizer::allocate_state() {
  for (Entry& entry : entries_) {
    if (entry.parameter.requires_grad()) allocate_state(entry);
  }
}

std::vector<Optimizer::State> Optimizer::state() const {
  return {entries_.begin(), entries_.end()};
}

void Optimizer::set_state(const std::vector<State>& states) {
  if (states.size() != entries_.size()) {
    fail("an optimizer of ", entries_.size(), " parameters cannot take the state of ",
         states.size());
  }
  for (size_t i = 0; i < states.size(); ++i) {
    const Shape shape = OptimizerControl::moment_shape(*this, entries_[i].parameter);
    const auto fits = [&](const Tensor& moment) { return moment.shape() == shape; };
    if (states[i].steps < 0 || states[i].moments.size() > moments_ ||
        !std::ranges::all_of(states[i].moments, fits)) {
      fail("an optimizer's state does not fit its parameter ", i, " of shape ", shape);
    }
  }
  for (size_t i = 0; i < states.size(); ++i) static_cast<State&>(entries_[i]) = states[i];
}

std::vector<Optimizer::Entry*> Optimizer::prepare() { return prepare(false); }

std::vector<Optimizer::Entry*> Optimizer::prepare(bool takes_rows) {
  if (shard_count_ > 1 && !is_trainers_step_)
    fail("this optimizer keeps one replica's part of its state, so only a Trainer can step it");
  std::vector<Entry*> active;
  for (Entry& entry : entries_) {
    const Tensor& parameter = entry.parameter;
    if (!parameter.requires_grad() || !has_gradient(parameter) || parameter.numel() == 0) continue;
    if (Gradient& gradient = gradient_of(parameter); gradient.rows && !takes_rows)
      gradient.dense(parameter.shape());
    allocate_state(entry);
    active.push_back(&entry);
  }
  for (Entry* entry : active) {
    ++entry->steps;
    data_of(entry->parameter).storage->mark_written();
  }
  return active;
}

void Optimizer::update(const std::vector<Entry*>& entries,
                       const std::function<void(std::span<const UpdatePiece>)>& body) const {
  std::vector<UpdateTarget> targets;
  targets.reserve(entries.size());
  for (const Entry* entry : entries) targets.push_back({entry->parameter, entry->moments});
  update_in_pieces(targets, OptimizerControl::shard_of(*this),
                   is_trainers_step_ && OptimizerControl::is_built_in(*this), body);
}

SGD::SGD(const ParameterGroups& groups, const SGDOptions& options)
    : Optimizer(groups, options.lr, options.momentum > 0 ? 1 : 0), options_(options) {
  check_range("momentum", options.momentum);
  check_range("weight decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0)
    fail("SGD: Nesterov momentum needs a momentum above 0");
}

void SGD::step() {
  const double momentum = options_.momentum;
  const auto mix = [](const Tensor& x, double keep, const Tensor& y, double add) {
    map_into(x, Formula::sum_of_products, {x, keep, y, add});
  };
  const std::vector<Entry*> entries = prepare();
  update(entries, [&](std::span<const UpdatePiece> pieces) {
    for (const UpdatePiece& piece : pieces) {
      const Entry& entry = *entries[piece.target];
      const double rate = learning_rate() * entry.lr_factor;
      const double decay = entry.weight_decay.value_or(options_.weight_decay);
      const Tensor& weight = piece.weight;
      if (momentum > 0) {
        mix(piece.moments[0], momentum, piece.grad, 1);
        if (decay > 0) mix(piece.moments[0], 1, weight, decay);
      }
      if (momentum == 0 || options_.nesterov) mix(weight, 1 - rate * decay, piece.grad, -rate);
      if (momentum > 0)
        mix(weight, 1, piece.moments[0], options_.nesterov ? -rate * momentum : -rate);
    }
  });
}

AdamW::AdamW(const ParameterGroups& groups, const AdamWOptions& options)
    : Optimizer(groups, options.lr, 2), options_(options) {
  check_range("beta1", options.beta1, 1);
  check_range("beta2", options.beta2, 1);
  check_range("epsilon", options.epsilon);
  check_range("weight decay", options.weight_decay);
}

void AdamW::step() {
  const std::vector<Entry*> entries = prepare(/*takes_rows=*/true);
  update(entries, [&](std::span<const UpdatePiece> pieces) {
    std::map<Backend*, std::vector<AdamWArgs::Entry>> work;
    std::vector<AdamWArgs::Entry> tables;  // which keep their leases
    for (const UpdatePiece& piece : pieces) {
      const Entry& entry = *entries[piece.target];
      const auto steps = static_cast<double>(entry.steps);
      std::vector<AdamWArgs::Entry>& list = work[&backend_of(piece.weight)];
      (piece.rows != nullptr ? tables : list)
          .push_back({flat_view(piece.weight, Access::write), flat_view(piece.grad, Access::read),
                      flat_view(piece.moments[0], Access::write),
                      flat_view(piece.moments[1], Access::write), learning_rate() * entry.lr_factor,
                      entry.weight_decay.value_or(options_.weight_decay),
                      1 - std::pow(options_.beta1, steps), 1 - std::pow(options_.beta2, steps)});
      if (piece.rows != nullptr) add_runs(tables.back(), piece, list);
    }
    for (const auto& [backend, list] : work)
      backend->adamw({list, options_.beta1, options_.beta2, options_.epsilon});
  });
}

}  // namespace encore::nn

namespace encore::internal {

bool OptimizerControl::is_built_in(const nn::Optimizer& optimizer) {
  return typeid(optimizer) == typeid(nn::AdamW) || typeid(optimizer) == typeid(nn::SGD);
}

bool OptimizerControl::needs_dense_gradients(const nn::Optimizer& optimizer) {
  return typeid(optimizer) != typeid(nn::AdamW);
}

Shard OptimizerControl::shard_of(const nn::Optimizer& optimizer) {
  const bool uses_map = typeid(optimizer) == typeid(nn::SGD);
  return {optimizer.shard_index_, optimizer.shard_count_, uses_map ? whole_vectors : 1};
}

Shape OptimizerControl::moment_shape(const nn::Optimizer& optimizer, const Tensor& parameter) {
  const Shard shard = shard_of(optimizer);
  return shard.count > 1 ? Shape{shard.size(parameter.numel())} : parameter.shape();
}

void OptimizerControl::keep_shard(nn::Optimizer& optimizer, int index, int count) {
  if (index == optimizer.shard_index_ && count == optimizer.shard_count_) return;
  if (optimizer.shard_count_ > 1)
    fail("Trainer: the optimizer has only another replica's part of its state: make a new one");
  if (!is_built_in(optimizer)) fail("Trainer: only AdamW and SGD can be sharded");
  const Shard shard{index, count, shard_of(optimizer).unit};
  std::vector<nn::Optimizer::State> states = optimizer.state();
  for (nn::Optimizer::State& state : states) {
    for (Tensor& moment : state.moments) {
      const int64_t all = moment.numel();
      moment =
          copy_as(strided(dense(moment), {shard.size(all)}, {1}, shard.first(all)), moment.dtype());
    }
  }
  optimizer.shard_index_ = shard.index;
  optimizer.shard_count_ = shard.count;
  optimizer.set_state(states);
}

void OptimizerControl::step(nn::Optimizer& optimizer) {
  optimizer.is_trainers_step_ = true;
  const std::shared_ptr<void> at_exit(nullptr, [&](void*) { optimizer.is_trainers_step_ = false; });
  optimizer.step();
}

}  // namespace encore::internal
