#include <cmath>
#include <map>
#include <unordered_set>

#include <encore/autograd/internal/node.h>
#include <encore/core/internal/map.h>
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

Optimizer::Optimizer(const Tensors& parameters, double learning_rate) {
  set_learning_rate(learning_rate);
  if (parameters.empty()) fail("an optimizer needs at least one parameter");
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters) {
    if ((parameter.requires_grad() && parameter.data().autograd->node) ||
        !parameter.is_contiguous()) {
      fail("an optimizer can only update dense leaves, not the results of ops");
    }
    if (seen.insert(&parameter.data()).second) entries_.push_back({parameter});
  }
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

std::vector<Optimizer::Entry*> Optimizer::prepare(size_t moments) {
  std::vector<Entry*> active;
  for (Entry& entry : entries_) {
    const Tensor& parameter = entry.parameter;
    if (!parameter.requires_grad() || !parameter.grad().defined() || parameter.numel() == 0)
      continue;
    const DType dtype = compute_type(parameter.dtype());
    while (entry.moments.size() < moments) {
      entry.moments.push_back(filled(parameter.shape(), 0, dtype, parameter.device()));
    }
    for (Tensor& moment : entry.moments) moment = moment.to(dtype).to(parameter.device());
    active.push_back(&entry);
  }
  for (Entry* entry : active) {
    ++entry->steps;
    entry->parameter.data().storage->mark_written();
  }
  return active;
}

SGD::SGD(const Tensors& parameters, const SgdOptions& options)
    : Optimizer(parameters, options.lr), options_(options) {
  check_range("momentum", options.momentum);
  check_range("weight decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0)
    fail("SGD: Nesterov momentum needs a momentum above 0");
}

void SGD::step() {
  const double rate = learning_rate();
  const double momentum = options_.momentum;
  const auto mix = [](const Tensor& x, double keep, const Tensor& y, double add) {
    map_into(x, Formula::sum_of_products, {x, keep, y, add});
  };
  for (const Entry* entry : prepare(momentum > 0 ? 1 : 0)) {
    const Tensor& weight = entry->parameter;
    if (momentum > 0) {
      mix(entry->moments[0], momentum, weight.grad(), 1);
      if (options_.weight_decay > 0) mix(entry->moments[0], 1, weight, options_.weight_decay);
    }
    if (momentum == 0 || options_.nesterov)
      mix(weight, 1 - rate * options_.weight_decay, weight.grad(), -rate);
    if (momentum > 0)
      mix(weight, 1, entry->moments[0], options_.nesterov ? -rate * momentum : -rate);
  }
}

AdamW::AdamW(const Tensors& parameters, const AdamWOptions& options)
    : Optimizer(parameters, options.lr), options_(options) {
  check_range("beta1", options.beta1, 1);
  check_range("beta2", options.beta2, 1);
  check_range("epsilon", options.epsilon);
  check_range("weight decay", options.weight_decay);
}

void AdamW::step() {
  const auto flat = [](const Tensor& x) { return view_of(x, {x.numel()}); };
  std::map<Backend*, std::vector<AdamWArgs::Entry>> work;
  for (const Entry* entry : prepare(2)) {
    const Tensor& weight = entry->parameter;
    const auto steps = static_cast<double>(entry->steps);
    work[&backend_of(weight)].push_back({flat(weight), flat(weight.grad()), flat(entry->moments[0]),
                                         flat(entry->moments[1]), learning_rate(),
                                         options_.weight_decay, 1 - std::pow(options_.beta1, steps),
                                         1 - std::pow(options_.beta2, steps)});
  }
  for (const auto& [backend, entries] : work) {
    backend->adamw({entries, options_.beta1, options_.beta2, options_.epsilon});
  }
}

}  // namespace encore::nn
