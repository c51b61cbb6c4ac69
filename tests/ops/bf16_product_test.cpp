// Products of bf16 factors. CTest also runs this file with ENCORE_CPU_BF16=emulate, which gives the
// dot-product instruction's bits on any processor.

#include <cstdlib>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

bool multiplies_in_pairs() {
  const char* chosen = std::getenv("ENCORE_CPU_BF16");
  if (chosen != nullptr) return std::string_view(chosen) == "emulate";
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") &&
         cpu().description().find("avx512") != std::string::npos;
#else
  return false;
#endif
}

TEST_CASE("a bf16 product of whole numbers is exact, for any layout, alignment and depth") {
  const DefaultDevice here(cpu());
  // A view with an odd start, or its transpose.
  const auto factor = [](int64_t rows, int64_t columns, bool transposed, int64_t start) {
    const Shape stored = transposed ? Shape{columns, rows + start} : Shape{rows, columns + start};
    const Tensor x = slice(randint(-1, 2, stored).to(DType::bf16), 1, start);
    return transposed ? transpose(x) : x;
  };
  for (const Shape& size :
       {Shape{51, 1, 70}, {50, 7, 3}, {9, 32, 65}, {35, 1539, 17}, {34, 1540, 20}}) {
    for (int layout = 0; layout < 12; ++layout) {
      const Tensor a = factor(size[0], size[1], layout % 2 == 1, layout / 4);
      const Tensor b = factor(size[1], size[2], layout % 4 >= 2, layout / 4);
      const Tensor exact = matmul(a.to(DType::f64), b.to(DType::f64));
      CHECK_MESSAGE(all(matmul(a, b) == exact.to(DType::bf16)).item<bool>(), size, " layout ",
                    layout);
    }
  }
}

TEST_CASE("a bf16 dot product adds the odd half of a pair first, and flushes denormals") {
  const DefaultDevice here(cpu());
  const auto dot = [](const Tensor& terms, double factor) {
    const Tensor rows = contiguous(expand(terms.to(DType::bf16), {12, 4}));
    return max(matmul(rows, full({4, 16}, factor, DType::bf16))).item();
  };
  const float kept = multiplies_in_pairs() ? 0 : 1;
  CHECK(dot(tensor({0, 0x1p24, -0x1p24, 1}), 1) == kept);  // 2^24 + 1 rounds to the even 2^24
  CHECK(dot(tensor({0x1p-127, 0, 0, 0}), 0x1p127) == kept);
  CHECK(dot(tensor({0x1p-100, 0, 0, 0}), 0x1p-30) == kept * 0x1p-130F);
}

}  // namespace
}  // namespace encore::test
