// Trains a small transformer to write each row of digits backwards, which takes attention.

#include <iostream>

#include <encore/encore.h>

using namespace encore;

constexpr int64_t digits = 10, length = 12, width = 48;

struct Block : nn::Module {
  nn::LayerNorm norm1{this, "norm1", width}, norm2{this, "norm2", width};
  nn::MultiheadAttention attention{this, "attention", width, 4};
  nn::Linear up{this, "up", width, 2 * width}, down{this, "down", 2 * width, width};
  nn::Dropout dropout{this, "dropout", 0.1};

  Tensor operator()(Tensor x) const {
    x = x + dropout(attention(norm1(x)));
    return x + dropout(down(gelu(up(norm2(x)))));
  }
};

struct Encoder : nn::Module {
  nn::Embedding tokens{this, "tokens", digits, width};
  nn::Parameter positions{this, "positions", randn({length, width})};
  nn::List<Block> blocks{this, "blocks", 2};
  nn::Linear head{this, "head", width, digits};

  Tensor operator()(const Tensor& ids) const {
    Tensor x = tokens(ids) + positions;
    for (const Block& block : blocks) x = checkpoint([&] { return block(x); });
    return head(x);
  }
};

Tensor backwards(const Tensor& ids) { return index_select(ids, 1, arange(length - 1, -1, -1)); }

int main() try {
  const DefaultDevice device(parse_device("auto"));
  Encoder model;
  nn::AdamW optimizer(model.parameters(), {.lr = 3e-3});
  for (int step = 1; step <= 200; ++step) {
    const Tensor ids = randint(0, digits, {32, length});
    const Tensor loss = cross_entropy(model(ids), backwards(ids));
    backward(loss);
    optimizer.step();
    optimizer.zero_grad();
    if (step == 1 || step % 50 == 0)
      std::cout << "step " << step << ": loss " << loss.item() << "\n";
  }

  model.eval();
  const NoGrad no_grad;
  const Tensor unseen = randint(0, digits, {256, length});
  const float accuracy = mean(argmax(model(unseen), -1) == backwards(unseen)).item();
  std::cout << "accuracy on new rows: " << 100 * accuracy << "%\n";
  return accuracy > 0.95 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
