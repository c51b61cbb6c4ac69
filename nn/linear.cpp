#include <cmath>
#include <utility>

#include <encore/nn/internal/layers.h>
#include <encore/nn/linear.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/matmul.h>

namespace encore::nn {
namespace {

void check(const LowRankSettings& settings) {
  if (settings.rank < 1) fail("LoRA's rank must be at least 1, got ", settings.rank);
  if (!std::isfinite(settings.alpha)) fail("LoRA's alpha must be finite, got ", settings.alpha);
  if (!(settings.dropout >= 0 && settings.dropout < 1))
    fail("LoRA's dropout must be from 0 to below 1, got ", settings.dropout);
}

}  // namespace

Linear::Linear(Module* parent, std::string name, int64_t in, int64_t out,
               const LinearOptions& options)
    : Hookable(parent, std::move(name)),
      weight(this, "weight", {out, in},
             options.weight_init ? options.weight_init : init::fan_in(in)),
      bias(options.bias ? Parameter(this, "bias", {out},
                                    options.bias_init ? options.bias_init : init::fan_in(in))
                        : Parameter()) {}
Linear::~Linear() = default;

Tensor Linear::operator()(const Tensor& x) const {
  Tensor y = internal::in_layer(*this, [&] { return linear(x, weight, bias); });
  if (lora) y = y + (*lora)(x);
  return hooked(x, std::move(y));
}

void Linear::add_lora(const LowRankSettings& settings) {
  check(settings);
  const DefaultDevice there(weight.device());
  lora.reset();
  lora = std::make_unique<LowRankUpdate>(*this, settings);
}

LowRankUpdate::LowRankUpdate(Linear& layer, const LowRankSettings& given)
    : settings(given),
      dropout(&layer, "lora_dropout", given.dropout),
      down(&layer, "lora_A", layer.weight.size(1), given.rank, {.bias = false}),
      up(&layer, "lora_B", given.rank, layer.weight.size(0), {false, init::constant(0)}) {
  down.to(layer.weight.dtype());
  up.to(layer.weight.dtype());
}

double LowRankUpdate::scale() const {
  const auto rank = static_cast<double>(settings.rank);
  return settings.alpha / (settings.rank_stabilized ? std::sqrt(rank) : rank);
}

Tensor LowRankUpdate::operator()(const Tensor& x) const {
  return up(down(dropout(x)) * scale());  // scaled where it is narrow
}

}  // namespace encore::nn
