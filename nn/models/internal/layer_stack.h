#pragma once

#include <utility>

#include <encore/core/random.h>
#include <encore/nn/internal/packing.h>
#include <encore/nn/list.h>
#include <encore/nn/models/internal/weight_casts.h>
#include <encore/nn/models/model.h>
#include <encore/ops/sequence.h>

namespace encore::internal {

/// Appends a packed `x` to the hidden states, if they are wanted. The layers then go on from the
/// tensor that the caller gets, so that its gradient is the whole one.
inline void note_hidden_state(Tensor& x, const nn::ModelInput& asked, nn::ModelOutput& output) {
  if (!asked.output_hidden_states) return;
  const Packing& packing = Packing::current();
  x = packing.pack(output.hidden_states.emplace_back(packing.unpack(x)));
}

/// A stack's packed result, with its padding again.
inline Tensor last_hidden_state(const Tensor& x, const nn::ModelInput& asked,
                                nn::ModelOutput& output) {
  Tensor padded = Packing::current().unpack(x);
  if (asked.output_hidden_states) output.hidden_states.push_back(padded);
  return padded;
}

/// A packed `x` as a convolution needs it.
inline Tensor padded_with_zeros(const Tensor& x, const Lengths& lengths) {
  const Packing& packing = Packing::current();
  return packing.is_active() ? packing.unpack(x) : mask_by_length(x, lengths);
}

/// Runs `x = layer(x, context)` down a stack, with `x` packed as the present scope says. In
/// training each layer is skipped with probability `layerdrop`. Each layer's input goes to `output`
/// if `asked` wants hidden states, as does a gap in the attentions for a skipped layer.
template <class Layer, class Context>
Tensor run_packed_layers(const nn::List<Layer>& layers, Tensor x, const Context& context,
                         double layerdrop, const nn::ModelInput& asked, nn::ModelOutput& output) {
  const CastTogether all_casts(layerdrop == 0 ? weights_to_keep(layers) : Tensors());
  for (const Layer& layer : layers) {
    note_hidden_state(x, asked, output);
    if (!layers.is_training() || layerdrop == 0 || default_generator().uniform() >= layerdrop) {
      const CastTogether casts(weights_to_cast(layer));
      x = layer(std::move(x), context);
    } else if (asked.output_attentions) {
      output.attentions.emplace_back();
    }
  }
  return x;
}

/// The same for a padded `x`, whose rows have `output.lengths`.
template <class Layer, class Context>
Tensor run_layers(const nn::List<Layer>& layers, Tensor x, const Context& context, double layerdrop,
                  const nn::ModelInput& asked, nn::ModelOutput& output) {
  const Packing packing(output.lengths, x.size(1), x.device());
  const Packing::Scope scope(packing);
  x = packing.pack(x);
  x = run_packed_layers(layers, std::move(x), context, layerdrop, asked, output);
  return last_hidden_state(x, asked, output);
}

}  // namespace encore::internal
