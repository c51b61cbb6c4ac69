#include <iostream>

#include <encore/encore.h>
using namespace encore;

constexpr int64_t vocabulary = 10, width = 16;

struct Block : nn::Module {
  using Module::Module;  // so that a Block can be given a parent and a name
  nn::LayerNorm norm1{this, "norm1", width}, norm2{this, "norm2", width};
  nn::MultiheadAttention attention{this, "attention", width, /*heads=*/2};
  nn::Linear up{this, "up", width, 4 * width}, down{this, "down", 4 * width, width};
  nn::Dropout dropout{this, "dropout", 0.1};

  Tensor operator()(Tensor x, const Lengths& lengths) const {
    x = x + dropout(attention(norm1(x), {.key_lengths = lengths}));
    return x + dropout(down(gelu(up(norm2(x)))));
  }
};

struct Encoder : nn::Module {
  nn::Embedding tokens{this, "tokens", vocabulary, width};
  nn::List<Block> blocks{this, "blocks", /*count=*/2};
  nn::Linear head{this, "head", width, 2};

  Tensor operator()(const Padded& ids) const {
    Tensor x = tokens(ids.values);  // [batch, time, width]
    for (const Block& block : blocks) x = block(x, ids.lengths);
    return head(mean_by_length(x, ids.lengths));
  }
};

std::pair<Padded, Tensor> random_batch(int count) {
  std::vector<std::vector<int64_t>> rows(count);
  std::vector<int64_t> labels;
  for (std::vector<int64_t>& row : rows) {
    row.resize(1 + 2 * default_generator().below(5));
    int64_t odd = 0;
    for (int64_t& id : row) odd += (id = default_generator().below(vocabulary)) % 2;
    labels.push_back(2 * odd > std::ssize(row));
  }
  return {pad_rows(rows), tensor(labels)};
}

int main() {
  Encoder model;
  nn::AdamW optimizer(model.parameters(), {.lr = 3e-3});
  for (int step = 0; step < 150; ++step) {
    const Checkpointing policy(Policy::layers);  // optional: less memory, the same gradients
    const auto [ids, labels] = random_batch(16);
    backward(cross_entropy(model(ids), labels));
    optimizer.step();
    optimizer.zero_grad();
  }
  nn::save_weights(model, "encoder.safetensors");

  model.eval();
  const NoGrad no_grad;
  const auto [ids, labels] = random_batch(200);
  const float accuracy = mean(argmax(model(ids), -1) == labels).item();
  std::cout << "accuracy " << accuracy << "\n";
  return accuracy > 0.9 ? 0 : 1;
}
