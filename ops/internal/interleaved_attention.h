#pragma once

#include <encore/ops/attention.h>

namespace encore::internal {

/// Self-attention over one projection, [batch, time, 3 * width], that has each head's query, key
/// and value in turn. Nothing is copied, forward or backward.
Tensor interleaved_attention(const Tensor& qkv, const AttentionOptions& options);

}  // namespace encore::internal
