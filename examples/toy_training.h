// The training loop that the toy encoders share. Each takes optional arguments: WIDTH LENGTH STEPS.

#pragma once

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>

#include <encore/encore.h>

constexpr int64_t digits = 10, batch = 32;

struct Sizes {
  Sizes(int count, char** arguments)
      : width(count > 1 ? std::stoll(arguments[1]) : 64),
        length(count > 2 ? std::stoll(arguments[2]) : 32),
        steps(count > 3 ? std::stoll(arguments[3]) : 200) {}

  int64_t width, length, steps;
};

/// Trains on random rows of digits, and prints the median time of a step.
void train(encore::nn::Module& model, const Sizes& sizes, const auto& loss_of) {
  using Clock = std::chrono::steady_clock;
  encore::nn::AdamW optimizer(model.parameters(), {.lr = 0.5 / static_cast<double>(sizes.width)});
  std::vector<std::chrono::duration<double, std::milli>> times;
  for (int64_t step = 1; step <= sizes.steps; ++step) {
    const Clock::time_point start = Clock::now();
    const encore::Tensor loss = loss_of(encore::randint(0, digits, {batch, sizes.length}));
    encore::backward(loss);
    optimizer.step();
    optimizer.zero_grad();
    const float value = loss.item();
    times.emplace_back(Clock::now() - start);
    if (step == 1 || step % 50 == 0) std::cout << "step " << step << ": loss " << value << "\n";
  }
  std::ranges::sort(times);
  std::cout << times.at(times.size() / 2).count() << " ms a step\n";
  model.eval();
}

/// The exit status: whether nearly all of the labels were predicted.
inline int check_accuracy(const encore::Tensor& logits, const encore::Tensor& labels) {
  const float accuracy = encore::mean(encore::argmax(logits, -1) == labels).item();
  std::cout << "accuracy on new rows: " << 100 * accuracy << "%\n";
  return accuracy > 0.95 ? 0 : 1;
}
