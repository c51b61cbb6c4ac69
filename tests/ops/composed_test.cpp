// The edges of ops that are made from others. `./dev opinfo` compares them with PyTorch at length.

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("lengths and deviations have finite gradients at zero") {
  const Tensor x = tensor({0, 0, 3, 4}, {2, 2}).set_requires_grad();
  const auto gradient = [&](const Tensor& y) { return grad(sum(y), {x})[0]; };
  CHECK_VALUES(gradient(norm(x, 2, 1)), 0, 0, 0.6, 0.8);
  CHECK_VALUES(gradient(standard_deviation(x, 1, false, 0)), 0, 0, -0.5, 0.5);
  CHECK_VALUES(normalize(x), 0, 0, 0.6, 0.8);
  for (const double p : {0.5, 1.0, 2.0, 3.0, double{INFINITY}})
    CHECK(all(isfinite(gradient(normalize(x, p)))).item<bool>());
  CHECK(all(isfinite(gradient(cosine_similarity(x, flip(x, 0))))).item<bool>());
  CHECK_VALUES(norm(tensor({300, 400}).to(DType::f16)), 500);
}

TEST_CASE("element-wise functions at their edges") {
  CHECK_VALUES(round(tensor({-1.5, -0.5, 0.5, 1.5, 2.5, 2.6})), -2, 0, 0, 2, 2, 3);
  CHECK_VALUES(sign(tensor({-3, 0, NAN, 2})), -1, 0, 0, 1);
  CHECK_VALUES(expm1(tensor({1e-10})), 1e-10);
  CHECK_VALUES(log1p(tensor({1e-10})), 1e-10);
  const Tensor x = tensor({0, 2}).set_requires_grad();
  CHECK_VALUES(grad(sum(clamp(x, 0, ones({2}))), {x})[0], 1, 0);
  CHECK(grad(sum(pow(0, x - 1)), {x})[0].to_vector() == std::vector<float>{-INFINITY, 0});
  CHECK(linspace(-1, 0, 10).to_vector().back() == 0);
}

TEST_CASE("moving and repeating elements") {
  const Tensor x = tensor({1, 2, 3});
  CHECK_VALUES(pad(x, 0, 2, 1, PadMode::reflect), 3, 2, 1, 2, 3, 2);
  CHECK_VALUES(pad(x, 0, 2, 1, PadMode::replicate), 1, 1, 1, 2, 3, 3);
  CHECK_VALUES(pad(x, 0, 2, 1, PadMode::circular), 2, 3, 1, 2, 3, 1);
  CHECK_VALUES(roll(x, -4), 2, 3, 1);
  CHECK_VALUES(repeat(x, {2}), 1, 2, 3, 1, 2, 3);
  CHECK_VALUES(repeat_interleave(x, tensor<int64_t>({2, 0, 1})), 1, 1, 3);
  CHECK_VALUES(triu(ones({2, 2}, DType::boolean), 1), 0, 1, 0, 0);
  CHECK(tril(ones({2, 2}, DType::boolean)).dtype() == DType::boolean);
  CHECK(chunk(ones({4}), 3).size() == 2);
  const Tensor row = reshape(x, {1, 3, 1});
  CHECK_VALUES(interpolate(row, {.scale_factor = {2}}), 1, 1, 2, 2, 3, 3);
  CHECK_VALUES(
      interpolate(row, {.size = {5}, .mode = Interpolation::linear, .align_corners = true}), 1, 1.5,
      2, 2.5, 3);
  CHECK_VALUES(avg_pool1d(row, 2, {.padding = 1, .count_include_pad = false}), 1, 2.5);
  CHECK_VALUES(max_pool1d(-row, 2, {.ceil_mode = true}), -1, -3);
}

TEST_CASE("einsum takes diagonals, implicit results and broadcasting") {
  const Tensor x = reshape(arange(4, DType::f32), {2, 2});
  CHECK_VALUES(einsum("ii", x), 3);
  CHECK_VALUES(einsum("ba", x), 0, 2, 1, 3);
  CHECK_VALUES(einsum("ij, jk, k -> i", x, x, ones({2})), 5, 17);
  CHECK_VALUES(einsum("...i,...i->...", x, ones({1, 1})), 1, 5);
  CHECK_ERROR(einsum("ij,jk", x), "has 2 operands, but got 1");
  CHECK_ERROR(einsum("ij,j", x, ones({3})), "j has sizes 2 and 3");
  CHECK_ERROR(einsum("ij->k", x), "each letter of the result");
  CHECK_ERROR(einsum("i", x), "'i' does not fit shape [2, 2]");
  CHECK_ERROR(einsum("i1", x), "only letters");
}

TEST_CASE("a smoothed loss does not read ignored rows, and any label can be the ignored one") {
  const Tensor logits = log(tensor({1, 3, NAN, NAN}, {2, 2})).set_requires_grad();
  const Tensor loss =
      cross_entropy(logits, tensor<int64_t>({1, 7}), {.ignore_index = 7, .label_smoothing = 0.5});
  CHECK_VALUES(loss, -0.25 * std::log(0.25) - 0.75 * std::log(0.75));
  CHECK(max(abs(grad(loss, {logits})[0])).item() < 1e-6);
  CHECK_VALUES(cross_entropy(zeros({1, 2}), tensor({0.5, 0.5}, {1, 2})), std::log(2));
  CHECK_VALUES(kl_div(log(tensor({0, 0.5})), tensor({0, 1}), Reduction::sum), std::log(2));
}

TEST_CASE("under autocast, rotary and pooling keep their input's dtype") {
  const Autocast mixed(DType::bf16);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor x = ones({1, 4, 2}, dtype);
    for (const Tensor& y :
         {rotary(x, {.positions = arange(4, DType::f32)}), avg_pool1d(x, 2), max_pool1d(x, 2),
          sort(x).values, flip(x, 1), interpolate(x, {.size = {3}, .mode = Interpolation::linear})})
      CHECK(y.dtype() == dtype);
    for (const Tensor& y : {cumsum(x, 1), prod(x), norm(x), normalize(x), standard_deviation(x)})
      CHECK(y.dtype() == DType::f32);
    CHECK(einsum("btd,bsd->bts", x, ones({1, 3, 2})).dtype() == DType::bf16);
  }
}

TEST_CASE("a composed op's error names it") {
  const Tensor x = ones({2, 3}), rows = ones({1, 4, 2});
  CHECK_ERROR(norm(x, 2, 2), "norm: ");
  CHECK_ERROR(normalize(x, 2, 2), "normalize: ");
  CHECK_ERROR(cosine_similarity(x, ones({2})), "cosine_similarity: ");
  CHECK_ERROR(standard_deviation(x, 2), "standard_deviation: ");
  CHECK_ERROR(clamp(x, ones({2}), 1), "clamp: ");
  CHECK_ERROR(flip(x, {0, 0}), "flip: dimension 0 is named twice");
  CHECK_ERROR(roll(x, {1, 1}, 0), "roll: ");
  CHECK_ERROR(repeat(x, {2}), "repeat: ");
  CHECK_ERROR(tril(ones({2})), "tril: ");
  CHECK_ERROR(pad(x, 1, 3, 0, PadMode::reflect), "pad: dimension 1 of [2, 3] is too short");
  CHECK_ERROR(max_pool1d(rows, 5), "max_pool1d: input [1, 4, 2] is too short");
  CHECK_ERROR(avg_pool2d(rows, {2, 2}), "avg_pool2d: expected");
  CHECK_ERROR(interpolate(rows, {}), "interpolate: give a size");
  CHECK_ERROR(conv_transpose1d(rows, ones({3, 2, 2})), "conv_transpose1d: input");
  CHECK_ERROR(rotary(rows, {.heads = 2}), "rotary: cannot turn 1 features");
  CHECK_ERROR(cross_entropy(x, x, {.weight = ones({2})}), "cross_entropy: weight");
  CHECK_ERROR(attention(rows, ones({1, 4, 1}), ones({1, 4, 1}), {.heads = 2}), "set key_heads");
}

}  // namespace
}  // namespace encore::test
