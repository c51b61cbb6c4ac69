#pragma once

#include <cstdint>

#include <encore/core/tensor.h>

namespace encore::nn {

struct SpanOptions {
  /// The share of a row to cover, before spans overlap.
  double probability = 0.05;
  int64_t span = 10;
  int64_t least_spans = 0;
};

/// SpecAugment's mask: [batch, size] bools, true in random spans that lie inside each row's length.
/// A row gets no more spans than would fit side by side. They are drawn on the host, from the
/// default generator.
Tensor draw_span_mask(const Lengths& lengths, int64_t size, const SpanOptions& options,
                      Device device = default_device());

}  // namespace encore::nn
