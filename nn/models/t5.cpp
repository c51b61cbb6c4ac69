#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include <encore/core/random.h>
#include <encore/nn/dropout.h>
#include <encore/nn/embedding.h>
#include <encore/nn/generate/cache.h>
#include <encore/nn/linear.h>
#include <encore/nn/models/internal/layer_stack.h>
#include <encore/nn/models/internal/t5_settings.h>
#include <encore/nn/models/t5.h>
#include <encore/nn/norm.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/attention.h>
#include <encore/ops/autocast.h>
#include <encore/ops/creation.h>
#include <encore/ops/loss.h>
#include <encore/ops/matmul.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

using namespace internal;

Init normal_over(const T5Settings& s, int64_t inputs) {
  return init::normal(s.init_factor / std::sqrt(static_cast<double>(inputs)));
}

LinearOptions projection(const T5Settings& s, int64_t inputs) {
  return {.bias = false, .weight_init = normal_over(s, inputs)};
}

/// For a guard around the residual stream and the feed-forward outputs. In trained models they pass
/// fp16's largest number, so under fp16 they stay in f32.
std::optional<DType> wide_range() {
  return autocast_dtype() == DType::f16 ? DType::f32 : autocast_dtype();
}

/// What every part of a block shares: a norm before it, and a residual sum after.
struct Sublayer : Module {
  Sublayer(Module* parent, std::string name, const T5Settings& s)
      : Module(parent, std::move(name)),
        norm(this, "layer_norm", s.width, s.epsilon),
        dropout(this, "dropout", s.dropout) {}

  Tensor normed(const Tensor& x) const { return autocast(norm(x)); }
  Tensor added(const Tensor& branch, const Tensor& x) const {
    const Autocast range(wide_range());
    return dropout.add(branch, x);
  }

  RmsNorm norm;
  Dropout dropout;
};

struct Attention : Sublayer {
  Attention(Module* parent, std::string name, const std::string& kind, const T5Settings& s)
      : Sublayer(parent, std::move(name), s),
        q(this, kind + ".q", s.width, s.heads * s.head_size, projection(s, s.width * s.head_size)),
        k(this, kind + ".k", s.width, s.heads * s.head_size, projection(s, s.width)),
        v(this, kind + ".v", s.width, s.heads * s.head_size, projection(s, s.width)),
        o(this, kind + ".o", s.heads * s.head_size, s.width, projection(s, s.heads * s.head_size)),
        heads(s.heads) {}

  struct Source {
    /// Of keys and values, if it is not the input itself.
    Tensor memory{};
    AttentionOptions options{};
    Tensors* weights = nullptr;
  };

  Tensor operator()(const Tensor& x, const Source& source) const {
    return added(o(attend(normed(x), source)), x);
  }

  Tensor attend(const Tensor& x, const Source& source) const {
    AttentionOptions options = source.options;
    options.heads = heads;
    options.scale = 1;
    options.dropout = dropout.probability();
    const Tensor& memory = source.memory.defined() ? source.memory : x;
    const Tensor queries = q(x);
    const Tensor keys = k(memory);
    const Tensor values = v(memory);
    if (source.weights == nullptr) return attention(queries, keys, values, options);
    const AttentionResult result = attention_with_weights(queries, keys, values, options);
    source.weights->push_back(result.weights);
    return result.output;
  }

  Linear q, k, v, o;
  int64_t heads;
};

struct FeedForward : Sublayer {
  FeedForward(Module* parent, std::string name, const T5Settings& s)
      : Sublayer(parent, std::move(name), s),
        up(this, s.gated ? "DenseReluDense.wi_0" : "DenseReluDense.wi", s.width, s.inner_width,
           projection(s, s.width)),
        down(this, "DenseReluDense.wo", s.inner_width, s.width, projection(s, s.inner_width)),
        activation(s.activation) {
    if (s.gated)
      gate.emplace(this, "DenseReluDense.wi_1", s.width, s.inner_width, projection(s, s.width));
  }

  Tensor operator()(const Tensor& x) const {
    Tensor hidden = normed(x);
    Tensor factor = gate ? (*gate)(hidden) : Tensor();
    hidden = up(hidden);
    hidden = activation(hidden);
    const Autocast range(wide_range());
    if (gate) hidden = hidden * std::exchange(factor, {});
    hidden = dropout(hidden);
    hidden = down(hidden);
    return added(hidden, x);
  }

  Linear up, down;
  std::optional<Linear> gate;
  Activation activation;
};

struct EncoderBlock : Module {
  EncoderBlock(Module* parent, std::string name, const T5Settings& s)
      : Module(parent, std::move(name)),
        own(this, "layer.0", "SelfAttention", s),
        feed_forward(this, "layer.1", s) {}

  Tensor operator()(Tensor x, const Attention::Source& tokens) const {
    x = own(x, tokens);
    return feed_forward(x);
  }

  Attention own;
  FeedForward feed_forward;
};

struct DecoderBlock : Module {
  DecoderBlock(Module* parent, std::string name, const T5Settings& s)
      : Module(parent, std::move(name)),
        own(this, "layer.0", "SelfAttention", s),
        cross(this, "layer.1", "EncDecAttention", s),
        feed_forward(this, "layer.2", s) {}

  struct Sources {
    Attention::Source own, cross;
  };

  Tensor operator()(Tensor x, const Sources& sources) const {
    x = own(x, sources.own);
    x = cross(x, sources.cross);
    return feed_forward(x);
  }

  /// The same for each row's newest token: [rows, width].
  Tensor step(Tensor x, KeyValueCache& cache, int64_t layer, const Tensor& bias) const {
    const Tensor h = own.normed(x);
    const Tensor history =
        cache.attend_to_self(layer, own.q(h), own.k(h), own.v(h), {.scale = 1, .bias = bias});
    x = own.added(own.o(history), x);
    const Tensor source = cache.attend_to_memory(layer, cross.q(cross.normed(x)), {.scale = 1});
    return feed_forward(cross.added(cross.o(source), x));
  }

  Attention own, cross;
  FeedForward feed_forward;
};

template <class Block>
struct Stack : Module {
  Stack(Module* parent, std::string name, const T5Settings& s, int64_t layers)
      : Module(parent, std::move(name)),
        settings(s),
        // It serves every block, but files keep it in the first.
        biases(this, "block.0.layer.0.SelfAttention.relative_attention_bias", s.buckets, s.heads,
               {.init = normal_over(s, s.width)}),
        blocks(this, "block", layers, s),
        norm(this, "final_layer_norm", s.width, s.epsilon),
        dropout(this, "dropout", s.dropout) {}

  /// [heads, last - first + 1]: the bias of a key from `first` to `last` places after its query.
  Tensor position_bias(int64_t first, int64_t last) const {
    std::vector<int64_t> rows;
    for (int64_t offset = first; offset <= last; ++offset)
      rows.push_back(settings.bucket(offset, std::is_same_v<Block, EncoderBlock>));
    return contiguous(transpose(biases(tensor(rows, cpu()))));
  }

  template <class Context>
  Tensor operator()(Tensor x, const Context& context, const ModelInput& asked,
                    ModelOutput& output) const {
    x = dropout(x);
    x = run_layers(blocks, std::move(x), context, 0, asked, output);
    x = dropout(norm(x));
    if (asked.output_hidden_states) output.hidden_states.back() = x;
    return x;
  }

  const T5Settings& settings;
  Embedding biases;
  List<Block> blocks;
  RmsNorm norm;
  Dropout dropout;
};

/// The embedding and the encoder, as members of `model`.
struct EncoderParts {
  EncoderParts(Module* model, const Config& config)
      : settings(config),
        shared(model, "shared", settings.vocabulary, settings.width,
               {.init = normal_over(settings, 1)}),
        encoder(model, "encoder", settings, settings.encoder_layers) {}

  ModelOutput encode(const ModelInput& input) const {
    const Tensor& ids = input.values;
    if (!ids.defined() || ids.rank() != 2 || is_floating(ids.dtype())) {
      fail("T5 takes integer token ids of [batch, tokens], got ",
           ids.defined() ? message(ids.dtype(), " of ", ids.shape()) : "none");
    }
    const int64_t length = ids.size(1);
    if (length == 0 || std::ranges::count(input.lengths, 0) > 0)
      fail("a row has 0 tokens, but the model needs at least 1");
    ModelOutput output{.lengths =
                           input.lengths.empty() ? Lengths(ids.size(0), length) : input.lengths};
    const Attention::Source tokens{
        .options = {.key_lengths = output.lengths,
                    .position_bias = encoder.position_bias(1 - length, length - 1)},
        .weights = input.output_attentions ? &output.attentions : nullptr};
    Tensor x = shared(mask_by_length(ids, output.lengths));
    output.last_hidden_state = encoder(std::move(x), tokens, input, output);
    return output;
  }

  ModelInput random_input(int64_t batch, int64_t length) const {
    if (length < 1) fail("a row has ", length, " tokens, but the model needs at least 1");
    return {.values = randint(0, settings.vocabulary, {batch, length}, shared.weight.device())};
  }

  T5Settings settings;
  Embedding shared;
  Stack<EncoderBlock> encoder;
};

/// What the decoder reads and what it should write, [batch, longest target].
struct TeacherForcing {
  TeacherForcing(const Targets& targets, const T5Settings& s, Device device) {
    size_t longest = 1;
    for (const std::vector<int64_t>& row : targets) longest = std::max(longest, row.size());
    std::vector<int64_t> read(targets.size() * longest, s.pad_token);
    std::vector<int64_t> written(read.size(), ignore_label);
    for (size_t row = 0; row < targets.size(); ++row) {
      read[row * longest] = s.boundaries.start;
      for (size_t i = 0; i < targets[row].size(); ++i) {
        const int64_t token = targets[row][i];
        if (token == ignore_label) continue;
        if (token < 0 || token >= s.vocabulary) {
          fail("the target of row ", row, " has token ", token, ": tokens must be from 0 to ",
               s.vocabulary - 1);
        }
        written[row * longest + i] = token;
        if (i + 1 < longest) read[row * longest + i + 1] = token;
        ++count;
      }
    }
    const Shape shape{std::ssize(targets), static_cast<int64_t>(longest)};
    inputs = tensor(read, shape, device);
    labels = tensor(written, shape, device);
  }

  Tensor inputs, labels;
  int64_t count = 0;
};

}  // namespace

struct T5EncoderModel::Parts : EncoderParts {
  using EncoderParts::EncoderParts;
};

T5EncoderModel::T5EncoderModel(const Config& config)
    : Model(nullptr, "", config), parts_(std::make_unique<Parts>(this, config)) {}
T5EncoderModel::~T5EncoderModel() = default;

ModelOutput T5EncoderModel::operator()(const ModelInput& input) const {
  return parts_->encode(input);
}

ModelInput T5EncoderModel::random_input(int64_t batch, int64_t length, int64_t) const {
  return parts_->random_input(batch, length);
}

struct T5ForConditionalGeneration::Parts : EncoderParts {
  Parts(Module* model, const Config& config)
      : EncoderParts(model, config), decoder(model, "decoder", settings, settings.decoder_layers) {
    if (!settings.tied)
      head.emplace(model, "lm_head", settings.width, settings.vocabulary, projection(settings, 1));
  }

  Tensor logits(Tensor x) const {
    if (settings.scales_outputs) x = x * (1 / std::sqrt(static_cast<double>(settings.width)));
    return linear(x, head ? head->weight : shared.weight);
  }

  Stack<DecoderBlock> decoder;
  std::optional<Linear> head;
};

T5ForConditionalGeneration::T5ForConditionalGeneration(const Config& config)
    : Model(nullptr, "", config), parts_(std::make_unique<Parts>(this, config)) {}
T5ForConditionalGeneration::~T5ForConditionalGeneration() = default;

ModelOutput T5ForConditionalGeneration::operator()(const ModelInput& input) const {
  if (input.labels.defined()) fail("T5 takes what each row should produce as targets, not labels");
  ModelOutput output = parts_->encode(input);
  if (input.targets.empty()) return output;
  if (input.targets.size() != output.lengths.size())
    fail("got ", input.targets.size(), " targets for a batch of ", output.lengths.size(), " rows");

  const TeacherForcing teacher(input.targets, parts_->settings, output.last_hidden_state.device());
  const int64_t length = teacher.inputs.size(1);
  const DecoderBlock::Sources sources{
      {.options = {.causal = true,
                   .position_bias = parts_->decoder.position_bias(1 - length, length - 1)},
       .weights = input.output_attentions ? &output.decoder_attentions : nullptr},
      {.memory = autocast(output.last_hidden_state),
       .options = {.key_lengths = output.lengths},
       .weights = input.output_attentions ? &output.cross_attentions : nullptr}};
  ModelOutput decoded;
  output.logits =
      parts_->logits(parts_->decoder(parts_->shared(teacher.inputs), sources, input, decoded));
  output.decoder_hidden_states = std::move(decoded.hidden_states);
  output.loss = cross_entropy(output.logits, teacher.labels);
  output.loss_count = teacher.count;
  return output;
}

ModelInput T5ForConditionalGeneration::random_input(int64_t batch, int64_t length,
                                                    int64_t target_length) const {
  ModelInput input = parts_->random_input(batch, length);
  const int64_t tokens = target_length > 0 ? target_length : std::max<int64_t>(length / 4, 1);
  input.targets.assign(batch, std::vector<int64_t>(tokens));
  for (std::vector<int64_t>& row : input.targets) {
    for (int64_t& token : row) token = default_generator().below(parts_->settings.vocabulary);
  }
  return input;
}

Decoder T5ForConditionalGeneration::start_decoding(const Tensor& inputs, const Lengths& lengths,
                                                   const DecoderLimits& limits) const {
  const Parts& parts = *parts_;
  const List<DecoderBlock>& blocks = parts.decoder.blocks;
  const Tensor memory =
      autocast(parts.encode({.values = inputs, .lengths = lengths}).last_hidden_state);
  KeyValueCache cache(blocks.size(), parts.settings.heads, limits);
  for (int64_t i = 0; i < blocks.size(); ++i)
    cache.set_memory(i, blocks[i].cross.k(memory), blocks[i].cross.v(memory), lengths);
  const Tensor biases = parts.decoder.position_bias(1 - limits.steps, 0);

  return [&parts, &blocks, biases, cache](const DecoderStep& step) mutable {
    cache.advance(step);
    const Tensor bias = slice(biases, 1, -1 - step.position);
    Tensor x = parts.shared(step.last_tokens);
    for (int64_t i = 0; i < blocks.size(); ++i) x = blocks[i].step(x, cache, i, bias);
    return parts.logits(parts.decoder.norm(x));
  };
}

BoundaryTokens T5ForConditionalGeneration::boundary_tokens() const {
  return parts_->settings.boundaries;
}

}  // namespace encore::nn
