// An encoder with rotary positions, grouped keys and a sliding window learns to give the digit that
// came three places earlier. Its positions are relative, so it then works on longer rows too.

#include "toy_training.h"

using namespace encore;

struct Block : nn::Module {
  explicit Block(int64_t size) : width(size) {}

  int64_t width;
  nn::RmsNorm norm1{this, "norm1", width}, norm2{this, "norm2", width};
  nn::MultiheadAttention attention{
      this, "attention", width, 4, {.key_heads = 2, .window = 8, .rotary_base = 100}};
  nn::Linear gate{this, "gate", width, 2 * width}, up{this, "up", width, 2 * width};
  nn::Linear down{this, "down", 2 * width, width};

  Tensor operator()(Tensor x) const {
    x = x + attention(norm1(x));
    const Tensor h = norm2(x);
    return x + down(silu(gate(h)) * up(h));
  }
};

struct Encoder : nn::Module {
  explicit Encoder(int64_t width)
      : tokens(this, "tokens", digits, width),
        blocks(this, "blocks", 2, width),
        head(this, "head", width, digits) {}

  nn::Embedding tokens;
  nn::List<Block> blocks;
  nn::Linear head;

  Tensor operator()(const Tensor& ids) const {
    Tensor x = tokens(ids);
    for (const Block& block : blocks) x = block(x);
    return slice(head(x), 1, 3);  // the first three places have no answer
  }
};

Tensor earlier(const Tensor& ids) { return slice(ids, 1, 0, -3); }

int main(int count, char** arguments) try {
  const DefaultDevice device(parse_device("auto"));
  const Sizes sizes(count, arguments);
  Encoder model(sizes.width);
  train(model, sizes, [&](const Tensor& ids) { return cross_entropy(model(ids), earlier(ids)); });

  const NoGrad no_grad;
  const Tensor longer = randint(0, digits, {batch, 4 * sizes.length});
  return check_accuracy(model(longer), earlier(longer));
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
