#pragma once

#include <optional>

#include <encore/nn/dropout.h>
#include <encore/nn/linear.h>

namespace encore::nn {

struct MultiheadAttentionOptions {
  /// Of the attention weights, in training mode.
  double dropout = 0;
  LinearOptions projections{};
  /// See `AttentionOptions` for these two.
  std::optional<int64_t> key_heads{}, window{};
  /// With a base, such as 10000, queries and keys get `rotary` positions.
  std::optional<double> rotary_base{};
};

/// What one call attends to. See `AttentionOptions`.
struct AttendTo {
  Lengths key_lengths{};
  bool causal = false;
  Tensor bias{};
  /// The source of keys and values, if it is not the input itself.
  Tensor memory{};
  /// If given, the attention weights are appended to it.
  Tensors* weights = nullptr;
};

/// Attention over [batch, time, width], between projections.
class MultiheadAttention : public Hookable {
 public:
  MultiheadAttention(Module* parent, std::string name, int64_t width, int64_t heads,
                     const MultiheadAttentionOptions& options = {});
  MultiheadAttention(int64_t width, int64_t heads, const MultiheadAttentionOptions& options = {})
      : MultiheadAttention(nullptr, "", width, heads, options) {}

  Tensor operator()(const Tensor& x, const AttendTo& to = {}) const;

  Linear q_proj, k_proj, v_proj, out_proj;

 private:
  Dropout dropout_;
  int64_t heads_, key_heads_;
  std::optional<int64_t> window_;
  std::optional<double> rotary_base_;
};

}  // namespace encore::nn
