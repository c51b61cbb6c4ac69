#pragma once

#include <cstdint>
#include <optional>

#include <encore/core/tensor.h>

namespace encore {

struct RotaryOptions {
  int64_t heads = 1;
  /// Pair `i` turns by `position * base^(-2i / features)`.
  double base = 10000;
  /// Whether a pair is two neighbours, as in RoFormer and GPT-J. Otherwise it has one feature from
  /// each half, as in Llama, ModernBERT and transformers' `rotate_half`.
  bool interleaved = false;
  /// How many of each head's first features turn. By default, all.
  std::optional<int64_t> features{};
  /// Added to every position.
  int64_t offset = 0;
  /// [time] or [batch, time], of any dtype; not differentiable. By default 0, 1, 2 and so on.
  Tensor positions{};
};

/// Rotary positions, for queries or keys of [batch, time, width]. The result has the dtype of `x`,
/// under autocast too, though the angles are found in at least f32.
Tensor rotary(const Tensor& x, const RotaryOptions& options = {});

}  // namespace encore
