#pragma once

#include <memory>

#include <encore/nn/dropout.h>
#include <encore/nn/hookable.h>

namespace encore::nn {

struct LinearOptions {
  bool bias = true;
  /// By default both are `init::fan_in`.
  Init weight_init{}, bias_init{};
};

struct LowRankSettings {
  int64_t rank = 8;
  double alpha = 8, dropout = 0;
  /// rsLoRA: the scale is `alpha` over the root of the rank, and not over the rank.
  bool rank_stabilized = false;

  bool operator==(const LowRankSettings&) const = default;
};

struct LowRankUpdate;

class Linear : public Hookable {
 public:
  Linear(Module* parent, std::string name, int64_t in, int64_t out,
         const LinearOptions& options = {});
  Linear(int64_t in, int64_t out, const LinearOptions& options = {})
      : Linear(nullptr, "", in, out, options) {}
  ~Linear() override;

  Tensor operator()(const Tensor& x) const;
  /// Whether a call is only `linear(x, weight, bias)`, with no hook and no LoRA. If not, the layer
  /// must be called, and not bypassed by an op that reads its weights.
  bool is_plain() const { return !lora && !has_hooks(); }
  /// Gives it a new LoRA update, in place of any that it has. For a whole model, see
  /// `nn::add_lora`.
  void add_lora(const LowRankSettings& settings);

  Parameter weight, bias;
  /// Null without LoRA.
  std::unique_ptr<LowRankUpdate> lora;
};

/// LoRA's term in a linear layer's output: `scale() * up(down(dropout(x)))`. It starts as zero.
struct LowRankUpdate {
  /// Its layers join `layer` as `lora_A` and `lora_B`.
  LowRankUpdate(Linear& layer, const LowRankSettings& given);

  double scale() const;

  LowRankSettings settings;
  Dropout dropout;
  Linear down, up;
};

}  // namespace encore::nn
