#include <algorithm>
#include <cmath>
#include <numeric>

#include <encore/autograd/anomaly.h>
#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/attention.h>
#include <encore/ops/autocast.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/index.h>
#include <encore/ops/internal/attention.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/dropout_mask.h>
#include <encore/ops/matmul.h>
#include <encore/ops/rearrange.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// The op's inputs. All but the first three are optional. Those before `bias` are factors of
/// products.
enum Input : size_t {
  query,
  key,
  value,
  query_for_positions,
  position_key,
  position_query,
  bias,
  position_bias,
  input_count
};

bool lends_q(const AttentionOptions& options) {
  return options.position_k.defined() && !options.q_for_positions.defined();
}

Tensors inputs_of(const Tensor& q, const Tensor& k, const Tensor& v,
                  const AttentionOptions& options) {
  return {q,
          k,
          v,
          lends_q(options) ? q : options.q_for_positions,
          options.position_k,
          options.position_q,
          options.bias,
          options.position_bias};
}

int64_t distances_in(const Shape& scores) {
  return std::max<int64_t>(scores[2] + scores[3] - 1, 0);
}

/// Checks the position terms, and returns the tables' row for each distance if there is a table.
std::vector<int64_t> checked_position_rows(const Tensor& q, const Shape& scores,
                                           const AttentionOptions& options) {
  const int64_t distances = distances_in(scores);
  if (const Tensor& terms = options.position_bias; terms.defined()) {
    check_floating("attention position_bias", terms);
    if (terms.shape() != Shape{scores[1], distances}) {
      fail("attention: position_bias ", terms.shape(),
           " must be [heads, queries + keys - 1], which is ", Shape{scores[1], distances});
    }
  }
  if (options.q_for_positions.defined() &&
      (!options.position_k.defined() || options.q_for_positions.shape() != q.shape())) {
    fail("attention: q_for_positions goes with position_k, and must have the shape of q, ",
         q.shape());
  }
  std::vector<int64_t> rows = options.position_rows;
  if (!options.position_k.defined() && !options.position_q.defined()) {
    if (!rows.empty()) fail("attention: position_rows goes with position_k or position_q");
    return rows;
  }
  if (rows.empty()) {
    rows.resize(distances);
    std::iota(rows.begin(), rows.end(), 0);
  }
  if (std::ssize(rows) != distances)
    fail("attention: position_rows has ", rows.size(), " rows, but there are ", distances,
         " distances");
  if (!std::ranges::is_sorted(rows) && !std::ranges::is_sorted(rows, std::greater()))
    fail("attention: position_rows must never rise, or never fall");
  const int64_t least = rows.empty() ? 0 : std::min(rows.front(), rows.back());
  const int64_t most = rows.empty() ? -1 : std::max(rows.front(), rows.back());
  for (const Tensor& table : {options.position_k, options.position_q}) {
    if (!table.defined()) continue;
    if (table.rank() != 2 || table.size(1) != q.size(2) || least < 0 || most >= table.size(0) ||
        (options.position_rows.empty() && table.size(0) != distances)) {
      fail("attention: a position table ", table.shape(), " does not fit rows ", least, " to ",
           most, " of width ", q.size(2));
    }
  }
  return rows;
}

/// Its outputs are the result, and each query's log-sum-exp.
class Attention final : public Op {
 public:
  /// If they are `interleaved`, the op's first inputs are all one tensor, and `q`, `k` and `v` give
  /// only the shapes.
  Attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
            Lengths query_lengths, bool interleaved = false)
      : scores_(checked_scores(q, k, v, options)),
        size_(q.size(2) / options.heads),
        lengths_(checked_lengths("attention", options.key_lengths, k.size(0), k.size(1))),
        query_lengths_(std::move(query_lengths)),
        position_rows_(checked_position_rows(q, scores_, options)),
        tables_(int64_t{options.position_k.defined()} + int64_t{options.position_q.defined()}),
        keys_meet_a_table_(options.position_q.defined()),
        lends_q_(lends_q(options)),
        interleaved_(interleaved),
        causal_(options.causal),
        window_(options.window.value_or(INT64_MAX)),
        scale_(options.scale.value_or(1 / std::sqrt(static_cast<double>(size_)))),
        dropout_(draw_dropout_mask("attention", options.dropout)) {}

  std::string_view name() const override { return "attention"; }
  AutocastRule autocast_rule() const override {
    return {.runs = AutocastRule::Runs::low, .first_kept = bias};
  }

  Tensors forward(const Tensors& inputs) const override {
    check_same_floats(name(), inputs[query],
                      {inputs[key], inputs[value], inputs[query_for_positions],
                       inputs[position_key], inputs[position_query]});
    const Tensors ready = prepared(inputs);
    const Tensor out = empty(ready[query].shape().with(2, scores_[1] * size_), ready[query].dtype(),
                             ready[query].device());
    const Tensor logsumexp =
        empty({scores_[0], scores_[1], scores_[2]}, compute_type(out.dtype()), out.device());
    if (scores_.numel() > 0) {
      backend_of(out).attention(arguments(ready, out, logsumexp));
    } else {
      fill(out, 0);
    }
    return {out, logsumexp};
  }

  size_t first_private_output() const override { return 1; }

  int64_t flops(const Tensors&) const override { return (2 + tables_) * product_flops(); }

  /// A product for each factor that needs a gradient, and one for the weights if the scores do.
  int64_t backward_flops(int64_t, const Needs& needs) const override {
    const int64_t factors = needs.count(bias) + (keys_meet_a_table_ && needs[key] ? 1 : 0);
    const bool scores = factors > needs[value] || needs[bias] || needs[position_bias];
    return (factors + (scores ? 1 : 0)) * product_flops();
  }

  Tensors backward(const BackwardArgs& saved) const override {
    Tensors ready;
    for (size_t i = 0; i < input_count; ++i) ready.push_back(saved.input(i));
    ready = prepared(ready);
    const Tensor dout = dense(saved.grad());
    Tensors grads(input_count);
    const auto make = [&](size_t i) {
      if (!saved.needs(i)) return;
      const DType dtype = i >= position_key ? compute_type(dout.dtype()) : dout.dtype();
      grads[i] = empty(saved.shape(i), dtype, dout.device());
      if (i == bias || scores_.numel() == 0) fill(grads[i], 0);
    };
    for (size_t i = 0; i < position_bias; ++i) {
      if (gradient_of(i) == i) make(i);
    }
    const auto run = [&](const Tensor& dposition_bias, bool adds) {
      if (scores_.numel() == 0) return;
      const auto part = [&](Input i) { return input_by_head(grads[gradient_of(i)], i); };
      AttentionArgs args = arguments(ready, saved.output(0), saved.output(1));
      args.dout = by_head(dout);
      args.dq = part(query);
      args.dk = part(key);
      args.dv = part(value);
      args.dq_for_positions = part(query_for_positions);
      args.dposition_k = positions_by_head(grads[position_key]);
      args.dposition_q = positions_by_head(grads[position_query]);
      args.dposition_bias = view_of(dposition_bias);
      args.adds_to_position_bias = adds;
      args.dbias = as_scores(grads[bias]);
      backend_of(dout).attention_grad(args);
    };
    // All the layers of a stack may share one.
    const auto add = [&](const Tensor& total) { run(total, true); };
    if (saved.add_in_place(position_bias, compute_type(dout.dtype()), add)) return grads;
    make(position_bias);
    run(grads[position_bias], false);
    return grads;
  }

  /// The weights in full, from ordinary ops.
  Tensor weights(const Tensors& inputs, DType dtype) const {
    const Autocast off(std::nullopt);
    const DetectAnomaly masking_is_no_anomaly(false);
    const Device device = inputs[query].device();
    const auto heads_first = [&](const Tensor& x) {
      const Tensor wide = x.to(compute_type(dtype));
      const Shape heads{x.size(0), x.size(1), x.size(2) / size_, size_};
      return repeat_interleave(transpose(reshape(wide, heads), 1, 2), scores_[1] / heads[2], 1);
    };
    const auto score = [&](const Tensor& q, const Tensor& k) {
      return matmul(heads_first(q) * scale_, transpose(heads_first(k)));
    };
    const int64_t queries = scores_[2];
    const int64_t keys = scores_[3];
    const Tensor distance =
        arange(keys, DType::i64, device) - unsqueeze(arange(queries, DType::i64, device), 1);
    const Tensor seen_keys = mask_by_length(inputs[key], lengths_);
    const Tensor index = distance + (queries - 1);
    const auto by_distance = [&](const Tensor& table) {
      return unsqueeze(index_select(table, 0, tensor(position_rows_, cpu())), 0);
    };
    Tensor scores = score(inputs[query], seen_keys);
    if (inputs[position_key].defined()) {
      const Tensor all = score(inputs[query_for_positions], by_distance(inputs[position_key]));
      scores = scores + gather(all, 3, expand(index, scores_));
    }
    if (inputs[position_query].defined()) {
      const Tensor all = score(by_distance(inputs[position_query]), seen_keys);
      scores = scores + gather(all, 2, expand(index, scores_));
    }
    if (inputs[position_bias].defined()) {
      const Tensor all = index_select(inputs[position_bias].to(scores.dtype()), 1, flatten(index));
      scores = scores + reshape(all, {scores_[1], queries, keys});
    }
    if (inputs[bias].defined()) scores = scores + inputs[bias].to(scores.dtype());
    Tensor seen = reshape(length_mask(lengths_, keys, device), {scores_[0], 1, 1, keys});
    if (causal_) seen = seen & (distance <= keys - queries);
    if (window_ < std::max(queries, keys))
      seen = seen & (abs(distance - (keys - queries)) <= window_);
    return apply_dropout(softmax(where(seen, scores, -INFINITY)), dropout_).to(dtype);
  }

 private:
  static Shape checked_scores(const Tensor& q, const Tensor& k, const Tensor& v,
                              const AttentionOptions& options) {
    if (q.rank() != 3 || k.rank() != 3 || k.shape() != v.shape() || q.size(0) != k.size(0)) {
      fail("attention: q ", q.shape(), ", k ", k.shape(), " and v ", v.shape(),
           " must be [batch, queries, width], [batch, keys, width] and [batch, keys, width]");
    }
    const int64_t heads = options.heads;
    if (heads < 1 || q.size(2) % heads != 0 || q.size(2) == 0 ||
        q.size(2) / heads > max_head_size) {
      fail("attention: ", heads, " heads must divide the width ", q.size(2), " into heads of 1 to ",
           max_head_size);
    }
    const int64_t key_heads = options.key_heads.value_or(heads);
    if (key_heads < 1 || heads % key_heads != 0)
      fail("attention: ", key_heads, " key_heads must divide the ", heads, " heads");
    if (k.size(2) != q.size(2) / heads * key_heads) {
      fail("attention: q ", q.shape(), " has heads of ", q.size(2) / heads, ", so k ", k.shape(),
           " must be ", q.size(2) / heads * key_heads, " wide: for grouped keys, set key_heads");
    }
    if (options.window.value_or(0) < 0)
      fail("attention: the window cannot be negative, got ", *options.window);
    const Shape scores{q.size(0), heads, q.size(1), k.size(1)};
    if (options.bias.defined()) {
      if (!is_floating(options.bias.dtype())) {
        fail("attention: the bias is added to the scores, so it cannot be ", options.bias.dtype(),
             ": for padding give key_lengths, and for another mask where(mask, 0, -INFINITY)");
      }
      if (broadcast_shapes("attention bias", options.bias.shape(), scores) != scores) {
        fail("attention: bias ", options.bias.shape(), " does not fit scores ", scores);
      }
    }
    return scores;
  }

  int64_t product_flops() const {
    const auto seen = [&](int64_t keys) {
      return window_ < keys ? std::min(window_ * (causal_ ? 1 : 2) + 1, keys) : keys;
    };
    int64_t pairs = query_lengths_.empty() ? scores_[0] * scores_[2] * seen(scores_[3]) : 0;
    for (size_t row = 0; row < query_lengths_.size(); ++row)
      pairs += query_lengths_[row] * seen(lengths_[row]);
    return 2 * scores_[1] * pairs * size_;
  }

  /// The inputs in the forms that the kernels take.
  static Tensors prepared(Tensors inputs) {
    for (size_t i = 0; i <= query_for_positions; ++i) {
      if (inputs[i].defined() && inputs[i].strides()[2] != 1) inputs[i] = dense(inputs[i]);
    }
    for (const Input i : {position_key, position_query, position_bias})
      inputs[i] = dense(inputs[i]);
    const DType wide = compute_type(inputs[query].dtype());
    for (const Input i : {bias, position_bias}) {
      if (inputs[i].defined() && inputs[i].dtype() != wide) inputs[i] = copy_as(inputs[i], wide);
    }
    return inputs;
  }

  View by_head(const Tensor& x) const {
    if (!x.defined()) return {};
    const Shape strides = x.is_contiguous() ? dense_strides(x.shape()) : x.strides();
    return view_of(strided(x, {x.size(0), x.size(1), x.size(2) / size_, size_},
                           {strides[0], strides[1], size_, 1}));
  }

  /// The input whose gradient includes this one's, since they are one tensor.
  size_t gradient_of(size_t input) const {
    return (input == query_for_positions ? lends_q_ : interleaved_ && input <= value) ? query
                                                                                      : input;
  }

  /// For one of the first four inputs, or its gradient.
  View input_by_head(const Tensor& x, Input input) const {
    if (!interleaved_ || gradient_of(input) != query || !x.defined()) return by_head(x);
    const int64_t part = input == query_for_positions ? 0 : static_cast<int64_t>(input);
    return view_of(strided(x, {x.size(0), x.size(1), scores_[1], size_},
                           {x.strides()[0], x.strides()[1], 3 * size_, 1}, part * size_));
  }

  View positions_by_head(const Tensor& x) const {
    return x.defined() ? view_of(x, {x.size(0), scores_[1], size_}) : View();
  }

  View as_scores(const Tensor& x) const {
    return x.defined() ? view_of(broadcast_view(x, scores_)) : View();
  }

  AttentionArgs arguments(const Tensors& inputs, const Tensor& out, const Tensor& logsumexp) const {
    return {.q = input_by_head(inputs[query], query),
            .k = input_by_head(inputs[key], key),
            .v = input_by_head(inputs[value], value),
            .bias = as_scores(inputs[bias]),
            .out = by_head(out),
            .logsumexp = view_of(logsumexp),
            .key_lengths = lengths_,
            .causal = causal_,
            .scale = scale_,
            .dropout = dropout_,
            .position_rows = position_rows_,
            .q_for_positions = input_by_head(inputs[query_for_positions], query_for_positions),
            .position_k = positions_by_head(inputs[position_key]),
            .position_q = positions_by_head(inputs[position_query]),
            .position_bias = view_of(inputs[position_bias]),
            .window = window_,
            .query_lengths = query_lengths_};
  }

  /// [batch, heads, queries, keys].
  Shape scores_;
  int64_t size_;
  Lengths lengths_, query_lengths_;
  std::vector<int64_t> position_rows_;
  int64_t tables_;
  bool keys_meet_a_table_, lends_q_, interleaved_;
  bool causal_;
  int64_t window_;
  double scale_;
  DropoutMask dropout_;
};

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  return apply_op(Attention(q, k, v, options, {}), inputs_of(q, k, v, options))[0];
}

Tensor internal::interleaved_attention(const Tensor& qkv, const AttentionOptions& options,
                                       const Lengths& query_lengths) {
  const Tensor third = strided(qkv, qkv.shape().with(2, qkv.size(2) / 3), qkv.strides());
  return apply_op(Attention(third, third, third, options, query_lengths, true),
                  inputs_of(qkv, qkv, qkv, options))[0];
}

AttentionResult internal::ragged_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                           const AttentionOptions& options,
                                           const Lengths& query_lengths, bool wants_weights) {
  const Attention op(q, k, v, options, query_lengths);
  const Tensors inputs = inputs_of(q, k, v, options);
  const Tensor output = apply_op(op, inputs)[0];
  return {output, wants_weights ? op.weights(inputs, output.dtype()) : Tensor()};
}

AttentionResult attention_with_weights(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const AttentionOptions& options) {
  return ragged_attention(q, k, v, options, {}, true);
}

}  // namespace encore
