#pragma once

#include <encore/ops/attention.h>

// With `query_lengths`, these may skip the queries beyond a row's length. The caller must then use
// neither their results nor their weights.

namespace encore::internal {

/// `attention_with_weights`, or without `wants_weights` only its output.
AttentionResult ragged_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                 const AttentionOptions& options, const Lengths& query_lengths,
                                 bool wants_weights);

/// Self-attention over one projection, [batch, time, 3 * width], that has each head's query, key
/// and value in turn. Nothing is copied, forward or backward.
Tensor interleaved_attention(const Tensor& qkv, const AttentionOptions& options,
                             const Lengths& query_lengths = {});

}  // namespace encore::internal
