#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

constexpr int64_t rows = 32, width = 16, activation_bytes = rows * width * 4;
constexpr int64_t product_flops = 2 * rows * width * 4 * width;

struct Block : nn::Module {
  nn::Linear up{this, "up", width, 4 * width}, down{this, "down", 4 * width, width};
  nn::LayerNorm norm{this, "norm", width};

  Tensor operator()(const Tensor& x) const { return norm(x + down(gelu(up(x)))); }
};

struct Stack : nn::Module {
  nn::List<Block> blocks{this, "blocks", 16};
  Tensor input = randn({rows, width});

  /// `saved_bytes` is left with only what the tape holds.
  nn::StudyResult measure(const std::function<Tensor(Tensor)>& forward,
                          Policy policy = Policy::none) {
    nn::StudyResult result =
        nn::study(*this, [&] { return sum(forward(input)); }, {.policy = policy, .steps = 0});
    result.saved_bytes -= input.bytes() + 4;
    return result;
  }
  nn::StudyResult measure(Policy policy) {
    return measure(
        [&](Tensor x) {
          for (const Block& block : blocks) x = block(x);
          return x;
        },
        policy);
  }
  nn::StudyResult measure_regions(const KeepRule& keep) {
    return measure([&](Tensor x) {
      for (const Block& block : blocks) x = checkpoint(keep, [&] { return block(x); });
      return x;
    });
  }
};

TEST_CASE("CK1: a checkpoint on a constant input gives the weight its gradient") {
  const Tensor weight = tensor({3, 4}, {1, 2}).set_requires_grad();
  const Tensor x = tensor({1, 2});
  backward(checkpoint([&] { return linear(x, weight); }));
  CHECK_VALUES(weight.grad(), 1, 2);
  CHECK_FALSE(x.requires_grad());
}

TEST_CASE("CK2: dropout is replayed with its own mask, and draws nothing again") {
  Generator own(5);
  nn::Dropout layer(0.5);
  const std::function<Tensor(const Tensor&)> forms[]{
      std::ref(layer), [&](const Tensor& x) { return dropout(x, 0.5, own); }};
  for (const auto& drop : forms) {
    Tensors next_draws;
    for (const bool checkpointed : {false, true}) {
      manual_seed(1);
      own.set_state({5, 0});
      layer.train();
      const Tensor x = ones({64}).set_requires_grad();
      const Tensor scale = ones({64}).set_requires_grad();  // its gradient is the replayed output
      const auto forward = [&] { return drop(x) * scale; };
      const Tensor y = checkpointed ? checkpoint(forward) : forward();
      layer.eval();
      backward(sum(y));
      CHECK(same_bits(x.grad(), y));
      CHECK(same_bits(scale.grad(), y));
      CHECK(std::abs(sum(y == 0).item() - 32) < 16);
      next_draws.push_back(dropout(rand({64}), 0.5, own));
    }
    CHECK(same_bits(next_draws[0], next_draws[1]));
  }
}

TEST_CASE("CK5: checkpoints save memory in eval mode as in training mode") {
  Stack stack;
  const int64_t training = stack.measure_regions(nullptr).saved_bytes;
  stack.eval();
  CHECK(stack.measure_regions(nullptr).saved_bytes == training);
  CHECK(training < stack.measure(Policy::none).saved_bytes / 2);
}

TEST_CASE("CK6: a weight changed after forward is an error") {
  const Tensor x = scalar(1).set_requires_grad();
  const Tensor w = scalar(2).set_requires_grad();
  const Tensor read = checkpoint([&] { return x * w; });
  const Tensor replayed = checkpoint([&] { return exp(x + w) * 1; });
  {
    const NoGrad no_grad;
    w.fill(3);
  }
  CHECK_ERROR(backward(read), "multiply: a tensor of shape [] that its gradient needs was changed");
  CHECK_ERROR(backward(replayed), "add: a tensor");
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("each policy keeps and redoes what arithmetic says it should") {
  Stack stack;
  // A block keeps its input, both wide values and its sum. The first input is not the tape's.
  const nn::StudyResult none = stack.measure(Policy::none);
  CHECK(none.saved_bytes == 16 * (10 * activation_bytes) - activation_bytes);
  CHECK(none.forward_flops == 32 * product_flops);
  CHECK(none.flops == (3 * 32 - 1) * product_flops);

  const nn::StudyResult cheap = stack.measure(Policy::cheap);
  CHECK(cheap.saved_bytes == 16 * (5 * activation_bytes));
  CHECK(cheap.recomputed_flops == 0);

  // The last norm's input stands in for the result, so `down` is not redone.
  const nn::StudyResult layers = stack.measure(Policy::layers);
  CHECK(layers.saved_bytes == 16 * activation_bytes);
  CHECK(layers.recomputed_flops == 16 * product_flops);

  const nn::StudyResult root = stack.measure(Policy::sqrt);
  CHECK(root.saved_bytes == 4 * activation_bytes);
  CHECK(root.recomputed_flops == (32 - 4) * product_flops);

  const nn::StudyResult selective = stack.measure_regions(keep::matmuls);
  CHECK(selective.saved_bytes == 16 * (6 * activation_bytes));
  CHECK(selective.recomputed_flops == 0);

  for (const nn::StudyResult& other : {cheap, layers, root, selective}) {
    CHECK(other.gradient_digest == none.gradient_digest);
    CHECK(other.peak_bytes < none.peak_bytes);
  }
}

TEST_CASE("nested regions replay once at each level, and hold one inner region at a time") {
  Stack stack;
  const auto inside_one_region = [&](Policy inner) {
    return stack.measure(
        [&](Tensor x) {
          const CheckpointRegion outer;
          for (const Block& block : stack.blocks) x = block(x);
          return x;
        },
        inner);
  };
  const nn::StudyResult flat = inside_one_region(Policy::none);
  const nn::StudyResult nested = inside_one_region(Policy::layers);
  CHECK(flat.saved_bytes == activation_bytes);
  CHECK(nested.saved_bytes == activation_bytes);
  CHECK(flat.recomputed_flops == 31 * product_flops);
  CHECK(nested.recomputed_flops == (30 + 16) * product_flops);
  CHECK(nested.peak_bytes <= stack.measure(Policy::layers).peak_bytes + activation_bytes);
  CHECK(nested.peak_bytes < flat.peak_bytes);
  CHECK(nested.gradient_digest == flat.gradient_digest);
}

TEST_CASE("a region where nothing needs a gradient makes no node and keeps nothing") {
  Stack stack;
  stack.freeze();
  for (const Policy policy : all_policies) {
    const TapeStats before = tape_stats();
    const nn::StudyResult result = stack.measure(
        [&](Tensor x) {
          for (const Block& block : stack.blocks)
            x = checkpoint([&] { return block(x + arange(width, DType::f32)); });
          return x;
        },
        policy);
    CHECK((tape_stats() - before).created_nodes == 0);
    CHECK(result.saved_bytes == 0);
    CHECK(result.recomputed_flops == 0);
  }
}

TEST_CASE("a region runs its function once, and returns anything") {
  const Tensor x = scalar(2).set_requires_grad();
  int calls = 0;
  const auto [a, b] = checkpoint([&] {
    ++calls;
    const Tensor cube = x * x * x;
    return std::pair(cube * x, Tensors{cube * cube});
  });
  backward(a + b[0], {.retain_tape = true});
  backward(a);
  CHECK(calls == 1);
  CHECK(x.grad().item() == 32 + 192 + 32);
}

TEST_CASE("a region drops positions and masks, but keeps a constant that was written to") {
  const Tensor x = ones({1000}).set_requires_grad();
  const int64_t start = live_bytes();
  const Tensor dropped = checkpoint([&] { return sum(x * arange(1000, DType::f32)); });
  CHECK(live_bytes() == start + 4);
  backward(dropped);
  backward(checkpoint([&] {
    const Tensor written = zeros({1000});
    written.fill(7);
    return sum(x * written);
  }));
  CHECK(same_bits(x.grad(), arange(7, 1007, 1, DType::f32)));
}

TEST_CASE("leaving a list's loop early, or walking two lists at once, closes their regions") {
  Stack stack;
  const auto forward = [&](Tensor x) {
    auto other = stack.blocks.begin();
    int turns = 0;
    for (const Block& block : stack.blocks) {
      x = (*other)(block(x));
      ++other;
      if (++turns == 6) break;
    }
    return x;
  };
  const nn::StudyResult none = stack.measure(forward);
  CHECK(stack.measure(forward, Policy::layers).gradient_digest == none.gradient_digest);
  CHECK(stack.measure(forward, Policy::sqrt).gradient_digest == none.gradient_digest);
  CHECK(stack.measure(forward).saved_bytes == none.saved_bytes);
}

TEST_CASE("cheap does not keep all the parts of a concat in place of a smaller result") {
  const Tensor w = randn({16, 16}).set_requires_grad();
  const auto saved = [&](Policy policy) {
    const Checkpointing scope(policy);
    const int64_t start = live_bytes();
    const Tensor loss = [&] {
      Tensors parts;
      for (int i = 0; i < 8; ++i) parts.push_back(matmul(w, w));
      return sum(sin(concat(parts).to(DType::bf16)));
    }();
    return live_bytes() - start;
  };
  CHECK(saved(Policy::cheap) <= saved(Policy::none));
}

}  // namespace
}  // namespace encore::test
