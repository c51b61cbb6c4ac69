#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <encore/nn/linear.h>

// LoRA (Hu et al., 2021): a model's weights stay frozen, and each linear layer learns a low-rank
// update. To save or load the updates, see `save_adapter`.

namespace encore::nn {

struct LoraOptions {
  int64_t rank = 8;
  /// The update is scaled by `alpha / rank`. By default, twice the rank.
  std::optional<double> alpha{};
  /// Of the update's input, in training mode.
  double dropout = 0;
  /// rsLoRA: scale by `alpha` over the root of the rank.
  bool rank_stabilized = false;
  /// Adapts the linear layers whose names have one of these as whole dotted parts, such as `query`
  /// or `layer.11`. None, or `all-linear`, means all. One that matches nothing is an error.
  std::vector<std::string> targets{};
  /// Modules that get no update and are trained whole, by their full names: see `lora_for`.
  std::vector<std::string> trained_whole{};
};

/// Adds the updates, which start as zero, and freezes every other parameter but those of
/// `trained_whole`. Make the optimizer afterwards.
void add_lora(Module& model, const LoraOptions& options = {});

/// The linear layers in a module by their names in it, without the two that make up each update.
std::map<std::string, Linear*> linear_layers(const Module& model);
bool has_lora(const Module& model);

/// The weight that gives, alone, what a layer's weight and its update give together.
Tensor merged_weight(const Linear& layer);
/// Adds each update to its layer's weight, and removes it. What was frozen stays so.
void merge_lora(Module& model);

}  // namespace encore::nn
