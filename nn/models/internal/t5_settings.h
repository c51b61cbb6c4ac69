#pragma once

#include <cstdint>

#include <encore/nn/generate/encoder_decoder.h>
#include <encore/nn/models/internal/activations.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::internal {

/// A T5 config, checked, with transformers' defaults.
struct T5Settings {
  explicit T5Settings(const nn::Config& config);

  /// The row of the bias table for a key that lies `offset` places after its query.
  int64_t bucket(int64_t offset, bool both_ways) const;

  int64_t vocabulary, width, heads, head_size, inner_width, encoder_layers, decoder_layers;
  int64_t buckets, farthest;
  double dropout, epsilon, init_factor;
  bool gated = false;
  Activation activation;
  /// Whether the output projection is the embedding, and whether its input is divided by √width.
  bool tied = true, scales_outputs = true;
  int64_t pad_token = 0;
  nn::BoundaryTokens boundaries;
};

/// Files keep the tied embedding under any of four names, and may hold an output projection of its
/// own where the config says that it is tied. Leaves each tensor in `stored` once, under the
/// model's name, and returns the config that fits them.
nn::Config fit_t5_to_weights(const nn::Config& config, StoredTensors& stored);

}  // namespace encore::internal
