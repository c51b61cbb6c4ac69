#pragma once

#include <vector>

#include <encore/nn/dropout.h>
#include <encore/nn/hookable.h>

namespace encore::nn {

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  /// Between the layers, in training mode.
  double dropout = 0;
  bool bidirectional = false;
};

/// What one call starts from.
struct RecurrentInput {
  /// [layers * directions, batch, hidden]; zeros by default. Only an LSTM has a cell state.
  Tensor hidden{}, cell{};
  /// As with PyTorch's packed sequences: each row stops at its length, or backwards starts there.
  /// Padding has no effect, and its output is zero.
  Lengths lengths{};
};

struct GRUResult {
  /// [batch, time, directions * hidden]: the last layer's hidden state at each step.
  Tensor output;
  /// [layers * directions, batch, hidden]: the state after the last step.
  Tensor hidden;
};

struct LSTMResult {
  Tensor output, hidden, cell;
};

/// What `LSTM` and `GRU` share. They take [batch, time, features], and have PyTorch's weights,
/// under its names. Each step is on the tape, so budgets and plans can drop and redo steps. States
/// are carried in at least f32. A hook sees the output.
class Recurrent : public Hookable {
 protected:
  enum class Kind { lstm, gru };
  Recurrent(Kind kind, Module* parent, std::string name, int64_t in, int64_t hidden,
            const RecurrentOptions& options);

  LSTMResult run(const Tensor& x, const RecurrentInput& from) const;

 private:
  /// One direction of one layer.
  struct Sweep {
    Parameter weight_ih, weight_hh, bias_ih, bias_hh;
    bool backwards;
  };

  void check(const Tensor& x, const RecurrentInput& from) const;
  /// From `x` [time * batch, features] to the same rows of hidden states. It updates `state`.
  Tensor sweep(const Sweep& weights, const Tensor& x, const Lengths& lengths, Tensors& state) const;

  Kind kind_;
  int64_t size_, directions_;
  Dropout dropout_;
  std::vector<Sweep> sweeps_;
};

class LSTM : public Recurrent {
 public:
  LSTM(Module* parent, std::string name, int64_t in, int64_t hidden,
       const RecurrentOptions& options = {})
      : Recurrent(Kind::lstm, parent, std::move(name), in, hidden, options) {}
  LSTM(int64_t in, int64_t hidden, const RecurrentOptions& options = {})
      : LSTM(nullptr, "", in, hidden, options) {}

  LSTMResult operator()(const Tensor& x, const RecurrentInput& from = {}) const {
    return run(x, from);
  }
};

class GRU : public Recurrent {
 public:
  GRU(Module* parent, std::string name, int64_t in, int64_t hidden,
      const RecurrentOptions& options = {})
      : Recurrent(Kind::gru, parent, std::move(name), in, hidden, options) {}
  GRU(int64_t in, int64_t hidden, const RecurrentOptions& options = {})
      : GRU(nullptr, "", in, hidden, options) {}

  GRUResult operator()(const Tensor& x, const RecurrentInput& from = {}) const {
    const LSTMResult result = run(x, from);
    return {result.output, result.hidden};
  }
};

}  // namespace encore::nn
