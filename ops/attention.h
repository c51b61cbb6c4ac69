#pragma once

#include <cstdint>
#include <optional>

#include <encore/core/tensor.h>

namespace encore {

struct AttentionOptions {
  int64_t heads = 1;
  /// Keys and values beyond a row's length have no effect, whatever they hold.
  Lengths key_lengths{};
  /// Each query sees the keys up to its own place, with the last query placed at the last key.
  bool causal = false;
  /// Of the weights.
  double dropout = 0;
  /// Multiplies the scores. By default, 1 / √(head size).
  std::optional<double> scale{};
  /// Added to the scaled scores; broadcasts to [batch, heads, queries, keys]; differentiable.
  Tensor bias{};
  /// Relative positions, as in Transformer-XL and the Conformer: query `i` and key `j` also score
  /// `position_q[i] · position_k[j - i + queries - 1]`, head by head and before scaling.
  /// `position_q` has the shape of `q`, and `position_k` is [queries + keys - 1, width].
  Tensor position_q{}, position_k{};
};

/// Multi-head attention of `q` [batch, queries, width] over `k` and `v` [batch, keys, width], where
/// each head takes an equal stretch of the width, of at most 256. It works in tiles, and holds no
/// queries × keys tensor. A query that sees no key gives zeros.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options = {});

struct AttentionResult {
  Tensor output;
  /// [batch, heads, queries, keys], after dropout; differentiable.
  Tensor weights;
};

/// The output has the bits of `attention`. The weights cost their memory and one more product.
AttentionResult attention_with_weights(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const AttentionOptions& options = {});

}  // namespace encore
