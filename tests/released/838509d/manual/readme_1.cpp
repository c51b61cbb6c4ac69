#include <encore/encore.h>
using namespace encore;

struct Block : nn::Module {
  nn::Linear up{this, "up", 64, 256}, down{this, "down", 256, 64};
  nn::LayerNorm norm{this, "norm", 64};

  Tensor operator()(const Tensor& x) {
    return checkpoint([&] { return norm(x + down(gelu(up(x)))); });
  }
};

int main() {
  Block block;
  nn::AdamW optimizer(block.parameters(), {.lr = 1e-3});
  Tensor x = randn({8, 100, 64});
  for (int step = 0; step < 100; ++step) {
    Autocast low(DType::bf16);
    backward(mse_loss(block(x), x));
    optimizer.step();
    optimizer.zero_grad();
  }
}
