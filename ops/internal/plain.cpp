#include <cmath>

#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/index.h>
#include <encore/ops/internal/dropout_mask.h>
#include <encore/ops/internal/plain.h>
#include <encore/ops/join.h>
#include <encore/ops/matmul.h>
#include <encore/ops/reduce.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::internal::plain {

Tensor matmul(const Tensor& a, const Tensor& b) {
  return sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  const int64_t frames = conv_output_length(x.size(1), weight.size(2), options);
  const Tensor padded = pad(x, 1, options.padding, options.padding);
  Tensor y = scalar(0, x.dtype());
  for (int64_t tap = 0; tap < weight.size(2); ++tap) {
    const Tensor from_tap =
        slice(padded, 1, tap * options.dilation, padded.size(1), options.stride);
    const Tensor in =
        reshape(slice(from_tap, 1, 0, frames), {x.size(0), frames, options.groups, 1, -1});
    y += sum(in * reshape(select(weight, 2, tap), {options.groups, -1, weight.size(1)}), -1);
  }
  return flatten(y, 2);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Conv2dOptions& options) {
  const auto [stride, padding, dilation, groups] = options;
  const Tensor padded = pad(x, 2, padding[1], padding[1]);
  Tensors columns(
      conv_output_length(x.size(2), weight.size(3), {stride[1], padding[1], dilation[1]}),
      scalar(0, x.dtype()));
  for (int64_t column = 0; column < std::ssize(columns); ++column) {
    for (int64_t tap = 0; tap < weight.size(3); ++tap) {
      columns[column] +=
          plain::conv1d(select(padded, 2, column * stride[1] + tap * dilation[1]),
                        select(weight, 3, tap), {stride[0], padding[0], dilation[0], groups});
    }
  }
  return stack(columns, 2);
}

Tensor softmax(const Tensor& x) {
  const Tensor total = sum(exp(x), -1, true);
  return exp(x) / where(total == 0, 1, total);
}

Tensor standardize(const Tensor& x, double epsilon) {
  return (x - mean(x, -1, true)) / sqrt(variance(x, -1, true, 0) + epsilon);
}

Tensor group_norm(const Tensor& x, int64_t groups, double epsilon, const Lengths& lengths) {
  Tensors rows = unbind(x);
  for (size_t i = 0; i < rows.size(); ++i) {
    const Tensor grouped = transpose(
        reshape(slice(rows[i], 0, 0, lengths[i]), {lengths[i], groups, x.size(2) / groups}), 0, 1);
    rows[i] = flatten(
        transpose(reshape(standardize(flatten(grouped, 1), epsilon), grouped.shape()), 0, 1), 1);
  }
  return pad_rows(rows, 0, x.size(1)).values;
}

Tensor dropout(const Tensor& x, double p) {
  const DropoutMask mask = draw_dropout_mask("dropout", p);
  const int64_t columns = x.size(-1);
  std::vector<double> factors(x.numel());
  for (int64_t i = 0; i < x.numel(); ++i) {
    const RandomBits bits = philox(mask.key, dropout_block(i / columns, i % columns, columns));
    factors[i] = dropout_keeps(bits, static_cast<int>(i % columns % dropout_lanes), mask.threshold)
                     ? mask.scale
                     : 0;
  }
  return x * tensor(factors, x.shape());
}

Tensor attention(const Tensor& q, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  const auto ungrouped = [&](const Tensor& x) {
    const int64_t key_heads = options.key_heads.value_or(options.heads);
    const Shape shape{x.size(0), x.size(1), key_heads, 1, x.size(2) / key_heads};
    return flatten(expand(reshape(x, shape), shape.with(3, options.heads / key_heads)), 2);
  };
  const Tensor k = ungrouped(keys), v = ungrouped(values);
  const auto heads = [&](const Tensor& x) {
    return transpose(reshape(x, {x.size(0), x.size(1), options.heads, -1}), 1, 2);
  };
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(heads(q).size(3))));
  Tensor scores = encore::matmul(heads(q), transpose(heads(k))) * scale;
  if (options.bias.defined()) scores += options.bias;
  const bool has_positions = options.position_k.defined() || options.position_q.defined() ||
                             options.position_bias.defined();
  if (has_positions) {
    Tensors lines = unbind(scores, 2);
    for (int64_t i = 0; i < q.size(1); ++i) {
      const Tensor distances = arange(k.size(1)) + (q.size(1) - 1 - i);
      const Tensor rows = options.position_rows.empty()
                              ? distances
                              : index_select(tensor(options.position_rows), 0, distances);
      const auto meets = [&](const Tensor& x, const Tensor& table) {
        return sum(heads(x * index_select(table, 0, rows)), {3}) * scale;
      };
      const Tensor& asking = options.q_for_positions.defined() ? options.q_for_positions : q;
      if (options.position_k.defined())
        lines[i] += meets(slice(asking, 1, i, i + 1), options.position_k);
      if (options.position_q.defined()) lines[i] += meets(k, options.position_q);
      if (options.position_bias.defined())
        lines[i] += index_select(options.position_bias, 1, distances);
    }
    scores = stack(lines, 2);
  }
  const Tensor key = arange(k.size(1));
  const Tensor place = unsqueeze(arange(q.size(1)), 1) + k.size(1) - q.size(1);
  if (options.causal) scores = masked_fill(scores, key > place, -INFINITY);
  if (options.window) scores = masked_fill(scores, abs(key - place) > *options.window, -INFINITY);
  if (!options.key_lengths.empty()) {
    scores =
        masked_fill(scores, key >= tensor(options.key_lengths, {q.size(0), 1, 1, 1}), -INFINITY);
  }
  return flatten(
      transpose(encore::matmul(dropout(plain::softmax(scores), options.dropout), heads(v)), 1, 2),
      2);
}

Tensor rotary(const Tensor& x, const RotaryOptions& options) {
  const int64_t size = x.size(2) / options.heads, turned = options.features.value_or(size);
  const Tensor positions =
      (options.positions.defined() ? options.positions : arange(x.size(1))) + options.offset;
  Tensors features = unbind(reshape(x, {x.size(0), x.size(1), options.heads, size}), 3);
  for (int64_t i = 0; i < turned / 2; ++i) {
    const double frequency =
        std::pow(options.base, -2 * static_cast<double>(i) / static_cast<double>(turned));
    const Tensor angle = unsqueeze(positions.to(x.dtype()) * frequency, -1);
    Tensor& a = features[options.interleaved ? 2 * i : i];
    Tensor& b = features[options.interleaved ? 2 * i + 1 : i + turned / 2];
    const Tensor first = a * cos(angle) - b * sin(angle);
    b = b * cos(angle) + a * sin(angle);
    a = first;
  }
  return flatten(stack(features, 3), 2);
}

Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& cell_state) {
  const Tensors gates = chunk(from_input + from_hidden, 4, 1);
  const Tensor next = sigmoid(gates[1]) * cell_state + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(next), next};
}

Tensor gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hidden_state) {
  const Tensors input = chunk(from_input, 3, 1), hidden = chunk(from_hidden, 3, 1);
  const Tensor update = sigmoid(input[1] + hidden[1]);
  return (1 - update) * tanh(input[2] + sigmoid(input[0] + hidden[0]) * hidden[2]) +
         update * hidden_state;
}

Tensor ctc_loss(const Tensor& logits, const Targets& targets, const CtcOptions& options) {
  Tensors losses;
  for (int64_t row = 0; row < logits.size(0); ++row) {
    std::vector<int64_t> states{options.blank};
    for (const int64_t label : targets[row]) states.insert(states.end(), {label, options.blank});
    const Tensor labels = tensor(states);
    const auto moved = [&](const Tensor& x, int64_t by) {
      return slice(pad(x, 0, by, 0), 0, 0, x.size(0));
    };
    const Tensor emitted = index_select(plain::softmax(select(logits, 0, row)), 1, labels);
    Tensor paths = select(emitted, 0, 0) * (arange(labels.size(0)) < 2);
    for (int64_t t = 1; t < options.lengths[row]; ++t) {
      paths = (paths + moved(paths, 1) + moved(paths, 2) * (labels != moved(labels, 2))) *
              select(emitted, 0, t);
    }
    losses.push_back(-log(sum(slice(paths, 0, -2))));
  }
  return stack(losses);
}

}  // namespace encore::internal::plain
