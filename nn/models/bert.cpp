#include <optional>
#include <utility>

#include <encore/nn/attention.h>
#include <encore/nn/internal/layers.h>
#include <encore/nn/models/bert.h>
#include <encore/nn/models/internal/bert_settings.h>
#include <encore/nn/models/internal/layer_stack.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/ops/activation.h>
#include <encore/ops/view.h>

namespace encore::nn {
namespace {

using namespace internal;
using Settings = BertSettings;

struct Attention : Hookable {
  Attention(Module* layer, const Settings& s)
      : Hookable(layer, "attention"),
        query(this, s.names.query, s.width, s.width, s.linear),
        key(this, s.names.key, s.width, s.width, s.linear),
        value(this, s.names.value, s.width, s.width, s.linear),
        out(this, s.names.out, s.width, s.width, s.linear),
        dropout(this, "dropout", s.attention_dropout),
        heads(s.heads) {}

  Tensor operator()(const Tensor& x, const AttendTo& tokens) const {
    const Tensor mixed = attend_to_self(x, tokens);
    return hooked(x, out(mixed));
  }

  Tensor attend_to_self(const Tensor& x, const AttendTo& tokens) const {
    const Tensors qkv{query(x), key(x), value(x)};
    return attend(
        qkv[0], qkv[1], qkv[2],
        {.heads = heads, .key_lengths = tokens.key_lengths, .dropout = dropout.probability()},
        tokens.weights);
  }

  Linear query, key, value, out;
  Dropout dropout;
  int64_t heads;
};

/// BERT's files name its two products as siblings, so the first belongs to the layer.
struct FeedForward : Hookable {
  FeedForward(Module* layer, const Settings& s)
      : Hookable(layer, s.names.feed_forward),
        up(layer, s.names.up, s.width, s.inner_width, s.linear),
        down(this, s.names.down, s.inner_width, s.width, s.linear),
        activation(s.activation) {}

  Tensor operator()(const Tensor& x) const {
    const Tensor inner = activation(up(x));
    return hooked(x, down(inner));
  }

  Linear up, down;
  Activation activation;
};

struct Layer : Hookable {
  Layer(Module* parent, std::string name, const Settings& s)
      : Hookable(parent, std::move(name)),
        attention(this, s),
        attention_dropout(this, "attention_dropout",
                          s.kind == Settings::Kind::distilbert ? 0 : s.dropout),
        attention_norm(this, s.names.attention_norm, s.width, s.epsilon),
        feed_forward(this, s),
        dropout(this, "dropout", s.dropout),
        final_norm(this, s.names.final_norm, s.width, s.epsilon) {}

  Tensor operator()(Tensor x, const AttendTo& tokens) const {
    const Tensor input = kept_for_hooks(*this, x);
    x = attention_dropout.add(attention(x, tokens), x);
    x = attention_norm(x);
    x = dropout.add(feed_forward(x), x);
    return hooked(input, final_norm(x));
  }

  Attention attention;
  Dropout attention_dropout;
  LayerNorm attention_norm;
  FeedForward feed_forward;
  Dropout dropout;
  LayerNorm final_norm;
};

}  // namespace

struct BertModel::Parts {
  Parts(Module* model, const Settings& s, bool is_bare)
      : embeddings(model, "embeddings", s.config, s.embeddings()),
        layers(model, s.names.stack, s.layers, s) {
    if (is_bare && s.kind != Settings::Kind::distilbert && s.config.flag("add_pooling_layer", true))
      pooler.emplace(model, "pooler.dense", s.width, s.width, s.linear);
  }

  TextEmbeddings embeddings;
  List<Layer> layers;
  std::optional<Linear> pooler;
};

BertModel::BertModel(Module* parent, std::string name, const Config& config)
    : Model(parent, std::move(name), config),
      parts_(std::make_unique<Parts>(this, Settings(config), parent == nullptr)) {}
BertModel::~BertModel() = default;

ModelOutput BertModel::operator()(const ModelInput& input) const {
  ModelOutput output{.lengths = TextEmbeddings::lengths_of(input)};
  const AttendTo tokens{.key_lengths = output.lengths,
                        .weights = input.output_attentions ? &output.attentions : nullptr};
  Tensor x = parts_->embeddings(input, output.lengths);
  x = run_layers(parts_->layers, std::move(x), tokens, 0, input, output);
  if (parts_->pooler) output.pooler_output = tanh((*parts_->pooler)(clone(select(x, 1, 0))));
  output.last_hidden_state = std::move(x);
  return output;
}

ModelInput BertModel::random_input(int64_t batch, int64_t length, int64_t) const {
  return parts_->embeddings.random_input(batch, length);
}

int64_t BertModel::width() const { return parts_->embeddings.width(); }
const Parameter& BertModel::word_embeddings() const { return parts_->embeddings.word_table(); }

}  // namespace encore::nn
