// Seeded random programs, with views, shared weights, frozen parts, nested regions and autocast.

#include <cstdlib>
#include <numeric>
#include <random>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

constexpr int64_t side = 6;  // every value is [2, side, side], so any two fit any op
constexpr int deepest = 3;

class Program : public nn::Module {
 public:
  explicit Program(unsigned seed) : seed_(seed) {
    Generator generator(seed);
    const UseGenerator use(generator);
    input_ = randn({2, side, side});
    random_.seed(seed);
    input_.set_requires_grad(one_in(4));
    for (const Tensor& parameter : parameters()) parameter.set_requires_grad(!one_in(3));
  }

  nn::StudyResult measure(Policy policy, bool with_regions) {
    with_regions_ = with_regions;
    return nn::study(*this, [&] { return run(); },
                     {.policy = policy, .steps = 0, .seed = seed_, .other_leaves = {input_}});
  }

  /// Absent if the budget cannot be met.
  std::optional<nn::StudyResult> try_budget(int64_t bytes, bool with_regions) {
    try {
      return measure(Policy::budget(bytes), with_regions);
    } catch (const OutOfMemory&) {
      return std::nullopt;
    }
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  bool one_in(int64_t count) { return below(count) == 0; }

  Tensor run() {
    random_.seed(seed_ + 1);
    const Autocast precision(one_in(3) ? DType::bf16 : DType::f32);
    Tensors pool(3, linears_[0](input_));
    for (int i = 0; i < 6; ++i) statement(pool, 0);
    return sum(pool[0] * pool[1]) + mean(pool[2]);
  }

  void statement(Tensors& pool, int depth) {
    const auto block = [&] {
      for (int64_t count = 1 + below(4); count > 0; --count) statement(pool, depth + 1);
    };
    switch (depth < deepest ? below(13) : -1) {
      case 0:
      case 1:
        return with_regions_ ? checkpoint(block) : block();
      case 2:
        return with_regions_ ? checkpoint(keep::matmuls, block) : block();
      case 3:
        return with_regions_
                   ? checkpoint([](const ValueInfo& value) { return value.op.size() % 2 == 0; },
                                block)
                   : block();
      case 4:
        for (const nn::Linear& layer : linears_) {
          pool[1] = layer(pool[1]);
          statement(pool, depth + 1);
        }
        return;
      case 5: {
        const LayerScope layer;
        block();
        pool[0] = norm_(pool[0]);
        return;
      }
      case 6: {
        const std::optional<DType> dtypes[]{DType::bf16, DType::f16, DType::f32};
        const Autocast precision(dtypes[below(3)]);
        return block();
      }
      default:
        const Tensor a = pool[below(3)];
        const Tensor b = pool[below(3)];
        const Tensor result = op(a, b);
        pool[below(3)] = result;
    }
  }

  Tensor op(const Tensor& a, const Tensor& b) {
    switch (below(22)) {
      case 0:
        return linears_[below(3)](a);
      case 1:
        return matmul(tanh(a), transpose(linears_[below(3)].weight));
      case 2:
        return matmul(softmax(a), b);
      case 3:
        return gelu(a);
      case 4:
        return relu(a) - b;
      case 5:
        return sigmoid(a) * b;
      case 6:
        return norm_(a + b);
      case 7:
        return rms_norm(a, tanh(select(select(b, 0, 0), 0, 1)));
      case 8:
        return dropout(a, 0.2);
      case 9:
        return dropout_add(a, b, 0.2);
      case 10:
        return transpose(a);
      case 11:
        return reshape(reshape(a, {side, -1}), a.shape());
      case 12:
        return expand(slice(a, 1, 2, 3), a.shape());
      case 13:
        return concat({split(a, 4, 2)[1], slice(b, 2, 0, 4)}, 2);
      case 14:
        return attention(a, b, b, {.heads = 2, .key_lengths = {side, 3}, .dropout = 0.1});
      case 15:
        return where(a > b, a, b * 0.5);
      case 16:
        return a + sin(b.detach());
      case 17:
        return a * cos(arange(side, DType::f32)) + rand({side});
      case 18:
        return mask_by_length(a, {4, side});
      case 19:
        return linear(a.to(DType::bf16), linears_[below(3)].weight.to(DType::bf16)).to(DType::f32);
      case 20:
        return conv_(a);
      default: {
        const Tensor constant = [&] {
          const NoGrad no_grad;
          return tanh(linears_[0](b));
        }();
        return a * constant;
      }
    }
  }

  nn::List<nn::Linear> linears_{this, "linears", 3, side, side};
  nn::LayerNorm norm_{this, "norm", side};
  nn::Conv1d conv_{this, "conv", side, side, 3, {.padding = 1, .groups = 2}};
  Tensor input_;
  unsigned seed_;
  std::mt19937 random_;
  bool with_regions_ = false;
};

TEST_CASE("random programs give the same bits under every policy, and dry runs predict them") {
  const char* wanted = std::getenv("ENCORE_RANDOM_PROGRAMS");
  const unsigned count =
      wanted != nullptr ? unsigned(std::stoul(wanted)) : (default_device() == cpu() ? 200 : 20);
  unsigned replaying = 0;
  unsigned below_the_policies = 0;
  const char* from = std::getenv("ENCORE_FIRST_SEED");
  const unsigned first = from != nullptr ? unsigned(std::stoul(from)) : 0;
  std::vector<unsigned> seeds(count);
  std::iota(seeds.begin(), seeds.end(), first);
  seeds.insert(seeds.end(), {907'696, 915'072});  // in these, a budget gives up pins under a plan
  for (const unsigned seed : seeds) {
    CAPTURE(seed);
    Program real(seed);
    Program dry = [&] {
      const DefaultDevice there(meta());
      return Program(seed);
    }();
    const int64_t start = live_bytes();
    const int64_t nodes = tape_stats().live_nodes;
    const nn::StudyResult plain = real.measure(Policy::none, false);
    CHECK(plain.recomputed_flops == 0);
    CHECK(real.measure(Policy::cheap, false).recomputed_flops == 0);
    int64_t lowest_peak = plain.peak_bytes;
    for (const Policy policy : all_policies) {
      for (const bool with_regions : {false, true}) {
        CAPTURE(to_string(policy));
        CAPTURE(with_regions);
        const nn::StudyResult result = real.measure(policy, with_regions);
        CHECK(result.gradient_digest == plain.gradient_digest);
        CHECK(result.flops == plain.flops);
        CHECK(result.recomputed_flops <= deepest * plain.forward_flops);
        replaying += result.recomputed_flops > 0 ? 1 : 0;
        if (!with_regions && policy != Policy::cheap)
          lowest_peak = std::min(lowest_peak, result.peak_bytes);
        const DefaultDevice there(meta());
        check_predicts(dry.measure(policy, with_regions), result);
      }
    }
    const int64_t value_bytes = 2 * side * side * 4;
    for (const int64_t budget :
         {plain.peak_bytes, (plain.peak_bytes + lowest_peak) / 2, lowest_peak,
          lowest_peak - value_bytes, lowest_peak - 3 * value_bytes}) {
      CAPTURE(budget);
      const bool with_regions = (seed + budget / value_bytes) % 2 == 0;
      const auto result = real.try_budget(budget, with_regions);
      const DefaultDevice there(meta());
      const auto predicted = dry.try_budget(budget, with_regions);
      REQUIRE(predicted.has_value() == result.has_value());
      CHECK((result || budget < lowest_peak));
      if (!result) continue;
      below_the_policies += budget < lowest_peak ? 1 : 0;
      CHECK(result->peak_bytes <= budget);
      CHECK(result->gradient_digest == plain.gradient_digest);
      CHECK(result->flops == plain.flops);
      check_predicts(*predicted, *result);
      if (budget != lowest_peak || seed % 8 != 0) continue;  // planning takes longer
      const nn::StudyResult dry_best = dry.measure(Policy::best(budget), with_regions);
      const DefaultDevice back(real.parameters()[0].device());
      const nn::StudyResult best = real.measure(Policy::best(budget), with_regions);
      CHECK(best.gradient_digest == plain.gradient_digest);
      CHECK(best.recomputed_flops <= result->recomputed_flops);
      check_predicts(dry_best, best);
    }
    CHECK(live_bytes() == start);
    CHECK(tape_stats().live_nodes == nodes);
  }
  CHECK(replaying > 3 * count);
  CHECK(below_the_policies > count / 2);
}

}  // namespace
}  // namespace encore::test
