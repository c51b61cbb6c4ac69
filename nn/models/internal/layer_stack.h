#pragma once

#include <utility>

#include <encore/core/random.h>
#include <encore/nn/list.h>
#include <encore/nn/models/internal/weight_casts.h>
#include <encore/nn/models/model.h>

namespace encore::internal {

/// Runs `x = layer(x, context)` down a stack. In training each layer is skipped with probability
/// `layerdrop`. Hidden states go to `output` if `asked` wants them, as does a gap in the attentions
/// for a skipped layer.
template <class Layer, class Context>
Tensor run_layers(const nn::List<Layer>& layers, Tensor x, const Context& context, double layerdrop,
                  const nn::ModelInput& asked, nn::ModelOutput& output) {
  const CastTogether all_casts(layerdrop == 0 ? weights_to_keep(layers) : Tensors());
  for (const Layer& layer : layers) {
    if (asked.output_hidden_states) output.hidden_states.push_back(x);
    if (!layers.is_training() || layerdrop == 0 || default_generator().uniform() >= layerdrop) {
      const CastTogether casts(weights_to_cast(layer));
      x = layer(std::move(x), context);
    } else if (asked.output_attentions) {
      output.attentions.emplace_back();
    }
  }
  if (asked.output_hidden_states) output.hidden_states.push_back(x);
  return x;
}

}  // namespace encore::internal
