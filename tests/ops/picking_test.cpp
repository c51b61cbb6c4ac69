// Sorting, sampling, scans and scatters. `./dev opinfo` compares them with PyTorch at length.

#include <algorithm>
#include <numeric>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("sorting is stable, and puts NaN last") {
  const Tensor x = tensor({1, NAN, -0.0F, -INFINITY, 0, 1, INFINITY, -2});
  CHECK_VALUES(argsort(x), 3, 7, 2, 4, 0, 5, 6, 1);
  CHECK_VALUES(argsort(x, 0, true), 1, 6, 0, 5, 2, 4, 7, 3);
  CHECK_VALUES(topk(x, 3, 0, false).indices, 3, 7, 2);
  const Tensor wide = tensor<int64_t>({INT64_MAX, INT64_MIN, INT64_MAX - 1});
  CHECK(sort(wide, 0, true).values.to_vector<int64_t>() ==
        std::vector<int64_t>{INT64_MAX, INT64_MAX - 1, INT64_MIN});
  CHECK(topk(ones({2, 3}), 0).values.shape() == Shape{2, 0});
  CHECK_ERROR(topk(x, 9), "topk: cannot take 9");
}

TEST_CASE("a long row is ordered as std::stable_sort orders it") {
  const Tensor x = randint(0, 500, {4200});
  const std::vector<int64_t> values = x.to_vector<int64_t>();
  std::vector<int64_t> expected(values.size());
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::stable_sort(expected, {}, [&](int64_t i) { return values[i]; });
  CHECK(argsort(x).to_vector<int64_t>() == expected);
  expected.resize(20);
  CHECK(topk(x, 20, 0, false).indices.to_vector<int64_t>() == expected);
}

TEST_CASE("multinomial draws in proportion to the weights") {
  manual_seed(0);
  constexpr int64_t count = 4000;
  const Tensor weights = tensor({0, 1, 0, 3, 4, 0});
  const auto is_near = [](const Tensor& draws, const Tensor& shares) {
    const Tensor seen = mean(one_hot(draws, 6), 0);  // four standard errors are at most 0.032
    return all((abs(seen - shares) < 0.032) & ((seen == 0) == (shares == 0))).item<bool>();
  };
  CHECK(is_near(multinomial(weights, count, true), weights / 8));
  const Tensor pairs = multinomial(expand(weights, {count, 6}), 2);
  CHECK(is_near(select(pairs, 1, 0), weights / 8));
  CHECK(is_near(select(pairs, 1, 1),
                tensor({0, 3 / 40.0 + 1 / 8.0, 0, 3 / 56.0 + 3 / 8.0, 1 / 14.0 + 3 / 10.0, 0})));
  CHECK_ERROR(multinomial(weights, 7), "without replacement");
  for (const float bad : {-1.0F, NAN, INFINITY})
    CHECK_ERROR(multinomial(tensor({1, bad}), 1), "must be finite");
  CHECK_ERROR(multinomial(zeros({2}), 1), "a positive one");
  CHECK(multinomial(ones({2, 3}, DType::f32, meta()), 5, true).shape() == Shape{2, 5});
}

TEST_CASE("scans are exact for integers, and a product's gradient is at zeros") {
  CHECK(cumsum(tensor<int64_t>({int64_t{1} << 60, 1}), 0).to_vector<int64_t>()[1] ==
        (int64_t{1} << 60) + 1);
  CHECK(select(cumsum(ones({5000}, DType::boolean), 0), 0, -1).item<int64_t>() == 5000);
  CHECK(select(cumsum(ones({1024}, DType::bf16), 0), 0, -1).item() == 1024);
  const Tensor x = tensor({2, 0, 3, 0, 5, 0}, {2, 3}).set_requires_grad();
  CHECK_VALUES(grad(sum(prod(x, 1)), {x})[0], 0, 6, 0, 0, 0, 0);
  CHECK_VALUES(prod(ones({2, 0}), 1), 1, 1);
}

TEST_CASE("scatters take any dtype, and the last of equal indices wins") {
  const Tensor index = tensor<int64_t>({2, 0, 2});
  CHECK_VALUES(scatter(zeros({3}), 0, index, tensor({1, 2, 3})), 2, 0, 3);
  CHECK_VALUES(scatter(zeros({3}, DType::boolean), 0, index, true), 1, 0, 1);
  CHECK_VALUES(index_add(ones({3}, DType::i64), 0, index, index, 2), 1, 1, 9);
  CHECK(scatter_add(zeros({1}, DType::bf16), 0, zeros({1024}, DType::i64), 1).item() == 1024);
  CHECK_ERROR(scatter(zeros({2}), 0, index, 1), "scatter: index 2 is out of range");
  CHECK_ERROR(scatter_add(zeros({3}), 0, index, ones({2})), "does not cover");
  CHECK_ERROR(scatter(zeros({3, 3}), 0, index, 1), "scatter: indices [3] do not fit");
  CHECK_ERROR(index_add(zeros({3, 2}), 0, index, ones({3})), "index_add: indices");
}

}  // namespace
}  // namespace encore::test
