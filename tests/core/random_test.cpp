#include <encore/core/internal/philox.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

std::vector<uint32_t> words(RandomKey key, uint64_t block) {
  const internal::RandomBits bits = internal::philox(key, block);
  return {bits.x, bits.y, bits.z, bits.w};
}

TEST_CASE("Philox gives the known answers that Random123 publishes") {
  CHECK(words({0, 0}, 0) == std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words({UINT64_MAX, UINT64_MAX}, UINT64_MAX) ==
        std::vector<uint32_t>{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(words({0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88) ==
        std::vector<uint32_t>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("random tensors have their distributions' moments") {
  manual_seed(3);
  const Shape shape{100'000};  // the bounds are five standard errors
  const Tensor z = randn(shape);
  CHECK(std::abs(mean(z).item()) < 0.016);
  CHECK(std::abs(variance(z).item() - 1) < 0.023);
  CHECK(std::abs(mean(abs(z) < 1).item() - 0.6827) < 0.008);
  const Tensor u = rand(shape);
  CHECK(min(u).item() >= 0);
  CHECK(max(u).item() < 1);
  CHECK(std::abs(mean(u).item() - 0.5) < 0.005);
  const Tensor n = randint(-2, 3, shape);
  CHECK(min(n).item() == -2);
  CHECK(max(n).item() == 2);
  CHECK(std::abs(mean(dropout(ones(shape), 0.1) == 0).item() - 0.1) < 0.005);
}

TEST_CASE("a seed gives the same draws on every device, and a private generator is private") {
  const auto draw = [](Device device) {
    manual_seed(7);
    return dropout(rand({5, 37}, DType::f32, device), 0.5);
  };
  CHECK(same_bits(draw(default_device()), draw(cpu())));
  CHECK_FALSE(same_bits(rand({9}), rand({9})));
  const RandomKey before = default_generator().state();
  Generator own(7);
  {
    const UseGenerator use(own);
    CHECK(rand({9}).numel() == 9);
  }
  CHECK(default_generator().state() == before);
  CHECK(own.state() == RandomKey{7, 1});
}

}  // namespace
}  // namespace encore::test
