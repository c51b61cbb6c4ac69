#pragma once

#include <typeinfo>

#include <encore/nn/module.h>
#include <encore/ops/attention.h>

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

/// `attention`, which also appends its weights to `weights` unless that is null.
inline Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v,
                     const AttentionOptions& options, Tensors* weights) {
  if (weights == nullptr) return attention(q, k, v, options);
  const AttentionResult result = attention_with_weights(q, k, v, options);
  weights->push_back(result.weights);
  return result.output;
}

}  // namespace encore::internal
