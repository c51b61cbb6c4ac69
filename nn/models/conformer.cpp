#include <cmath>
#include <optional>
#include <utility>

#include <encore/nn/batch_norm.h>
#include <encore/nn/internal/layers.h>
#include <encore/nn/list.h>
#include <encore/nn/models/conformer.h>
#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/layer_stack.h>
#include <encore/nn/models/internal/speech_heads.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/models/internal/subsampling.h>
#include <encore/nn/norm.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/source_op.h>
#include <encore/ops/join.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

using namespace internal;
using Settings = ConformerSettings;

/// What every block is told of the batch.
struct Frames {
  Lengths lengths;
  /// [2 * time - 1, width].
  Tensor positions;
  /// If given, each block appends its attention weights.
  Tensors* weights;
};

/// Sines and cosines, interleaved, of the distances from `time - 1` down to `1 - time`.
Tensor relative_positions(int64_t time, int64_t width, DType dtype, Device device) {
  return from_recipe("relative_positions", [=] {
    std::vector<float> rates(width / 2);
    for (size_t i = 0; i < rates.size(); ++i) {
      rates[i] = static_cast<float>(
          std::pow(10000.0, -static_cast<double>(2 * i) / static_cast<double>(width)));
    }
    const auto last = static_cast<double>(time - 1);
    const Tensor angles =
        unsqueeze(arange(last, -last - 1, -1, DType::f32, device), 1) * tensor(rates, device);
    return flatten(stack({sin(angles), cos(angles)}, 2), 1).to(dtype);
  });
}

struct FeedForward : Hookable {
  FeedForward(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        up(this, "linear1", s.width, s.inner_width, s.linear),
        dropout(this, "dropout", s.activation_dropout),
        down(this, "linear2", s.inner_width, s.width, s.linear),
        activation(s.activation) {}

  Tensor operator()(const Tensor& x) const {
    return hooked(x, down(activate_and_drop(activation, up(x), dropout.probability())));
  }

  Linear up;
  Dropout dropout;
  Linear down;
  Activation activation;
};

struct RelativeAttention : Hookable {
  RelativeAttention(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        content_bias(this, "bias_u", {s.heads, s.width / s.heads}, s.init),
        position_bias(this, "bias_v", {s.heads, s.width / s.heads}, s.init),
        q_proj(this, "q_proj", s.width, s.width, s.linear),
        k_proj(this, "k_proj", s.width, s.width, s.linear),
        v_proj(this, "v_proj", s.width, s.width, s.linear),
        o_proj(this, "o_proj", s.width, s.width, s.linear),
        position_proj(this, "relative_k_proj", s.width, s.width, {false, s.init}),
        dropout(this, "dropout", s.attention_dropout) {}

  Tensor operator()(const Tensor& x, const Frames& frames) const {
    const Tensor q = q_proj(x);
    const Tensor k = k_proj(x);
    const Tensor v = v_proj(x);
    const Tensor content_q = q + flatten(content_bias);
    const AttentionOptions options{.heads = content_bias.size(0),
                                   .key_lengths = frames.lengths,
                                   .dropout = dropout.probability(),
                                   .position_k = position_proj(frames.positions),
                                   .q_for_positions = q + flatten(position_bias)};
    return hooked(x, o_proj(attend(content_q, k, v, options, frames.weights)));
  }

  Parameter content_bias, position_bias;
  Linear q_proj, k_proj, v_proj, o_proj, position_proj;
  Dropout dropout;
};

struct Convolution : Hookable {
  Convolution(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        expand(this, "pointwise_conv1", s.width, 2 * s.width, 1, {.bias = s.conv_bias}),
        depthwise(this, "depthwise_conv", s.width, s.width, s.conv_taps,
                  {.padding = s.conv_taps / 2, .groups = s.width, .bias = s.conv_bias}),
        project(this, "pointwise_conv2", s.width, s.width, 1, {.bias = s.conv_bias}),
        activation(s.activation) {
    if (s.conv_norm == "batch_norm") batch_norm.emplace(this, "norm", s.width);
    if (s.conv_norm == "layer_norm") layer_norm.emplace(this, "norm", s.width);
  }

  Tensor operator()(Tensor x, const Lengths& lengths) const {
    const Tensor input = kept_for_hooks(*this, x);
    const Packing& packing = Packing::current();
    x = packing.pack(depthwise(padded_with_zeros(glu(expand(x)), lengths)));
    x = batch_norm ? (*batch_norm)(x, packing.is_active() ? Lengths() : lengths) : (*layer_norm)(x);
    return hooked(input, project(activation(x)));
  }

  Conv1d expand, depthwise, project;
  std::optional<BatchNorm> batch_norm;
  std::optional<LayerNorm> layer_norm;
  Activation activation;
};

struct Block : Hookable {
  Block(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        feed_forward1(this, "feed_forward1", s),
        feed_forward2(this, "feed_forward2", s),
        attention(this, "self_attn", s),
        conv(this, "conv", s),
        norm1(this, "norm_feed_forward1", s.width),
        attention_norm(this, "norm_self_att", s.width),
        conv_norm(this, "norm_conv", s.width),
        norm2(this, "norm_feed_forward2", s.width),
        final_norm(this, "norm_out", s.width),
        dropout(this, "dropout", s.residual_dropout) {}

  Tensor operator()(Tensor x, const Frames& frames) const {
    const Tensor input = kept_for_hooks(*this, x);
    x = dropout.add(0.5 * feed_forward1(norm1(x)), x);
    x = dropout.add(attention(attention_norm(x), frames), x);
    x = dropout.add(conv(conv_norm(x), frames.lengths), x);
    return hooked(input, final_norm(dropout.add(0.5 * feed_forward2(norm2(x)), x)));
  }

  FeedForward feed_forward1, feed_forward2;
  RelativeAttention attention;
  Convolution conv;
  LayerNorm norm1, attention_norm, conv_norm, norm2, final_norm;
  Dropout dropout;
};

}  // namespace

struct ConformerEncoder::Parts {
  Parts(Module* model, const Settings& s)
      : width(s.width),
        input_scale(s.scale_input ? std::sqrt(static_cast<double>(s.width)) : 1),
        layerdrop(s.layerdrop),
        ignored(s),
        subsampling(model, "subsampling", s),
        dropout(model, "dropout", s.dropout),
        position_dropout(model, "dropout_positions", s.position_dropout),
        blocks(model, "layers", s.layers, s) {}

  int64_t width;
  double input_scale, layerdrop;
  IgnoredInTraining ignored;
  Subsampling subsampling;
  Dropout dropout, position_dropout;
  List<Block> blocks;
};

ConformerEncoder::ConformerEncoder(Module* parent, std::string name, const Config& config)
    : Model(parent, std::move(name), config),
      parts_(std::make_unique<Parts>(this, Settings(config))) {}
ConformerEncoder::~ConformerEncoder() = default;

ModelOutput ConformerEncoder::operator()(const ModelInput& input) const {
  if (input.time_mask.defined()) fail("a Conformer takes no time mask: mask its features");
  if (is_training()) parts_->ignored.warn_once();
  auto [x, lengths] = parts_->subsampling(input.values, input.lengths);
  x = parts_->dropout(autocast(x * parts_->input_scale));
  ModelOutput output{.lengths = lengths};
  const Frames frames{
      lengths,
      parts_->position_dropout(relative_positions(x.size(1), width(), x.dtype(), x.device())),
      input.output_attentions ? &output.attentions : nullptr};
  output.last_hidden_state =
      run_layers(parts_->blocks, std::move(x), frames, parts_->layerdrop, input, output);
  return output;
}

ModelInput ConformerEncoder::random_input(int64_t batch, int64_t length, int64_t) const {
  check_row_length(length, "frames");
  return {.values = randn({batch, length, parts_->subsampling.mel_bins()}, DType::f32, device())};
}

int64_t ConformerEncoder::width() const { return parts_->width; }
int64_t ConformerEncoder::frames(int64_t feature_frames) const {
  return parts_->subsampling.frames(feature_frames);
}

ConformerForCTC::ConformerForCTC(const Config& config)
    : Model(nullptr, "", config),
      encoder(this, "encoder", config),
      head_(this, "ctc_head", encoder.width(), config.integer("vocab_size", 1025), 1),
      objective_(std::make_unique<CtcObjective>(
          config, head_.weight.size(0),
          CtcOptions{.blank = 1024, .reduction = Reduction::mean, .warn_infeasible = false})) {}
ConformerForCTC::~ConformerForCTC() = default;

ModelOutput ConformerForCTC::operator()(const ModelInput& input) const {
  ModelOutput output = encoder(input);
  output.logits = head_(output.last_hidden_state);
  objective_->add_loss(output, input);
  return output;
}

ModelInput ConformerForCTC::random_input(int64_t batch, int64_t length,
                                         int64_t target_length) const {
  ModelInput input = encoder.random_input(batch, length, 0);
  input.targets = objective_->random_targets(batch, encoder.frames(length), target_length);
  return input;
}

}  // namespace encore::nn
