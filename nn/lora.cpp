#include <algorithm>
#include <set>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/lora.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/matmul.h>

namespace encore::nn {
namespace {

void find_linear_layers(Module& module, size_t prefix, std::map<std::string, Linear*>& found) {
  if (auto* layer = dynamic_cast<Linear*>(&module)) {
    const std::string path = module.path();
    found[path.substr(std::min(prefix, path.size()))] = layer;
    return;
  }
  for (Module* child : module.children()) find_linear_layers(*child, prefix, found);
}

bool is_inside(const std::string& name, const std::string& module) {
  return name == module || name.starts_with(module + ".");
}

[[noreturn]] void fail_to_match(const std::string& target,
                                const std::map<std::string, Linear*>& layers) {
  std::set<std::string> endings;
  for (const auto& [name, layer] : layers) endings.insert(name.substr(name.rfind('.') + 1));
  std::string known;
  for (const std::string& ending : endings) known += (known.empty() ? "" : ", ") + ending;
  fail("LoRA's target '", target,
       "' names no linear layer that can be adapted; their names end in ", known);
}

}  // namespace

std::map<std::string, Linear*> linear_layers(const Module& model) {
  std::map<std::string, Linear*> found;
  const std::string path = model.path();
  // As with `children`, a const module gives handles through which its parts can be changed.
  find_linear_layers(const_cast<Module&>(model), path.empty() ? 0 : path.size() + 1, found);
  return found;
}

bool has_lora(const Module& model) {
  return std::ranges::any_of(linear_layers(model),
                             [](const auto& entry) { return entry.second->lora != nullptr; });
}

void add_lora(Module& model, const LoraOptions& options) {
  if (has_lora(model)) fail("add_lora: the model has LoRA already: merge it first");
  std::map<std::string, Linear*> layers = linear_layers(model);
  Tensors whole;
  for (const std::string& module : options.trained_whole) {
    std::erase_if(layers, [&](const auto& entry) { return is_inside(entry.first, module); });
    const size_t before = whole.size();
    for (const NamedTensor& entry : model.state()) {
      if (!entry.is_buffer && is_inside(entry.name, module)) whole.push_back(entry.tensor);
    }
    if (whole.size() == before) fail("add_lora: there is no module '", module, "' to train whole");
  }
  if (layers.empty()) fail("add_lora: the model has no linear layer to adapt");
  std::map<std::string, Linear*> chosen = options.targets.empty() ? layers : decltype(layers)();
  for (const std::string& target : options.targets) {
    const auto matches = [&](const auto& entry) {
      return target == "all-linear" || has_dotted_parts(entry.first, target);
    };
    if (std::ranges::none_of(layers, matches)) fail_to_match(target, layers);
    std::ranges::copy_if(layers, std::inserter(chosen, chosen.end()), matches);
  }

  const Tensors before = model.parameters();
  const double alpha = options.alpha.value_or(2 * static_cast<double>(options.rank));
  for (const auto& [name, layer] : chosen)
    layer->add_lora({options.rank, alpha, options.dropout, options.rank_stabilized});
  for (const Tensor& parameter : before) parameter.set_requires_grad(false).set_grad({});
  for (const Tensor& parameter : whole) parameter.set_requires_grad();
}

Tensor merged_weight(const Linear& layer) {
  if (!layer.lora) return layer.weight.detach();
  const NoGrad no_grad;
  const Autocast exact(std::nullopt);
  const LowRankUpdate& lora = *layer.lora;
  return layer.weight + matmul(lora.up.weight * lora.scale(), lora.down.weight);
}

void merge_lora(Module& model) {
  const NoGrad no_grad;
  for (const auto& [name, layer] : linear_layers(model)) {
    if (layer->lora) layer->weight.copy_from(merged_weight(*layer));
    layer->lora.reset();
  }
}

}  // namespace encore::nn
