#pragma once

#include <cstdint>
#include <optional>
#include <vector>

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

  // Relative positions. Query `i` and key `j` are at distance `d = j - i + queries - 1`, from 0 to
  // `queries + keys - 2`. Each term is optional, differentiable, and taken head by head.

  /// [rows, width]. Adds `q[i] · position_k[row]` before scaling: content to position.
  Tensor position_k{};
  /// [rows, width]. Adds `position_q[row] · k[j]` before scaling: position to content.
  Tensor position_q{};
  /// The row of those two tables for each distance, never rising or never falling, as with
  /// DeBERTa's buckets. By default, the distance itself.
  std::vector<int64_t> position_rows{};
  /// Meets `position_k` in place of `q`, as in Transformer-XL and the Conformer.
  Tensor q_for_positions{};
  /// [heads, queries + keys - 1]. Adds `position_bias[d]` after scaling, as in T5.
  Tensor position_bias{};

  /// For grouped-query attention: the heads of `k` and `v`, whose width is that many head sizes.
  /// Each serves `heads / key_heads` neighbouring query heads. By default, `heads`.
  std::optional<int64_t> key_heads{};
  /// A sliding window: each query sees only the keys at most this far from its own place, which is
  /// as for `causal`. The work is in proportion to the window.
  std::optional<int64_t> window{};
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
