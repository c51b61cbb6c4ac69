#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <encore/nn/generate/encoder_decoder.h>

namespace encore::nn {

struct CachedAttentionOptions {
  /// Multiplies the scores. By default, 1 / √(head size).
  std::optional<double> scale{};
  /// [heads, keys], added to the scaled scores.
  Tensor bias{};
};

/// The keys and values of a transformer decoder's layers, for one call of the generator.
///
/// Each layer's room is allocated once, at its first step. Nothing in it ever moves: a table says
/// where each row's history lies, and reordering beams rewrites only that. The beams of an input
/// share one copy of the encoder's keys and values. No gradient passes through a cache.
class KeyValueCache {
 public:
  KeyValueCache(int64_t layers, int64_t heads, const DecoderLimits& limits);

  /// Keeps a layer's keys and values of the encoder's result: [batch, time, width].
  void set_memory(int64_t layer, const Tensor& k, const Tensor& v, const Lengths& lengths = {});

  /// Call this at the start of each step.
  void advance(const DecoderStep& step);

  /// Adds this step's `k` and `v` to a layer, and attends to each row's own history, this step
  /// included. All three, and the result, are [rows, width].
  Tensor attend_to_self(int64_t layer, const Tensor& q, const Tensor& k, const Tensor& v,
                        const CachedAttentionOptions& options = {});
  /// Attends from `q` [rows, width] to what `set_memory` was given for each row's input.
  Tensor attend_to_memory(int64_t layer, const Tensor& q,
                          const CachedAttentionOptions& options = {});

 private:
  struct Layer {
    /// [slots, heads, capacity, head size].
    Tensor keys, values, memory_keys, memory_values;
    Lengths memory_lengths;
  };

  Layer& layer_at(int64_t index);
  Tensor by_head(const Tensor& x) const;

  std::vector<Layer> layers_;
  int64_t heads_;
  DecoderLimits limits_;
  int64_t position_ = -1;
  std::vector<int64_t> inputs_;
  /// [rows, position + 1]: the slot in which each row finds each step.
  std::vector<int64_t> slots_;
  /// This step's copies on the device, made when the first layer needs them.
  Tensor device_slots_, device_inputs_, device_lengths_;
  Lengths row_lengths_;
};

}  // namespace encore::nn
