#include <cmath>
#include <numbers>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("functions of one tensor match the C library, element by element") {
  struct Row {
    const char* name;
    Tensor (*op)(const Tensor&);
    double (*expected)(double);
  };
  const Row table[]{
      {"abs", abs, std::abs},
      {"floor", floor, std::floor},
      {"exp", exp, std::exp},
      {"log", log, std::log},
      {"sqrt", sqrt, std::sqrt},
      {"sin", sin, std::sin},
      {"cos", cos, std::cos},
      {"erf", erf, std::erf},
      {"tanh", tanh, std::tanh},
      {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }},
      {"relu", relu, [](double x) { return x < 0 ? 0 : x; }},
      {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"silu", silu, [](double x) { return x / (1 + std::exp(-x)); }},
      {"softplus", softplus, [](double x) { return x > 100 ? x : std::log1p(std::exp(x)); }},
      {"gelu", gelu, [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; }},
      {"gelu_tanh", gelu_tanh,
       [](double x) {
         return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) /
                2;
       }},
  };
  std::vector<float> points{-1e4, -200, -88, 1e-30F, 88, 200, 1e4, NAN};
  for (int i = -160; i <= 160; ++i) points.push_back(float(i) / 16);
  for (const Row& row : table) {
    const std::vector<float> actual = row.op(tensor(points)).to_vector();
    for (size_t i = 0; i < points.size(); ++i) {
      const auto expected = static_cast<float>(row.expected(points[i]));
      const bool same = actual[i] == expected || (std::isnan(actual[i]) && std::isnan(expected));
      const bool close = std::abs(actual[i] - expected) <= 1.5e-6 + 1e-6 * std::abs(expected);
      CHECK_MESSAGE((same || close),
                    message(row.name, "(", points[i], ") gave ", actual[i], ", not ", expected));
    }
  }
}

TEST_CASE("arithmetic broadcasts, and takes numbers on either side") {
  const Tensor column = tensor({1, 2}, {2, 1});
  const Tensor row = tensor({-3, 4, 0.5});
  CHECK_VALUES(column + row, -2, 5, 1.5, -1, 6, 2.5);
  CHECK_VALUES(1 - row, 4, -3, 0.5);
  CHECK_VALUES(row * column / 2, -1.5, 2, 0.25, -3, 4, 0.5);
  CHECK_VALUES(pow(row, 3), -27, 64, 0.125);
  CHECK_VALUES(pow(4, row), 1.0 / 64, 256, 2);
  CHECK_VALUES(maximum(row, 1) + minimum(row, 0), -2, 4, 1);
  CHECK_VALUES(clamp(row, -1, 1), -1, 1, 0.5);
  CHECK_VALUES(leaky_relu(row, 0.5), -1.5, 4, 0.5);
  CHECK_VALUES(row % 2, 1, 0, 0.5);
  Tensor total = row;
  total += 1;
  CHECK_VALUES(concat({total, row}), -2, 5, 1.5, -3, 4, 0.5);
  CHECK(std::isnan(maximum(scalar(1), NAN).item()));
  CHECK_ERROR(row + ones({2}), "add: shapes [3] and [2] do not broadcast");
}

TEST_CASE("dtypes promote as in PyTorch, and integers are exact") {
  const Tensor ints = tensor<int32_t>({-7, 7});
  const Tensor half = ones({2}, DType::bf16);
  CHECK((ints * 2).dtype() == DType::i32);
  CHECK((ints * 0.5).dtype() == DType::f32);
  CHECK((ints / 2).dtype() == DType::f32);
  CHECK((ints + arange(2)).dtype() == DType::i64);
  CHECK((half * 0.5 + ints).dtype() == DType::bf16);
  CHECK((half + half.to(DType::f16)).dtype() == DType::f32);
  CHECK(((ints > 0) + 1).dtype() == DType::i64);
  CHECK(clamp(ints, 0, INFINITY).dtype() == DType::i32);
  CHECK_VALUES(floor_divide(ints, 2), -4, 3);
  CHECK_VALUES(floor_divide(ints, 0), 0, 0);
  CHECK_VALUES(ints % 3, 2, 1);
  constexpr int64_t large = (int64_t{1} << 60) + 1;
  CHECK((tensor<int64_t>({large}) + 1).item<int64_t>() == large + 1);
  CHECK_ERROR(ints + large, "53 bits");
}

TEST_CASE("remainders, floor division and integer powers are exact, as Python's are") {
  CHECK_VALUES(tensor({1e8F, -1e8F}) % 3, 1, 2);
  CHECK_VALUES(tensor({1e8F, -1e8F}) % -3, -2, -1);
  CHECK_VALUES(tensor({1000}).to(DType::bf16) % 7, 6);
  CHECK_VALUES(tensor({5}) % INFINITY, 5);
  CHECK(std::isnan((tensor({5}) % 0).item()));
  CHECK_VALUES(floor_divide(tensor({1, -1}), 0.1), 9, -10);
  CHECK_VALUES(floor_divide(tensor({5, -5}), INFINITY), 0, -1);
  CHECK(floor_divide(tensor({-5}), 0).item() == -INFINITY);
  CHECK(pow(tensor<int64_t>({3}), 39).item<int64_t>() == 4'052'555'153'018'976'267);
  CHECK_VALUES(pow(tensor<int64_t>({-2, -1, -1, 1, 2, 0}), tensor<int64_t>({3, -3, -2, -5, -1, 0})),
               -8, -1, 1, 1, 0, 1);
  CHECK_VALUES(pow(tensor<int64_t>({2}), -1), 0.5);
  CHECK_VALUES(pow(tensor<int64_t>({4}), 0.5), 2);
}

TEST_CASE("a reduction of several ops rounds once, and its errors have its own name") {
  CHECK_VALUES(variance(tensor({256, 258}).to(DType::bf16)), 2);
  CHECK_VALUES(variance(tensor({300, 0, 0, 0, -300}).to(DType::f16)), 44'992);  // 45,000 in f16
  CHECK(logsumexp(zeros({2, 0}), 1).to_vector() == std::vector{-INFINITY, -INFINITY});
  CHECK_ERROR(any(ones({2}), 3), "any: ");
  CHECK_ERROR(all(ones({2}), 3), "all: ");
  CHECK_ERROR(logsumexp(ones({2}), 3), "logsumexp: ");
  CHECK_ERROR(variance(ones({2}), 3), "variance: ");
}

TEST_CASE("comparisons, logic and where") {
  const Tensor x = tensor({1, 2, NAN, INFINITY});
  CHECK_VALUES(x == 2, 0, 1, 0, 0);
  CHECK_VALUES(x != 2, 1, 0, 1, 1);
  CHECK_VALUES(x < 2, 1, 0, 0, 0);
  CHECK_VALUES(x <= 2, 1, 1, 0, 0);
  CHECK_VALUES(x > 2, 0, 0, 0, 1);
  CHECK_VALUES((x >= 2) & isfinite(x), 0, 1, 0, 0);
  CHECK_VALUES(isnan(x) | !(x != 1), 1, 0, 1, 0);
  CHECK_VALUES(where(isfinite(x), x, -1), 1, 2, -1, -1);
  CHECK_VALUES(masked_fill(arange(3), arange(3) == 1, 9), 0, 9, 2);
  CHECK(allclose(tensor({1, INFINITY}), tensor({1.000001F, INFINITY})));
  CHECK_FALSE(allclose(tensor({1}), tensor({INFINITY})));
  CHECK_ERROR(where(x, x, x), "where: needs a bool tensor");
}

}  // namespace
}  // namespace encore::test
