#pragma once

#include <cmath>
#include <optional>
#include <utility>

#include <encore/nn/dropout.h>
#include <encore/nn/embedding.h>
#include <encore/nn/generate/cache.h>
#include <encore/nn/internal/layers.h>
#include <encore/nn/linear.h>
#include <encore/nn/models/internal/layer_stack.h>
#include <encore/nn/models/internal/standard_layers.h>
#include <encore/nn/models/internal/t5_settings.h>
#include <encore/nn/norm.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/view.h>

// T5's blocks, and the stacks that its encoder and its decoder make of them.

namespace encore::internal::t5 {

using namespace nn;

inline Init normal_over(const T5Settings& s, int64_t inputs) {
  return init::normal(s.init_factor / std::sqrt(static_cast<double>(inputs)));
}

inline LinearOptions projection(const T5Settings& s, int64_t inputs) {
  return {.bias = false, .weight_init = normal_over(s, inputs)};
}

/// For a guard around the residual stream and the feed-forward outputs. In trained models they pass
/// fp16's largest number, so under fp16 they stay in f32.
inline std::optional<DType> wide_range() {
  return autocast_dtype() == DType::f16 ? DType::f32 : autocast_dtype();
}

/// What every part of a block shares: a norm before it, and a residual sum after.
struct Sublayer : Hookable {
  Sublayer(Module* parent, std::string name, const T5Settings& s)
      : Hookable(parent, std::move(name)),
        norm(this, "layer_norm", s.width, s.epsilon),
        dropout(this, "dropout", s.dropout) {}

  Tensor normed(const Tensor& x) const { return autocast(norm(x)); }
  /// The part's result.
  Tensor added(const Tensor& branch, const Tensor& x) const {
    const Autocast range(wide_range());
    return hooked(x, dropout.add(branch, x));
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
    const Packing* memory_packing = nullptr;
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
    const Packing& packing = source.memory.defined() ? *source.memory_packing : Packing::current();
    const auto project = [&](const Linear& layer) {
      const Packing::Scope for_hooks(packing);
      return layer(memory);
    };
    const Tensor keys = project(k);
    const Tensor values = project(v);
    return internal::attend(queries, keys, values, options, source.weights, packing);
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
    const bool drops_later = gate || wide_range() != autocast_dtype();
    hidden =
        activate_and_drop(activation, std::move(hidden), drops_later ? 0 : dropout.probability());
    const Autocast range(wide_range());
    if (gate) hidden = hidden * std::exchange(factor, {});
    if (drops_later) hidden = dropout(hidden);
    hidden = down(hidden);
    return added(hidden, x);
  }

  Linear up, down;
  std::optional<Linear> gate;
  Activation activation;
};

struct EncoderBlock : Hookable {
  EncoderBlock(Module* parent, std::string name, const T5Settings& s)
      : Hookable(parent, std::move(name)),
        own(this, "layer.0", "SelfAttention", s),
        feed_forward(this, "layer.1", s) {}

  Tensor operator()(Tensor x, const Attention::Source& tokens) const {
    const Tensor input = kept_for_hooks(*this, x);
    x = own(x, tokens);
    return hooked(input, feed_forward(x));
  }

  Attention own;
  FeedForward feed_forward;
};

struct DecoderBlock : Hookable {
  DecoderBlock(Module* parent, std::string name, const T5Settings& s)
      : Hookable(parent, std::move(name)),
        own(this, "layer.0", "SelfAttention", s),
        cross(this, "layer.1", "EncDecAttention", s),
        feed_forward(this, "layer.2", s) {}

  struct Sources {
    Attention::Source own, cross;
  };

  Tensor operator()(Tensor x, const Sources& sources) const {
    const Tensor input = kept_for_hooks(*this, x);
    x = own(x, sources.own);
    x = cross(x, sources.cross);
    return hooked(input, feed_forward(x));
  }

  /// The same for each row's newest token: [rows, width].
  Tensor step(Tensor x, KeyValueCache& cache, int64_t layer, const Tensor& bias) const {
    const Tensor input = kept_for_hooks(*this, x);
    const Tensor h = own.normed(x);
    const Tensor history =
        cache.attend_to_self(layer, own.q(h), own.k(h), own.v(h), {.scale = 1, .bias = bias});
    x = own.added(own.o(history), x);
    const Tensor source = cache.attend_to_memory(layer, cross.q(cross.normed(x)), {.scale = 1});
    return hooked(input, feed_forward(cross.added(cross.o(source), x)));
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
               {.weight_init = normal_over(s, s.width)}),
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

  /// `x` and the result are packed as the present scope says.
  template <class Context>
  Tensor operator()(Tensor x, const Context& context, const ModelInput& asked,
                    ModelOutput& output) const {
    x = dropout(x);
    x = run_packed_layers(blocks, std::move(x), context, 0, asked, output);
    return dropout(norm(x));
  }

  const T5Settings& settings;
  Embedding biases;
  List<Block> blocks;
  RmsNorm norm;
  Dropout dropout;
};

}  // namespace encore::internal::t5
