// The cases in tests/reference/cases, against what transformers computed in float64.

#include <algorithm>

#include <encore/nn/models/internal/reference_case.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

namespace fs = std::filesystem;

double largest(const Tensor& x) { return max(abs(x)).item<double>(); }

/// The measure of tests/reference/compare.py.
void check_matches(const TensorMap& actual, const TensorMap& expected, double tolerance) {
  double largest_gradient = 0;
  for (const auto& [key, value] : expected) {
    if (key.starts_with("grad.")) largest_gradient = std::max(largest_gradient, largest(value));
  }
  for (const auto& entry : expected) {
    const std::string& key = entry.first;
    if (key.starts_with("valid.")) continue;
    CAPTURE(key);
    REQUIRE(actual.contains(key));
    REQUIRE(actual.at(key).shape() == entry.second.shape());
    const auto valid = expected.find("valid." + key);
    const auto checked = [&](const Tensor& x) {
      return valid == expected.end() ? x : where(valid->second.to(DType::boolean), x, 0);
    };
    double scale = largest(checked(entry.second));
    if (key.starts_with("grad.") && scale < 1e-6 * largest_gradient) scale = largest_gradient;
    CHECK(largest(checked(actual.at(key).to(cpu()) - entry.second)) <= tolerance * scale);
  }
  for (const auto& entry : actual) {
    CHECK_MESSAGE((expected.contains(entry.first) || !entry.first.starts_with("grad.")),
                  entry.first);
  }
}

void check_cases(std::optional<DType> autocast, double tolerance) {
  int cases = 0;
  for (const fs::directory_entry& folder : fs::directory_iterator(data_path("reference/cases"))) {
    CAPTURE(folder.path().filename().string());
    const TensorMap plain = internal::run_case(folder.path(), {.autocast = autocast});
    const TensorMap expected = load_safetensors(folder.path() / "expected.safetensors", cpu());
    if (plain.contains("sequences")) {
      // Half precision may change a token, and a search has no tape for a policy to act on.
      if (!autocast) check_matches(plain, expected, tolerance);
      continue;
    }
    const char* logits = plain.contains("logits") ? "logits" : "start_logits";
    CHECK(plain.at(logits).dtype() == autocast.value_or(DType::f32));
    // In this case, rounding to bf16 takes one ReLU's input across zero. That puts PyTorch's own
    // autocast 0.385 from its float64 gradients, in the same tensors.
    const bool flips = autocast == DType::bf16 && folder.path().filename() == "t5_loss";
    check_matches(plain, expected, flips ? 0.4 : tolerance);
    for (const Policy policy : {Policy::cheap, Policy::layers, Policy::sqrt}) {
      const TensorMap other =
          internal::run_case(folder.path(), {.policy = policy, .autocast = autocast});
      REQUIRE(other.size() == plain.size());
      for (const auto& entry : plain)
        CHECK_MESSAGE(same_bits(other.at(entry.first), entry.second), entry.first);
    }
    ++cases;
  }
  CHECK(cases >= 10);
}

TEST_CASE("the reference cases pass at 1e-4 under each policy, with the same bits") {
  check_cases({}, 1e-4);
}
TEST_CASE("PEFT's adapters give PEFT's logits and gradients, and no others") {
  int cases = 0;
  for (const fs::path& folder : fs::directory_iterator(data_path("reference/adapters"))) {
    CAPTURE(folder.filename().string());
    check_matches(internal::run_case(folder, {}),
                  load_safetensors(folder / "expected.safetensors", cpu()), 1e-4);
    ++cases;
  }
  CHECK(cases >= 6);
}
TEST_CASE("the reference cases stay within 0.2 under bf16") { check_cases(DType::bf16, 0.2); }
TEST_CASE("the reference cases stay within 0.2 under fp16") { check_cases(DType::f16, 0.2); }

}  // namespace
}  // namespace encore::test
