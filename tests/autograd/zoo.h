#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <encore/encore.h>

// Graphs to judge budgets by. Each can also be run in √n regions made by hand.

namespace encore::test {

/// Calls `step` for 0 to `count - 1`, if `in_segments` with a region around every √count of them.
inline void repeat(int64_t count, bool in_segments, const std::function<void(int64_t)>& step) {
  const auto every = static_cast<int64_t>(std::sqrt(static_cast<double>(count)));
  for (int64_t done = 0; done < count;) {
    std::optional<CheckpointRegion> region;
    if (in_segments) region.emplace();
    for (const int64_t end = std::min(count, done + every); done < end; ++done) step(done);
  }
}

/// One module has the weights of all the graphs. They are shared between steps and small, so that
/// it is the values that take memory.
class Zoo : public nn::Module {
 public:
  struct Graph {
    std::string name;
    /// The loss of a tape of about that many ops.
    std::function<Tensor(int64_t ops, bool in_segments)> loss;
  };

  explicit Zoo(int64_t rows = 512) : rows_(rows) {}

  std::vector<Graph> graphs() {
    const auto of = [this](Cell cell, int64_t ops_of_step, Losses losses) {
      return [=, this](int64_t ops, bool in_segments) {
        return chain(cell, ops / ops_of_step, losses, in_segments);
      };
    };
    // The constants of the rule were chosen on the first six, so the others show how it
    // generalises.
    return {{"LSTM", of(&Zoo::lstm, 14, Losses::last)},
            {"LSTM, outputs stacked", of(&Zoo::lstm, 15, Losses::stacked)},
            {"residual", of(&Zoo::residual, 4, Losses::last)},
            {"plain, loss at each step", of(&Zoo::plain, 6, Losses::each)},
            {"running sum", of(&Zoo::running_sum, 4, Losses::last)},
            {"U-Net", std::bind_front(&Zoo::u_net, this)},
            {"plain", of(&Zoo::plain, 2, Losses::last)},
            {"LSTM, loss at each step", of(&Zoo::lstm, 18, Losses::each)},
            {"GRU", of(&Zoo::gru, 18, Losses::last)},
            {"GRU, loss at each step", of(&Zoo::gru, 22, Losses::each)},
            {"residual, loss at each step", of(&Zoo::residual, 8, Losses::each)},
            {"mixture of experts", of(&Zoo::experts, 27, Losses::last)},
            {"DenseNet", std::bind_front(&Zoo::dense_net, this)},
            {"encoder-decoder", std::bind_front(&Zoo::encoder_decoder, this)}};
  }

 private:
  static constexpr int64_t width = 16;
  struct State {
    Tensor h, c;
  };
  using Cell = void (Zoo::*)(State&) const;
  enum class Losses { last, each, stacked };

  Tensor start() const { return ones({rows_, width}); }

  void plain(State& s) const { s.h = tanh(same_(s.h)); }
  void residual(State& s) const { s.h = layer_norm(s.h + gelu(same_(s.h))); }
  /// No backward reads `c`.
  void running_sum(State& s) const {
    s.c = s.c * 0.9 + same_(s.h);
    s.h = tanh(s.c);
  }
  void lstm(State& s) const {
    const Tensors gates = split(four_(s.h), width, -1);
    s.c = sigmoid(gates[1]) * s.c + sigmoid(gates[0]) * tanh(gates[2]);
    s.h = sigmoid(gates[3]) * tanh(s.c);
  }
  void gru(State& s) const {
    const Tensors own = split(three_(s.h), width, -1), given = split(three_(s.c), width, -1);
    const Tensor update = sigmoid(own[1] + given[1]);
    const Tensor fresh = tanh(given[2] + sigmoid(own[0] + given[0]) * own[2]);
    s.h = fresh + update * (s.h - fresh);
  }
  void experts(State& s) const {
    const Tensor x = layer_norm(s.h), shares = softmax(router_(x), -1);
    for (int64_t expert = 0; expert < 4; ++expert)
      s.h = s.h + slice(shares, 1, expert, expert + 1) * from_four_(gelu(four_(x)));
  }

  Tensor chain(Cell cell, int64_t steps, Losses losses, bool in_segments) const {
    State state{start(), start()};
    Tensor total = scalar(0);
    Tensors outputs;
    repeat(steps, in_segments, [&](int64_t) {
      (this->*cell)(state);
      if (losses == Losses::each) total = total + mean(square(same_(state.h)));
      if (losses == Losses::stacked) outputs.push_back(state.h);
    });
    if (losses == Losses::stacked) return mean(square(two_(stack(std::exchange(outputs, {}), 0))));
    return total + sum(state.h);
  }

  /// Each of four levels has half the rows of the one above, and a skip across those below.
  Tensor u_net(int64_t ops, bool in_segments) const {
    constexpr int64_t levels = 4;
    const int64_t each = std::max<int64_t>(ops / (4 * levels), 2);
    Tensor h = start();
    Tensors skips;
    repeat(2 * levels * each, in_segments, [&](int64_t layer) {
      const bool goes_down = layer < levels * each;
      if (!goes_down && layer % each == 0) {
        h = from_two_(concat({reshape(two_(h), {-1, width}), skips.back()}, 1));
        skips.pop_back();
      }
      h = relu(same_(h));
      if (goes_down && (layer + 1) % each == 0)
        h = from_two_(reshape(skips.emplace_back(h), {-1, 2 * width}));
    });
    return sum(h);
  }

  /// Blocks of four layers, each of which reads all that came before it in the block.
  Tensor dense_net(int64_t ops, bool in_segments) const {
    Tensors features{start()};
    const std::vector<const nn::Linear*> layers{&same_, &from_two_, &from_three_, &from_four_};
    repeat(ops / 16 * 4, in_segments, [&](int64_t layer) {
      const Tensor made = (*layers[layer % 4])(relu(layer_norm(concat(features, 1))));
      if (layer % 4 == 3) features.clear();
      features.push_back(made);
    });
    return sum(features[0]);
  }

  /// Every layer of the decoder attends to the encoder's result.
  Tensor encoder_decoder(int64_t ops, bool in_segments) const {
    const auto attend = [&](const Tensor& x, const Tensor& to) {
      const auto heads = [](const Tensor& y) { return reshape(y, {-1, 16, width}); };
      const Tensor scores = matmul(heads(same_(layer_norm(x))), transpose(heads(same_(to)), 1, 2));
      return x + reshape(matmul(softmax(scores, -1), heads(same_(to))), {-1, width});
    };
    const int64_t layers = std::max<int64_t>(ops / 36, 2);
    Tensor h = start(), memory;
    repeat(2 * layers, in_segments, [&](int64_t layer) {
      if (layer == layers) memory = std::exchange(h, start());
      h = attend(h, layer < layers ? h : memory);
      h = h + from_four_(relu(four_(layer_norm(h))));
    });
    return sum(h);
  }

  int64_t rows_;
  nn::Linear same_{this, "same", width, width}, router_{this, "router", width, 4};
  nn::Linear two_{this, "two", width, 2 * width}, from_two_{this, "from_two", 2 * width, width};
  nn::Linear three_{this, "three", width, 3 * width};
  nn::Linear from_three_{this, "from_three", 3 * width, width};
  nn::Linear four_{this, "four", width, 4 * width}, from_four_{this, "from_four", 4 * width, width};
};

inline double forwards_redone(const nn::StudyResult& result) {
  return static_cast<double>(result.recomputed_flops) / static_cast<double>(result.forward_flops);
}

/// How a budget does on one graph, in forward passes.
struct Verdict {
  /// The most that it redoes beyond the √n segments, at budgets that those fit. Infinite if it
  /// does not fit one.
  double beyond_segments = -HUGE_VAL;
  /// The most that a budget redoes beyond a smaller one.
  double beyond_smaller = 0;
  /// Each budget as a share of `none`'s peak, and what it redid.
  std::vector<std::pair<double, double>> curve{};
};

/// Goes down from `none`'s peak by a factor of `step`, through the peak of `segments`, until a
/// budget does not fit or redoes more than that many forward passes.
inline Verdict judge(const nn::DryRun& run, const nn::StudyResult& segments, double step,
                     double most_redone = 4) {
  const nn::StudyResult none = run(Policy::none);
  const auto weights = static_cast<double>(none.parameter_bytes);
  Verdict verdict;
  double most = 0;
  for (int64_t budget = none.peak_bytes; most <= most_redone && budget > none.parameter_bytes;) {
    double redone = INFINITY;
    try {
      redone = forwards_redone(run(Policy::budget(budget)));
    } catch (const OutOfMemory&) {
    }
    if (budget >= segments.peak_bytes)
      verdict.beyond_segments =
          std::max(verdict.beyond_segments, redone - forwards_redone(segments));
    verdict.beyond_smaller = std::max(verdict.beyond_smaller, most - redone);
    verdict.curve.emplace_back(static_cast<double>(budget) / static_cast<double>(none.peak_bytes),
                               redone);
    most = std::max(most, redone);
    const auto next =
        static_cast<int64_t>(weights + (static_cast<double>(budget) - weights) / step);
    budget = budget > segments.peak_bytes ? std::max(next, segments.peak_bytes) : next;
  }
  return verdict;
}

}  // namespace encore::test
