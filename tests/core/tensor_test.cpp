#include <array>
#include <cmath>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("tensors copy from and to spans, converting") {
  const std::array<float, 6> values{1, 2, 3, 4, 5, 6.5};
  const Tensor x = tensor(std::span(values), {2, 3});
  CHECK(x.shape() == Shape{2, 3});
  CHECK(x.device() == default_device());
  std::array<int64_t, 6> out{};
  transpose(x).copy_to(std::span<int64_t>(out));
  CHECK(out == std::array<int64_t, 6>{1, 4, 2, 5, 3, 6});
  CHECK(tensor<int32_t>({7}).item<double>() == 7);
  CHECK((x > 3).to_vector<bool>() == std::vector{false, false, false, true, true, true});
  CHECK_ERROR(x.item(), "[2, 3] into 1 value");
  CHECK_ERROR(tensor(values, {4}), "takes 4 values");
  CHECK_ERROR(Tensor().shape(), "undefined");
  CHECK_ERROR(zeros({2}, DType::f32, meta()).to_vector(), "meta");
}

TEST_CASE("a shape is changed only at dimensions that it has") {
  Shape shape{2, 3};
  shape.insert(-1, 4);
  shape.erase(-3);
  CHECK(shape == Shape{3, 4});
  CHECK_ERROR(shape.with(2, 1), "dimension 2 does not exist");
  CHECK_ERROR(Shape().erase(0), "dimension 0 does not exist");
  CHECK_ERROR(shape.insert(3, 1), "dimension 3 does not exist");
  CHECK_ERROR(Shape({1, 1, 1, 1, 1, 1, 1, 1}).push_back(1), "at most 8 dimensions");
}

TEST_CASE("a view shares its storage, and writes in place reach it") {
  const Tensor x = zeros({2, 3});
  const int64_t before = live_bytes();
  const Tensor column = select(x, 1, 1);
  CHECK(live_bytes() == before);
  column.fill(4);
  select(x, 0, 0).copy_from(tensor<int64_t>({1, 2, 3}, cpu()));
  CHECK_VALUES(x, 1, 2, 3, 0, 4, 0);
  slice(x, 1, 1).copy_from(slice(x, 1, 0, 2));
  CHECK_VALUES(x, 1, 1, 2, 0, 0, 4);
  CHECK_ERROR(expand(zeros({1}), {3}).fill(1), "broadcast");
  CHECK_ERROR(x.copy_from(zeros({2, 2, 3})), "does not fit");
}

TEST_CASE("halves round to the nearest even") {
  const Tensor x = tensor({1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-11F, 1 + 0x3p-11F, 70000});
  CHECK(x.to(DType::bf16).to_vector() == std::vector<float>{1, 1 + 0x1p-6F, 1, 1, 70144});
  CHECK(x.to(DType::f16).to_vector() ==
        std::vector<float>{1 + 0x1p-8F, 1 + 0x3p-8F, 1, 1 + 0x1p-9F, INFINITY});
  CHECK(x.to(DType::bf16).bytes() == 10);
  CHECK(std::isnan(scalar(NAN).to(DType::bf16).item()));
  CHECK_VALUES(tensor({-1.9, 0.2, 2.7}).to(DType::i32), -1, 0, 2);
  CHECK_VALUES(tensor({-1.9, 0, 0.2}).to(DType::boolean), 1, 0, 1);
}

TEST_CASE("tensors print their values, with long dimensions shortened") {
  CHECK(to_string(tensor({1, 2.5, 1.0F / 3, -4}, {2, 2}, cpu())) ==
        "[[1, 2.5],\n [0.33333, -4]] (f32 [2, 2] on cpu)");
  CHECK(to_string(arange(1000)).starts_with("[0, 1, 2, ..., 997, 998, 999] (i64 [1000]"));
  CHECK(to_string(ones({}, DType::boolean)).starts_with("true (bool []"));
  CHECK(to_string(empty({5}, DType::bf16, meta())) == "[...] (bf16 [5] on meta)");
}

TEST_CASE("devices are parsed by name") {
  CHECK(parse_device("cpu") == cpu());
  CHECK_ERROR(parse_device("gpu"), "unknown device 'gpu'");
  CHECK_ERROR(parse_device("cuda:99"), "cuda:99");
  CHECK_ERROR(zeros({1}, DType::f32, meta()) + zeros({1}), "add: the inputs are on meta and");
}

TEST_CASE("MD6: shapes past 2^31 elements are counted, and overflow is an error") {
  const Tensor x = empty({65536, 32769}, DType::f32, meta());
  CHECK(x.numel() == 2'147'549'184);
  CHECK(softmax(x).bytes() == 4 * x.numel());
  CHECK_ERROR(empty({int64_t{1} << 40, int64_t{1} << 40}, DType::f32, meta()), "more elements");
  CHECK_ERROR(empty({int64_t{1} << 31, int64_t{1} << 31}, DType::f32, meta()), "more bytes");
  CHECK_ERROR(empty({2, -1}), "negative");
  CHECK_ERROR(empty({1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8");
}

TEST_CASE("MD6: indexing, softmax and convolution reach the last row" *
          doctest::test_suite("large")) {
  constexpr int64_t rows = 65536;
  constexpr int64_t columns = 32769;
  const Tensor x = zeros({rows, columns}, DType::bf16);
  const Tensor last_row = select(x, 0, -1);
  slice(last_row, 0, -1).fill(64);
  CHECK(sum(index_select(x, 0, tensor<int64_t>({rows - 1}))).item() == 64);
  CHECK(select(select(softmax(x), 0, -1), 0, -1).item() == 1);
  const Tensor weight = ones({1, columns, 1}, DType::bf16);
  CHECK_VALUES(conv1d(unsqueeze(x, 0), weight, {}, {.stride = rows - 1}), 0, 64);
}

}  // namespace
}  // namespace encore::test
