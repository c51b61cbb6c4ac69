#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/core/random.h>
#include <encore/nn/models/internal/checks.h>
#include <encore/nn/models/internal/t5_blocks.h>
#include <encore/nn/models/t5.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/creation.h>
#include <encore/ops/loss.h>
#include <encore/ops/matmul.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

using namespace internal;
using namespace internal::t5;

/// The embedding and the encoder, as members of `model`.
struct EncoderParts {
  EncoderParts(Module* model, const Config& config)
      : settings(config),
        shared(model, "shared", settings.vocabulary, settings.width,
               {.weight_init = normal_over(settings, 1)}),
        encoder(model, "encoder", settings, settings.encoder_layers) {}

  ModelOutput encode(const ModelInput& input) const {
    const Tensor& ids = input.values;
    if (!ids.defined() || ids.rank() != 2 || is_floating(ids.dtype())) {
      fail("T5 takes integer token ids of [batch, tokens], got ",
           ids.defined() ? message(ids.dtype(), " of ", ids.shape()) : "none");
    }
    const int64_t length = ids.size(1);
    check_row_length(length, "tokens");
    for (const int64_t tokens : input.lengths) check_row_length(tokens, "tokens");
    ModelOutput output{.lengths =
                           input.lengths.empty() ? Lengths(ids.size(0), length) : input.lengths};
    const Attention::Source tokens{
        .options = {.key_lengths = output.lengths,
                    .position_bias = encoder.position_bias(1 - length, length - 1)},
        .weights = input.output_attentions ? &output.attentions : nullptr};
    Tensor x = shared(mask_by_length(ids, output.lengths));
    const Packing packing(output.lengths, length, x.device());
    const Packing::Scope scope(packing);
    x = packing.pack(x);
    output.last_hidden_state =
        last_hidden_state(encoder(std::move(x), tokens, input, output), input, output);
    return output;
  }

  ModelInput random_input(int64_t batch, int64_t length) const {
    check_row_length(length, "tokens");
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
      lengths.push_back(std::max<int64_t>(std::ssize(targets[row]), 1));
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
  Lengths lengths;
  int64_t count = 0;
};

}  // namespace

struct T5EncoderModel::Parts : EncoderParts {
  using EncoderParts::EncoderParts;
};

T5EncoderModel::T5EncoderModel(Module* parent, std::string name, const Config& config)
    : Model(parent, std::move(name), config), parts_(std::make_unique<Parts>(this, config)) {}
T5EncoderModel::~T5EncoderModel() = default;

ModelOutput T5EncoderModel::operator()(const ModelInput& input) const {
  return parts_->encode(input);
}

ModelInput T5EncoderModel::random_input(int64_t batch, int64_t length, int64_t) const {
  return parts_->random_input(batch, length);
}

int64_t T5EncoderModel::width() const { return parts_->settings.width; }

struct T5ForConditionalGeneration::Parts : EncoderParts {
  Parts(Module* model, const Config& config)
      : EncoderParts(model, config), decoder(model, "decoder", settings, settings.decoder_layers) {
    if (!settings.tied)
      head.emplace(model, "lm_head", settings.width, settings.vocabulary, projection(settings, 1));
  }

  Tensor scaled(const Tensor& x) const {
    return settings.scales_outputs ? x * (1 / std::sqrt(static_cast<double>(settings.width))) : x;
  }
  const Tensor& head_weight() const { return head ? head->weight : shared.weight; }
  Tensor logits(const Tensor& x) const { return head ? (*head)(x) : linear(x, shared.weight); }

  /// The same for a pass that reads the head only once. A half cast of the whole head can be larger
  /// than all that autocast saves, so with grad mode off it is cast a piece at a time.
  Tensor logits_once(const Tensor& x) const {
    const DType dtype = autocast_dtype().value_or(DType::f32);
    const Tensor& weight = head_weight();
    const int64_t rows = std::max<int64_t>((2 << 20) / settings.width, 1);
    if (grad_enabled() || !is_half(dtype) || weight.dtype() != DType::f32 ||
        weight.size(0) <= rows || (head && !head->is_plain()))
      return logits(x);
    Tensor all = empty(x.shape().with(-1, weight.size(0)), dtype, x.device());
    for (int64_t first = 0; first < weight.size(0); first += rows) {
      const int64_t end = std::min(first + rows, weight.size(0));
      slice(all, -1, first, end).copy_from(linear(x, slice(weight, 0, first, end)));
    }
    return all;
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
  const Tensor& memory = output.last_hidden_state;
  const Packing memory_packing(output.lengths, memory.size(1), memory.device());
  const Packing packing(teacher.lengths, length, memory.device());
  const DecoderBlock::Sources sources{
      {.options = {.key_lengths = packing.lengths(),
                   .causal = true,
                   .position_bias = parts_->decoder.position_bias(1 - length, length - 1)},
       .weights = input.output_attentions ? &output.decoder_attentions : nullptr},
      {.memory = autocast(memory_packing.pack(memory)),
       .options = {.key_lengths = output.lengths},
       .weights = input.output_attentions ? &output.cross_attentions : nullptr,
       .memory_packing = &memory_packing}};
  ModelOutput decoded;
  Tensor x = packing.pack(parts_->shared(teacher.inputs));
  const Packing::Scope scope(packing);
  x = parts_->decoder(std::move(x), sources, input, decoded);
  note_hidden_state(x, input, decoded);
  x = parts_->scaled(x);
  output.decoder_hidden_states = std::move(decoded.hidden_states);
  if (input.output_logits || (parts_->head && !parts_->head->is_plain())) {
    output.logits = packing.unpack(parts_->logits_once(std::exchange(x, {})));
    output.loss = cross_entropy(output.logits, teacher.labels);
  } else {
    output.loss = linear_cross_entropy(x, parts_->head_weight(), {}, packing.pack(teacher.labels));
  }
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
  Tensor memory = parts.encode({.values = inputs, .lengths = lengths}).last_hidden_state;
  const Packing packing(lengths, memory.size(1), memory.device());
  const Packing::Scope scope(packing);
  memory = autocast(packing.pack(memory));
  KeyValueCache cache(blocks.size(), parts.settings.heads, limits);
  for (int64_t i = 0; i < blocks.size(); ++i)
    cache.set_memory(i, packing.unpack(blocks[i].cross.k(memory)),
                     packing.unpack(blocks[i].cross.v(memory)), lengths);
  const Tensor biases = parts.decoder.position_bias(1 - limits.steps, 0);

  return [&parts, &blocks, biases, cache](const DecoderStep& step) mutable {
    cache.advance(step);
    const Tensor bias = slice(biases, 1, -1 - step.position);
    Tensor x = parts.shared(step.last_tokens);
    for (int64_t i = 0; i < blocks.size(); ++i) x = blocks[i].step(x, cache, i, bias);
    return parts.logits(parts.scaled(parts.decoder.norm(x)));
  };
}

BoundaryTokens T5ForConditionalGeneration::boundary_tokens() const {
  return parts_->settings.boundaries;
}

}  // namespace encore::nn
