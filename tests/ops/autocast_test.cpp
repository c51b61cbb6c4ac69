#include <atomic>
#include <cmath>
#include <latch>
#include <thread>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

constexpr DType f32 = DType::f32, bf16 = DType::bf16, f16 = DType::f16;

TEST_CASE("each op runs low, in fp32, or as its inputs are") {
  const Tensor wide = ones({1, 2, 2});
  const Tensor weight = ones({2, 2});
  for (const DType low : {bf16, f16}) {
    const Autocast guard(low);
    const Tensor half = linear(wide, weight);
    for (const Tensor& result :
         {half, matmul(wide, weight), conv1d(wide, unsqueeze(weight, 2)),
          attention(wide, half, wide, {.bias = weight}), wide + half, dropout_add(half, wide, 0.5),
          gelu(half), softmax(half), layer_norm(half, ones({2})), autocast(wide)}) {
      CHECK(result.dtype() == low);
      CHECK(result.bytes() == 2 * result.numel());
    }
    for (const Tensor& result :
         {exp(half), sum(half), mean(half), variance(half), log_softmax(half), wide + wide,
          wide * half, mse_loss(wide, half), cross_entropy(half, zeros({1, 2}, DType::i64))}) {
      CHECK(result.dtype() == f32);
    }
    CHECK(mse_loss(wide + 0x1p-12, wide.to(low)).item() == 0x1p-24);
    CHECK((arange(2) + 1).dtype() == DType::i64);
    CHECK(matmul(ones({2}, DType::f64, cpu()), ones({2}, DType::f64, cpu())).dtype() == DType::f64);
  }
  CHECK_ERROR(Autocast(DType::i32), "not i32");
}

TEST_CASE("an island casts half inputs up, which switching autocast off does not") {
  const Autocast low(bf16);
  const Tensor half = ones({2}, bf16);
  const Tensor weight = tensor({1, 0x1p-12}, {1, 2});
  {
    const Autocast island(f32);
    CHECK(linear(half, weight).item() == 1 + 0x1p-12);
    CHECK(gelu(half).dtype() == f32);
    const Autocast off(std::nullopt);
    CHECK(gelu(half).dtype() == bf16);
    CHECK_ERROR(linear(half, weight), "bf16 and f32");
  }
  CHECK(autocast_dtype() == bf16);
  CHECK(linear(half, weight).item() == 1);
}

TEST_CASE("a half product's weight and bias get gradients that were never rounded to a half") {
  for (const DType low : {bf16, f16}) {
    nn::Linear layer(1, 1);
    const Tensor x = tensor({1, 0x1p-12}, {2, 1});
    const auto loss = [&] {
      const Autocast guard(low);
      return sum(layer(x) * x);
    };
    // The second pass adds to the gradients of the first.
    for (const double passes : {1, 2}) {
      backward(loss());
      CHECK(layer.bias.grad().item() == passes * (1 + 0x1p-12));
    }
    layer.zero_grad();
    for (const double passes : {1, 2}) {
      const Autocast guard(low);
      backward(sum(layer(x)));
      CHECK(layer.weight.grad().item() == passes * (1 + 0x1p-12));
    }
  }
}

TEST_CASE("a cast's own gradient has its dtype wherever it can be seen") {
  const Tensor weight = ones({1, 1}).set_requires_grad();
  const Tensor x = tensor({1, 0x1p-12}, {2, 1}).to(bf16);
  const Tensor cast = weight.to(bf16);
  CHECK(grad(sum(linear(x, cast)), {cast})[0].dtype() == bf16);

  const Tensor hooked = weight.to(bf16);
  std::vector<DType> seen;
  add_grad_hook(hooked, [&](const Tensor& gradient) { seen.push_back(gradient.dtype()); });
  backward(sum(linear(x, hooked)));
  CHECK(seen == std::vector{bf16});
  CHECK(weight.grad().item() == 1);
}

TEST_CASE("GM1: the library's threads inherit autocast, and other threads do not") {
  const int threads = thread_count();
  set_thread_count(3);
  const nn::Linear layer(2, 2);
  const Tensor x = ones({2});
  std::atomic<int> low = 0;
  const auto run = [&] { low += layer(x).dtype() == bf16 ? 1 : 0; };
  {
    const NoGrad no_grad;
    const Autocast guard(bf16);
    std::latch all_running(3);
    parallel_for(3, [&](int64_t) {
      all_running.arrive_and_wait();
      run();
    });
    std::thread(run).join();
  }
  parallel_for(3, [&](int64_t) { run(); });
  CHECK(low == 3);
  set_thread_count(threads);
}

TEST_CASE("CK4: a layer shared by two selective checkpoints gets its plain gradient, once") {
  nn::Linear layer(8, 8);
  const Tensor x = randn({4, 8});
  int declared_ready = 0;
  add_grad_hook(layer.weight, [&](const Tensor&) { ++declared_ready; });
  const auto gradient = [&](bool checkpointed, bool backward_inside) {
    layer.zero_grad();
    std::optional<Autocast> guard(std::in_place, bf16);
    Tensor y = x;
    for (int i = 0; i < 2; ++i) {
      const auto block = [&] { return gelu(layer(y)); };
      y = checkpointed ? checkpoint(keep::matmuls, block) : block();
    }
    const Tensor loss = sum(y);
    if (!backward_inside) guard.reset();
    backward(loss);
    return layer.weight.grad();
  };
  const Tensor plain = gradient(false, false);
  CHECK(plain.dtype() == f32);
  CHECK(same_bits(gradient(true, true), plain));
  CHECK(same_bits(gradient(true, false), plain));
  CHECK(declared_ready == 3);
}

TEST_CASE("MP2: CTC on fp16 logits gives an fp32 loss over 20,000 frames") {
  const Tensor logits = zeros({1, 20'000, 32}, f16).set_requires_grad();
  const Autocast guard(f16);
  const Tensor loss = ctc_loss(logits, {{1}}, {.reduction = Reduction::sum});
  CHECK(loss.dtype() == f32);
  CHECK(std::abs(loss.item() / 69295.6 - 1) < 1e-3);
  backward(loss);
  CHECK(all(isfinite(logits.grad())).item<bool>());
}

TEST_CASE("MP1: fp16 attention stands a raw product of 102,400") {
  const Autocast guard(f16);
  const Tensor x = full({1, 3, 64}, 40);
  CHECK(all(attention(x, x, x) == 40).item<bool>());
  CHECK(all(isfinite(attention_with_weights(x, x, x).weights)).item<bool>());
}

TEST_CASE("MP4: cached casts follow the weight, and never cost it its gradient") {
  nn::Linear layer(1, 1, {.bias = false, .weight_init = nn::init::constant(1)});
  nn::SGD optimizer(layer.parameters(), {.lr = 0.5});
  const Tensor x = ones({1});
  const auto infer = [&] {
    const NoGrad no_grad;
    return layer(x).item();
  };
  {
    const Autocast guard(bf16);
    for (int use = 0; use < 2; ++use) CHECK(infer() == 1);
    CHECK(memory_stats(default_device()).weight_cast_bytes == 0);
    CHECK(infer() == 1);
    CHECK(memory_stats(default_device()).weight_cast_bytes == 2);
    backward(layer(x));
    CHECK(layer.weight.grad().item() == 1);
    optimizer.step();
    CHECK(layer(x).item() == 0.5);
    CHECK(infer() == 0.5);
  }
  CHECK(memory_stats(default_device()).weight_cast_bytes == 0);
}

TEST_CASE("casts of weights are dropped like any cheap value, frozen or not") {
  for (const bool frozen : {false, true}) {
    nn::Linear layer(16, 16);
    if (frozen) layer.freeze();
    const Tensor x = ones({16}).set_requires_grad();
    const auto cast_bytes = [&](Policy policy) {
      return nn::study(layer,
                       [&] {
                         const Autocast guard(bf16);
                         const LayerScope scope;
                         return sum(layer(x));
                       },
                       {.policy = policy, .steps = 0})
          .weight_cast_bytes;
    };
    CHECK(cast_bytes(Policy::none) == 16 * 16 * 2);
    CHECK(cast_bytes(Policy::cheap) == 0);
    CHECK(cast_bytes(Policy::layers) == 0);
  }
}

TEST_CASE("anomaly mode names the first op whose output or gradient is not finite") {
  const Tensor x = tensor({1, 0}).set_requires_grad();
  CHECK(std::isinf(sum(gelu(1 / x)).item()));
  const DetectAnomaly detect;
  CHECK_ERROR(sum(gelu(1 / x)), "divide gave an infinity at element 1 of output 0");
  CHECK_ERROR(backward(sum(sqrt(x * 2))),
              "sqrt gave an infinity at element 1 of the gradient of input 0");
  const Tensor q = ones({2, 2, 2}).set_requires_grad();
  const AttentionResult masked = attention_with_weights(q, q, q, {.key_lengths = {1, 0}});
  CHECK_NOTHROW(backward(sum(masked.output) + sum(masked.weights)));
  const Autocast guard(f16);
  CHECK_ERROR(matmul(full({2}, 300), full({2}, 300)), "matmul gave an infinity");
}

TEST_CASE("a square under autocast is f32, like any other power") {
  const Tensor x = tensor({300}).to(DType::f16);
  CHECK(square(x).dtype() == DType::f16);
  const Autocast low(DType::f16);
  CHECK_VALUES(square(x), 90'000);
  CHECK_VALUES(pow(x, 2), 90'000);
}

/// Copies its first input, and notes the types that it was given.
class Probe final : public Op {
 public:
  Probe(std::string_view name, AutocastRule rule, std::vector<DType>& given)
      : name_(name), rule_(rule), given_(given) {}
  std::string_view name() const override { return name_; }
  AutocastRule autocast_rule() const override { return rule_; }
  Tensors forward(const Tensors& inputs) const override {
    for (const Tensor& input : inputs) given_.push_back(input.dtype());
    return {clone(inputs[0])};
  }
  Tensors backward(const BackwardArgs& args) const override { return {args.grad()}; }

 private:
  std::string_view name_;
  AutocastRule rule_;
  std::vector<DType>& given_;
};

TEST_CASE("a user's op follows its own autocast rule, whatever it is called") {
  using Runs = AutocastRule::Runs;
  using Types = std::vector<DType>;
  const Tensors mixed{ones({2}), ones({2}, bf16), ones({2})};
  for (const char* name : {"mine", "exp", "linear", "attention", "add", "cast"}) {
    CAPTURE(name);
    const auto given = [&](DType guard, AutocastRule rule, const Tensors& inputs) {
      const Autocast precision(guard);
      Types types;
      apply_op(Probe(name, rule, types), inputs);
      return types;
    };
    CHECK(given(bf16, {}, mixed) == Types{f32, bf16, f32});
    CHECK(given(f32, {}, mixed) == Types{f32, f32, f32});
    CHECK(given(bf16, {Runs::low}, mixed) == Types{bf16, bf16, bf16});
    CHECK(given(bf16, {.runs = Runs::low, .first_kept = 2}, mixed) == Types{bf16, bf16, f32});
    CHECK(given(bf16, {Runs::fp32}, mixed) == Types{f32, f32, f32});
    CHECK(given(bf16, {Runs::narrow}, mixed) == Types{bf16, bf16, bf16});
    CHECK(given(bf16, {Runs::narrow}, {mixed[0]}) == Types{f32});
    CHECK(given(f32, {Runs::as_given}, mixed) == Types{f32, bf16, f32});
  }
}

}  // namespace
}  // namespace encore::test
