// In inference DeBERTa caches its projections of the position table, which depend only on weights.

#include <encore/core/borrow.h>
#include <encore/tests/nn/suite_models.h>

namespace encore::test {
namespace {

struct Inference {
  explicit Inference(const std::string& name = "DebertaV2ForSequenceClassification")
      : entry(find(name)), model(entry.make()), input{.values = entry.input(*model).values} {
    model->eval();
  }

  static SuiteModel find(const std::string& name) {
    const std::vector<SuiteModel> all = suite_models();
    return *std::ranges::find(all, name, &SuiteModel::name);
  }

  Tensor logits() const {
    const NoGrad off;
    return (*model)(input).logits;
  }
  /// With grad mode on, nothing is cached.
  bool is_current() const { return same_bits(logits(), (*model)(input).logits); }
  int64_t flops() const {
    const TapeStats before = tape_stats();
    logits();
    return (tape_stats() - before).forward_flops;
  }

  SuiteModel entry;
  std::unique_ptr<nn::Model> model;
  nn::ModelInput input;
};

TEST_CASE("cached projections save work, and follow a change to any weight") {
  for (const char* name :
       {"DebertaForMaskedLM", "DebertaV2ForSequenceClassification", "SEWDForCTC"}) {
    CAPTURE(name);
    const Inference run(name);
    const int64_t first = run.flops();
    CHECK(run.flops() < first);
    for (const nn::NamedTensor& entry : run.model->named_parameters()) {
      if (entry.name.find("encoder.layer.") != std::string::npos &&
          entry.name.find("layer.1.attention.self") == std::string::npos)
        continue;
      if (entry.name.find("feature_") != std::string::npos) continue;
      CAPTURE(entry.name);
      const Tensor weight = entry.tensor.detach();
      weight.copy_from(weight + 0.1 * randn(weight.shape()));
      CHECK(run.is_current());
    }
  }
}

TEST_CASE_FIXTURE(Inference, "cached projections follow an optimizer's step") {
  const Tensor before = logits();
  nn::AdamW optimizer(model->parameters(), {.lr = 0.1});
  backward(sum((*model)(input).logits));
  optimizer.step();
  CHECK_FALSE(same_bits(logits(), before));
  CHECK(is_current());
}

TEST_CASE_FIXTURE(Inference, "nothing is cached from a weight while it is on loan") {
  const int64_t uncached = flops();
  std::vector<Borrowed<const float>> loans;
  for (const Tensor& weight : model->parameters()) loans.emplace_back(weight);
  CHECK(flops() == uncached);
  CHECK(flops() == uncached);
  loans.clear();
  flops();
  CHECK(flops() < uncached);
}

TEST_CASE_FIXTURE(Inference, "cached projections count as memory, and go when it is needed") {
  const int64_t bare = live_bytes();
  logits();
  const int64_t cached = live_bytes() - bare;
  REQUIRE(cached > 0);
  SUBCASE("under a limit") {
    const MemoryLimit limit(default_device(), bare + cached);
    const Tensor all_the_room = empty({cached / 4});
    CHECK(live_bytes() == bare + cached);
  }
  SUBCASE("when asked") { release_cached_memory(default_device()); }
  CHECK(live_bytes() == bare);
}

TEST_CASE("cached projections go with their model") {
  const int64_t before = live_bytes();
  Inference().logits();
  CHECK(live_bytes() == before);
}

TEST_CASE("a dry run predicts inference with cached projections") {
  const SuiteModel entry = Inference::find("DebertaForMaskedLM");
  const auto measure = [&](Device device) {
    const auto model = entry.make(device);
    model->eval();
    const nn::ModelInput input = entry.input(*model);
    return nn::study(*model, [&] { return (*model)(input).logits; }, {.backward = false});
  };
  check_predicts(measure(meta()), measure(default_device()));
}

}  // namespace
}  // namespace encore::test
