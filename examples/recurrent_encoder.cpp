// An LSTM learns whether the sum of the digits so far is odd, which takes a memory of the whole
// row. Then one step runs in a third of its memory, with the same gradients.

#include "toy_training.h"

using namespace encore;

struct Encoder : nn::Module {
  explicit Encoder(int64_t width)
      : tokens(this, "tokens", digits, width),
        lstm(this, "lstm", width, width, {.num_layers = 2}),
        head(this, "head", width, 2) {}

  nn::Embedding tokens;
  nn::LSTM lstm;
  nn::Linear head;

  Tensor operator()(const Tensor& ids) const { return head(lstm(tokens(ids)).output); }
};

Tensor parities(const Tensor& ids) { return cumsum(ids, 1) % 2; }

int main(int count, char** arguments) try {
  const DefaultDevice device(parse_device("auto"));
  const Sizes sizes(count, arguments);
  Encoder model(sizes.width);
  const auto loss_of = [&](const Tensor& ids) { return cross_entropy(model(ids), parities(ids)); };
  train(model, sizes, loss_of);
  if (count > 1) return 0;

  const Tensor longer = randint(0, digits, {batch, 8 * sizes.length});
  const auto measure = [&](Policy policy) {
    return nn::study(model, [&] { return loss_of(longer); }, {.policy = policy, .steps = 0});
  };
  const nn::StudyResult plain = measure(Policy::none);
  const nn::StudyResult tight = measure(Policy::budget(plain.peak_bytes / 3));
  std::cout << "a step peaks at " << plain.peak_bytes << " bytes, or under a budget at "
            << tight.peak_bytes << "\n";
  if (tight.gradient_digest != plain.gradient_digest) return 1;

  const NoGrad no_grad;
  return check_accuracy(model(longer), parities(longer));
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
