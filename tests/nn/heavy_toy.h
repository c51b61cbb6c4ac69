#pragma once

// A tagger whose weights far outweigh its activations, and whose table is over half of them.

#include <encore/tests/nn/toy_training.h>

namespace encore::test {

struct HeavyToy : nn::Module {
  static constexpr int64_t tokens = 1300, tags = 3, width = 24;

  struct Block : nn::Module {
    nn::Linear up{this, "up", width, 3 * width}, down{this, "down", 3 * width, width};
    nn::Dropout drop{this, "drop", 0.1};
  };

  explicit HeavyToy(uint64_t seed = 1) {
    Generator generator(seed);
    const UseGenerator use(generator);
    embedding.emplace(this, "embedding", tokens, width, nn::EmbeddingOptions{.padding_id = 0});
    blocks.emplace(this, "blocks", 6);
    head.emplace(this, "head", width, tags);
  }

  nn::Loss operator()(const Rows& rows) const {
    const Tensor labels = labels_of(rows, tags);
    Tensor x = (*embedding)(pad_rows(rows).values);
    for (const Block& block : *blocks) x = block.drop.add(block.down(gelu(block.up(x))), x);
    int64_t count = 0;
    for (const Ids& row : rows) count += std::ssize(row);
    return {cross_entropy((*head)(x), labels), count};
  }

  int64_t weight_bytes() const { return parameter_count() * int64_t{sizeof(float)}; }

  static Rows rows(int64_t count) {
    Generator random(7);
    Rows made = toy_rows(count, 2, 6);
    for (Ids& row : made) {
      for (int64_t& id : row) id = random.below(tokens);
    }
    return made;
  }

  std::optional<nn::Embedding> embedding;
  std::optional<nn::List<Block>> blocks;
  std::optional<nn::Linear> head;
};

}  // namespace encore::test
