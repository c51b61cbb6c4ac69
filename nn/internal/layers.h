#pragma once

#include <typeinfo>

#include <encore/nn/internal/packing.h>
#include <encore/nn/module.h>
#include <encore/ops/internal/attention.h>

// What the layers and the models share.

namespace encore::internal {

/// Runs a layer's op. An op that refuses its input knows only shapes, so this adds which layer.
template <class Call>
auto in_layer(const nn::Module& layer, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error) || layer.path().empty()) throw;
    fail(error.what(), " (in ", layer.path(), ")");
  }
}

/// `attention`, which also appends its weights to `weights` unless that is null. The queries and
/// the result are packed as the present scope says, and the keys and values by `keys`.
inline Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, AttentionOptions options,
                     Tensors* weights, const Packing& keys = Packing::current()) {
  const Packing& queries = Packing::current();
  options.q_for_positions = queries.unpack(options.q_for_positions);
  const Tensors padded{queries.unpack(q), keys.unpack(k), keys.unpack(v)};
  const AttentionResult result = ragged_attention(padded[0], padded[1], padded[2], options,
                                                  queries.lengths(), weights != nullptr);
  if (weights != nullptr) weights->push_back(result.weights);
  return queries.pack(result.output);
}

}  // namespace encore::internal
