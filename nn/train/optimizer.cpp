#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include <encore/autograd/internal/node.h>
#include <encore/core/internal/map.h>
#include <encore/nn/module.h>
#include <encore/nn/train/optimizer.h>

namespace encore::nn {

using namespace internal;

namespace {

void check_range(std::string_view name, double value, double limit = INFINITY) {
  if (!(value >= 0 && value < limit)) {
    fail("an optimizer's ", name, " must be at least 0 and below ", limit, ", got ", value);
  }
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
    entry.moments.push_back(filled(parameter.shape(), 0, dtype, parameter.device()));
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
    const Shape& shape = entries_[i].parameter.shape();
    const auto fits = [&](const Tensor& moment) { return moment.shape() == shape; };
    if (states[i].steps < 0 || states[i].moments.size() > moments_ ||
        !std::ranges::all_of(states[i].moments, fits)) {
      fail("an optimizer's state does not fit its parameter ", i, " of shape ", shape);
    }
  }
  for (size_t i = 0; i < states.size(); ++i) static_cast<State&>(entries_[i]) = states[i];
}

std::vector<Optimizer::Entry*> Optimizer::prepare() {
  std::vector<Entry*> active;
  for (Entry& entry : entries_) {
    const Tensor& parameter = entry.parameter;
    if (!parameter.requires_grad() || !parameter.grad().defined() || parameter.numel() == 0)
      continue;
    allocate_state(entry);
    active.push_back(&entry);
  }
  for (Entry* entry : active) {
    ++entry->steps;
    data_of(entry->parameter).storage->mark_written();
  }
  return active;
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
  for (const Entry* entry : prepare()) {
    const double rate = learning_rate() * entry->lr_factor;
    const double decay = entry->weight_decay.value_or(options_.weight_decay);
    const Tensor& weight = entry->parameter;
    if (momentum > 0) {
      mix(entry->moments[0], momentum, weight.grad(), 1);
      if (decay > 0) mix(entry->moments[0], 1, weight, decay);
    }
    if (momentum == 0 || options_.nesterov) mix(weight, 1 - rate * decay, weight.grad(), -rate);
    if (momentum > 0)
      mix(weight, 1, entry->moments[0], options_.nesterov ? -rate * momentum : -rate);
  }
}

AdamW::AdamW(const ParameterGroups& groups, const AdamWOptions& options)
    : Optimizer(groups, options.lr, 2), options_(options) {
  check_range("beta1", options.beta1, 1);
  check_range("beta2", options.beta2, 1);
  check_range("epsilon", options.epsilon);
  check_range("weight decay", options.weight_decay);
}

void AdamW::step() {
  const auto flat = [](const Tensor& x) { return view_of(x, {x.numel()}); };
  std::map<Backend*, std::vector<AdamWArgs::Entry>> work;
  for (const Entry* entry : prepare()) {
    const Tensor& weight = entry->parameter;
    const auto steps = static_cast<double>(entry->steps);
    work[&backend_of(weight)].push_back(
        {flat(weight), flat(weight.grad()), flat(entry->moments[0]), flat(entry->moments[1]),
         learning_rate() * entry->lr_factor, entry->weight_decay.value_or(options_.weight_decay),
         1 - std::pow(options_.beta1, steps), 1 - std::pow(options_.beta2, steps)});
  }
  for (const auto& [backend, entries] : work) {
    backend->adamw({entries, options_.beta1, options_.beta2, options_.epsilon});
  }
}

}  // namespace encore::nn
