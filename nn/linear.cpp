#include <cmath>
#include <utility>

#include <encore/core/internal/map.h>
#include <encore/nn/internal/layers.h>
#include <encore/nn/linear.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/internal/product.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/matmul.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

void check(const LowRankSettings& settings) {
  if (settings.rank < 1) fail("LoRA's rank must be at least 1, got ", settings.rank);
  if (!std::isfinite(settings.alpha)) fail("LoRA's alpha must be finite, got ", settings.alpha);
  if (!(settings.dropout >= 0 && settings.dropout < 1))
    fail("LoRA's dropout must be from 0 to below 1, got ", settings.dropout);
}

/// `linear(x, weight, bias) + linear(narrow, up)`, with the second product added as it is stored.
/// Apart, they would hold three tensors of the output's size at once. And where nothing before a
/// frozen layer is trained, its product would be no node, so no policy could drop the result.
struct AdaptedLinear final : Op {
  enum Input : size_t { x, narrow, weight, bias, up };

  AdaptedLinear(int64_t in, int64_t rank) : in_(in), rank_(rank) {}

  std::string_view name() const override { return "adapted_linear"; }
  AutocastRule autocast_rule() const override {
    return {.runs = AutocastRule::Runs::low, .first_weight = weight};
  }
  Reads reads(const Needs& needs) const override {
    return Reads()
        .input(x, needs[weight])
        .input(weight, needs[x])
        .input(narrow, needs[up])
        .input(up, needs[narrow]);
  }
  int64_t flops(const Tensors& inputs) const override {
    return 2 * (inputs[x].numel() + inputs[narrow].numel()) * inputs[weight].size(0);
  }
  int64_t backward_flops(int64_t forward_flops, const Needs& needs) const override {
    const auto count = [&](Input one, Input other) {
      return int64_t{needs[one]} + int64_t{needs[other]};
    };
    return forward_flops / (in_ + rank_) * (in_ * count(x, weight) + rank_ * count(narrow, up));
  }

  Tensors forward(const Tensors& inputs) const override {
    using namespace internal;
    const Tensor rows = as_rows(inputs[x]);
    const Tensor out = empty({rows.size(0), inputs[weight].size(0)}, rows.dtype(), rows.device());
    multiply(out, rows, transpose(inputs[weight]), inputs[bias], false);
    multiply(out, as_rows(inputs[narrow]), transpose(inputs[up]), {}, true);
    return {reshape(out, inputs[x].shape().with(-1, out.size(1)))};
  }

  Tensors backward(const BackwardArgs& args) const override {
    using namespace internal;
    const Tensor grad = as_rows(dense(args.grad()));
    Tensors grads(args.input_count());
    if (args.needs(bias)) grads[bias] = sum_to(grad, args.shape(bias), args.grad_dtype(bias));
    for (const auto& [left, right] : {std::pair(x, weight), {narrow, up}}) {
      if (args.needs(left)) grads[left] = gradient_from(args, left, grad, args.input(right));
      if (args.needs(right))
        grads[right] = gradient_from(args, right, transpose(grad), as_rows(args.input(left)));
    }
    return grads;
  }

 private:
  int64_t in_, rank_;
};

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
  const auto plain = [&] {
    return internal::in_layer(*this, [&] { return linear(x, weight, bias); });
  };
  if (!lora) return hooked(x, plain());
  // Scaled where it is narrow. This also checks the input's shape and type.
  const Tensor narrow = lora->down(lora->dropout(x)) * lora->scale();
  if (!lora->up.is_plain()) return hooked(x, plain() + lora->up(narrow));
  return hooked(x, apply_op(AdaptedLinear(weight.size(1), lora->settings.rank),
                            {x, narrow, weight, bias, lora->up.weight})[0]);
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

}  // namespace encore::nn
