#pragma once

// A small tagger and its data, for the tests of `Trainer`.

#include <functional>
#include <optional>
#include <vector>

#include <encore/core/internal/memory_hooks.h>
#include <encore/core/internal/thread_state.h>
#include <encore/nn/train/trainer.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {

using Ids = std::vector<int64_t>;
using Rows = std::vector<Ids>;

/// Each token's tag is its id modulo `tags`.
inline Tensor labels_of(Rows rows, int64_t tags) {
  for (Ids& row : rows) {
    for (int64_t& id : row) id %= tags;
  }
  return pad_rows(rows, ignore_label).values;
}

struct TaggerOptions {
  int64_t layers = 2;
  double dropout = 0;
  bool batch_norm = false;
  uint64_t seed = 1;
};

struct Tagger : nn::Module {
  static constexpr int64_t tokens = 7, tags = 3, width = 4;

  struct Block : nn::Module {
    explicit Block(double probability) : drop(this, "drop", probability) {}
    nn::Linear up{this, "up", width, 4 * width}, down{this, "down", 4 * width, width};
    nn::Dropout drop;
  };

  explicit Tagger(const TaggerOptions& options = {}) {
    Generator generator(options.seed);
    const UseGenerator use(generator);
    embedding.emplace(this, "embedding", tokens, width);
    if (options.batch_norm) norm.emplace(this, "norm", width);
    blocks.emplace(this, "blocks", options.layers, options.dropout);
    head.emplace(this, "head", width, tags);
  }

  /// The mean over the tokens, so rows of different lengths weigh differently.
  nn::Loss operator()(const Rows& rows) const {
    const Tensor labels = labels_of(rows, tags);
    const Padded ids = pad_rows(rows);
    Tensor x = (*embedding)(ids.values);
    if (norm) x = (*norm)(x, ids.lengths);
    int64_t index = 0;
    for (const Block& block : *blocks) {
      if (index++ != left_out) x = block.drop.add(block.down(gelu(block.up(x))), x);
    }
    return {cross_entropy((*head)(x), labels), count_labels(labels)};
  }

  std::optional<nn::Embedding> embedding;
  std::optional<nn::BatchNorm> norm;
  std::optional<nn::List<Block>> blocks;
  std::optional<nn::Linear> head;
  /// A layer to skip, as layerdrop would.
  int64_t left_out = -1;
};

inline Rows toy_rows(int64_t count, int64_t shortest = 1, int64_t longest = 6) {
  Generator random(5);
  Rows rows(count);
  for (Ids& row : rows) {
    row.resize(shortest + random.below(longest - shortest + 1));
    for (int64_t& id : row) id = random.below(Tagger::tokens);
  }
  return rows;
}

inline nn::Dataset<Ids> dataset_of(const Rows& rows) {
  return nn::in_memory(rows, [](const Ids& row) { return row.size(); });
}

inline nn::TrainerOptions toy_options(int64_t steps, int64_t batch) {
  return {
      .steps = steps, .batch = batch, .adamw = {.lr = 0.02}, .seed = 3, .warn_of_recovery = false};
}

using Bits = std::vector<std::vector<std::byte>>;

inline Bits state_bits(const nn::Module& module) {
  Bits bits;
  for (const nn::NamedTensor& entry : module.state()) bits.push_back(to_bytes(entry.tensor));
  return bits;
}

inline Values all_weights(const nn::Module& module) {
  Values values;
  for (const Tensor& parameter : module.parameters()) {
    for (const float value : parameter.to_vector()) values.push_back(value);
  }
  return values;
}

struct History {
  std::vector<nn::StepReport> steps;
  Values losses;

  /// Records the steps, and then calls the `on_step` that `options` had.
  nn::TrainerOptions watching(nn::TrainerOptions options) {
    options.on_step = [this, next = options.on_step](const nn::StepReport& report) {
      steps.push_back(report);
      losses.push_back(report.loss);
      if (next) next(report);
    };
    return options;
  }
  nn::Recovery worst() const {
    nn::Recovery found = nn::Recovery::none;
    for (const nn::StepReport& report : steps) found = std::max(found, report.recovered);
    return found;
  }
};

/// With a `limit`, the run may have that many live bytes beyond what the trainer set aside.
inline History train(Tagger& model, const Rows& rows, const nn::TrainerOptions& options,
                     std::optional<int64_t> limit = {}) {
  History history;
  nn::Trainer trainer(model, history.watching(options));
  const MemoryLimit within(default_device(), limit ? live_bytes() + *limit : limit);
  trainer.fit(dataset_of(rows), model);
  return history;
}

/// For a scope, makes this thread's `nth` allocation from now, and no other, run out of memory.
class FailOnce final : internal::Reclaimer {
 public:
  explicit FailOnce(int64_t nth) : left_(nth) { internal::thread_state().reclaimer = this; }
  ~FailOnce() override { internal::thread_state().reclaimer = nullptr; }
  FailOnce(const FailOnce&) = delete;
  FailOnce& operator=(const FailOnce&) = delete;

  bool has_failed() const { return left_ <= 0; }

 private:
  std::optional<int64_t> ceiling(Device, int64_t) const override {
    return --left_ == 0 ? std::optional<int64_t>(0) : std::nullopt;
  }
  void note_allocation(Device /*device*/, int64_t /*live_bytes*/) override {}
  bool reclaim(Device, int64_t, std::optional<double>) override { return false; }

  mutable int64_t left_;
};

/// Every `stride`th allocation is tried. The host-built device is too slow for all.
inline int64_t failure_stride() { return default_device() == cpu() ? 1 : 13; }

/// One weight, with each token's loss given: `weight` times the row's values.
struct Scale : nn::Module {
  nn::Parameter weight{this, "weight", ones({1})};

  nn::Loss operator()(const std::vector<std::vector<float>>& rows) const {
    std::vector<float> values;
    for (const std::vector<float>& row : rows) values.insert(values.end(), row.begin(), row.end());
    return {mean(weight * tensor(values)), values.size()};
  }
};

}  // namespace encore::test
