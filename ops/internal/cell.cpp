#include <array>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/cell.h>

namespace encore::internal {

namespace {

using namespace cells;
using Parts = std::array<Tensor, part_count>;

void run(Cell cell, const Parts& parts) {
  const Tensor& any = parts[state];
  if (any.numel() == 0) return;
  CellArgs args{cell, any.size(0), any.size(1), {}};
  for (size_t i = 0; i < parts.size(); ++i) args.parts.at(i) = view_of(parts.at(i));
  backend_of(any).cell(args);
}

Tensor widened(const Tensor& x) { return dense(x, compute_type(x.dtype())); }

/// Room for `gates` values for each one of `like`.
Tensor room(const Tensor& like, int64_t gates = 1) {
  return empty({like.size(0), gates * like.size(1)}, like.dtype(), like.device());
}

/// Its inputs are the two products and the state. Its outputs are the next states, and the gates.
class Step final : public Op {
 public:
  explicit Step(bool is_lstm) : is_lstm_(is_lstm) {}

  std::string_view name() const override { return is_lstm_ ? "lstm_cell" : "gru_cell"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }

  Tensors forward(const Tensors& inputs) const override {
    Parts parts{widened(inputs[0]), widened(inputs[1]), widened(inputs[2])};
    parts[hidden] = room(parts[state]);
    if (is_lstm_) parts[next_state] = room(parts[state]);
    parts[saved] = room(parts[state], 4);
    run(is_lstm_ ? Cell::lstm : Cell::gru, parts);
    if (is_lstm_) return {parts[hidden], parts[next_state], parts[saved]};
    return {parts[hidden], parts[saved]};
  }

  size_t first_private_output() const override { return is_lstm_ ? 2 : 1; }
  Reads reads(const Needs&) const override {
    return Reads().input(2).output(first_private_output());
  }

  Tensors backward(const BackwardArgs& args) const override {
    Parts parts;
    parts[state] = widened(args.input(2));
    parts[saved] = args.output(first_private_output());
    parts[dhidden] = dense(args.grad(0));
    if (is_lstm_) parts[dnext_state] = dense(args.grad(1));
    parts[dfrom_input] = room(parts[state], is_lstm_ ? 4 : 3);
    if (!is_lstm_) parts[dfrom_hidden] = room(parts[state], 3);
    parts[dstate] = room(parts[state]);
    run(is_lstm_ ? Cell::lstm_grad : Cell::gru_grad, parts);
    return {parts[dfrom_input], parts[is_lstm_ ? dfrom_input : dfrom_hidden], parts[dstate]};
  }

 private:
  bool is_lstm_;
};

Tensors step(bool is_lstm, const Tensors& inputs) {
  Tensors outputs = apply_op(Step(is_lstm), inputs);
  outputs.pop_back();
  return outputs;
}

}  // namespace

Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& cell_state) {
  return step(true, {from_input, from_hidden, cell_state});
}

Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hidden_state) {
  return step(false, {from_input, from_hidden, hidden_state});
}

}  // namespace encore::internal
