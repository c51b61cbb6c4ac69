#include <algorithm>
#include <utility>

#include <encore/nn/internal/layers.h>
#include <encore/nn/recurrent.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/cell.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/join.h>
#include <encore/ops/matmul.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::nn {

Recurrent::Recurrent(Kind kind, Module* parent, std::string name, int64_t in, int64_t hidden,
                     const RecurrentOptions& options)
    : Hookable(parent, std::move(name)),
      kind_(kind),
      size_(hidden),
      directions_(options.bidirectional ? 2 : 1),
      dropout_(this, "dropout", options.dropout) {
  if (std::min({in, hidden, options.num_layers}) < 1) {
    fail("a recurrent layer needs positive sizes, got ", in, " inputs, ", hidden, " hidden and ",
         options.num_layers, " layers");
  }
  const int64_t gates = (kind == Kind::lstm ? 4 : 3) * hidden;
  for (int64_t i = 0; i < options.num_layers * directions_; ++i) {
    const bool backwards = i % directions_ == 1;
    const auto made = [&](const char* part, const Shape& shape) {
      if (shape.rank() == 1 && !options.bias) return Parameter();
      return Parameter(this, message(part, "_l", i / directions_, backwards ? "_reverse" : ""),
                       shape, init::fan_in(hidden));
    };
    sweeps_.push_back({made("weight_ih", {gates, i < directions_ ? in : directions_ * hidden}),
                       made("weight_hh", {gates, hidden}), made("bias_ih", {gates}),
                       made("bias_hh", {gates}), backwards});
  }
}

void Recurrent::check(const Tensor& x, const RecurrentInput& from) const {
  const char* name = kind_ == Kind::lstm ? "LSTM" : "GRU";
  internal::check_floating(name, x);
  const int64_t features = sweeps_[0].weight_ih.size(1);
  if (x.rank() != 3 || x.size(2) != features || x.numel() == 0)
    fail(name, ": expected [batch, time, ", features, "] with no size of zero, got shape ",
         x.shape());
  internal::checked_lengths(name, from.lengths, x.size(0), x.size(1));
  if (kind_ == Kind::gru && from.cell.defined()) fail("GRU: it has no cell state");
  const Shape expected{std::ssize(sweeps_), x.size(0), size_};
  for (const Tensor& state : {from.hidden, from.cell}) {
    if (state.defined() && state.shape() != expected)
      fail(name, ": a state ", state.shape(),
           " must be [layers * directions, batch, hidden], which is ", expected);
  }
}

Tensor Recurrent::sweep(const Sweep& weights, const Tensor& x, const Lengths& lengths,
                        Tensors& state) const {
  // The inputs' products are made for a block of steps at a time: enough rows for full speed, and
  // few enough that a budget can drop them piece by piece.
  constexpr int64_t block_rows = 512;
  const int64_t batch = std::ssize(lengths), time = x.size(0) / batch;
  const int64_t block = std::clamp<int64_t>(block_rows / batch, 1, 32),
                shortest = std::ranges::min(lengths);
  const Tensors blocks = split(x, block * batch);
  // An LSTM only ever adds its two biases, so that is done once.
  const bool folds = kind_ == Kind::lstm && weights.bias_hh.defined();
  const Tensor input_weight = autocast(weights.weight_ih),
               hidden_weight = autocast(weights.weight_hh);
  const Tensor input_bias = folds ? weights.bias_ih + weights.bias_hh : Tensor(weights.bias_ih);
  const Tensor hidden_bias = folds ? Tensor() : Tensor(weights.bias_hh);
  const Tensor ends = shortest < time ? tensor(lengths, {batch, 1}, x.device()) : Tensor();
  Tensors outputs(time), from_inputs;
  for (int64_t i = 0; i < time; ++i) {
    const int64_t step = weights.backwards ? time - 1 - i : i;
    if (i == 0 || step % block == (weights.backwards ? block - 1 : 0))
      from_inputs = split(linear(blocks[step / block], input_weight, input_bias), batch);
    const Tensor from_hidden =
        linear(state[0].to(hidden_weight.dtype()), hidden_weight, hidden_bias);
    Tensors next = (kind_ == Kind::lstm ? internal::lstm_step : internal::gru_step)(
        from_inputs[step % block], from_hidden, state.back());
    for (size_t part = 0; step >= shortest && part < next.size(); ++part)
      next[part] = where(ends > step, next[part], state[part]);
    state = std::move(next);
    outputs[step] = state[0];
  }
  return concat(outputs);
}

LSTMResult Recurrent::run(const Tensor& x, const RecurrentInput& from) const {
  internal::in_layer(*this, [&] { check(x, from); });
  const int64_t batch = x.size(0), time = x.size(1);
  const Lengths lengths = from.lengths.empty() ? Lengths(batch, time) : from.lengths;
  const DType dtype = sweeps_[0].weight_ih.dtype();
  Tensor rows = flatten(transpose(mask_by_length(x, lengths), 0, 1), 0, 1);
  Tensors last_hidden, last_cell, directions;
  for (const Sweep& weights : sweeps_) {
    const auto start = [&](const Tensor& given) {
      return given.defined() ? select(given, 0, std::ssize(last_hidden)).to(compute_type(dtype))
                             : zeros({batch, size_}, compute_type(dtype), x.device());
    };
    Tensors state{start(from.hidden)};
    if (kind_ == Kind::lstm) state.push_back(start(from.cell));
    directions.push_back(
        internal::in_layer(*this, [&] { return sweep(weights, rows, lengths, state); }));
    last_hidden.push_back(state.front());
    last_cell.push_back(state.back());
    if (std::ssize(directions) < directions_) continue;
    rows = concat(std::exchange(directions, {}), 1).to(dtype);
    if (&weights != &sweeps_.back()) rows = dropout_(rows);
  }
  const Tensor output = mask_by_length(transpose(reshape(rows, {time, batch, -1}), 0, 1), lengths);
  return {hooked(x, contiguous(output)), stack(last_hidden).to(dtype),
          kind_ == Kind::lstm ? stack(last_cell).to(dtype) : Tensor()};
}

}  // namespace encore::nn
