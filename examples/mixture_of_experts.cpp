// A mixture of experts learns to add each digit to the one before. Each expert has a fixed
// capacity, so no shape depends on the routing, and a dry run on meta() predicts the step's memory
// exactly.

#include "toy_training.h"

using namespace encore;

constexpr int64_t experts = 8, chosen = 2;

struct Mixture : nn::Module {
  Mixture(Module* parent, int64_t width)
      : Module(parent, "mixture"),
        router(this, "router", width, experts),
        up(this, "up", {experts, width, 2 * width}, nn::init::fan_in(width)),
        down(this, "down", {experts, 2 * width, width}, nn::init::fan_in(2 * width)) {}

  nn::Linear router;
  nn::Parameter up, down;

  /// Takes [tokens, width]. Also gives the loss that keeps the experts equally busy.
  std::pair<Tensor, Tensor> operator()(const Tensor& x) const {
    const int64_t capacity = x.size(0) * chosen / experts * 5 / 4, width = x.size(1);
    const Tensor probabilities = softmax(router(x));
    const auto [gates, routes] = topk(probabilities, chosen);

    // Each choice takes its expert's next seat. If there is none, it goes to a spare row.
    const Tensor asks = one_hot(flatten(routes), experts, DType::i64);
    const Tensor seats = sum(cumsum(asks, 0) * asks, 1) - 1;
    const int64_t spare = experts * capacity;
    const Tensor rows = where(seats < capacity, flatten(routes) * capacity + seats, spare);

    const Tensor seated =
        index_add(zeros({spare + 1, width}), 0, rows, repeat_interleave(x, chosen, 0));
    const Tensor inputs = reshape(slice(seated, 0, 0, spare), {experts, capacity, width});
    const Tensor outputs = flatten(matmul(gelu(matmul(inputs, up)), down), 0, 1);
    const Tensor answers =
        reshape(index_select(pad(outputs, 0, 0, 1), 0, rows), {-1, chosen, width});
    return {sum(answers * unsqueeze(gates, -1), 1),
            sum(mean(asks, 0) * mean(probabilities, 0)) * experts};
  }
};

struct Encoder : nn::Module {
  explicit Encoder(int64_t width)
      : tokens(this, "tokens", digits, width),
        neighbours(this, "neighbours", width, width, 2),
        norm(this, "norm", width),
        mixture(this, width),
        head(this, "head", width, digits) {}

  nn::Embedding tokens;
  nn::Conv1d neighbours;
  nn::LayerNorm norm;
  Mixture mixture;
  nn::Linear head;

  std::pair<Tensor, Tensor> operator()(const Tensor& ids) const {
    const Tensor x = neighbours(tokens(ids));
    const auto [mixed, imbalance] = mixture(flatten(norm(x), 0, 1));
    return {head(x + reshape(mixed, x.shape())), imbalance};
  }
};

Tensor sums(const Tensor& ids) { return (slice(ids, 1, 0, -1) + slice(ids, 1, 1)) % digits; }

Tensor loss_of(const Encoder& model, const Tensor& ids) {
  const auto [logits, imbalance] = model(ids);
  return cross_entropy(logits, sums(ids)) + 0.1 * imbalance;
}

int64_t peak_bytes_on(Device device, const Sizes& sizes) {
  const DefaultDevice there(device);
  Encoder model(sizes.width);
  const Tensor ids = randint(0, digits, {batch, sizes.length});
  return nn::study(model, [&] { return loss_of(model, ids); }, {.steps = 0}).peak_bytes;
}

int main(int count, char** arguments) try {
  const DefaultDevice device(parse_device("auto"));
  const Sizes sizes(count, arguments);
  const int64_t predicted = peak_bytes_on(meta(), sizes),
                measured = peak_bytes_on(default_device(), sizes);
  std::cout << "a step's peak: " << predicted << " bytes on meta, " << measured << " measured\n";
  if (predicted != measured) return 1;

  Encoder model(sizes.width);
  train(model, sizes, [&](const Tensor& ids) { return loss_of(model, ids); });
  const NoGrad no_grad;
  const Tensor unseen = randint(0, digits, {batch, sizes.length});
  return check_accuracy(model(unseen).first, sums(unseen));
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
