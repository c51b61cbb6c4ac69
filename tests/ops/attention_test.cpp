#include <cmath>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("attention, worked by hand") {
  const Tensor q = tensor({1, 0}, {1, 2, 1});
  const Tensor k = log(tensor({1, 3}, {1, 2, 1}));
  const Tensor v = tensor({4, 8}, {1, 2, 1});
  CHECK_VALUES(attention(q, k, v), 7, 6);
  CHECK_VALUES(attention(q, k, v, {.causal = true}), 4, 6);
  CHECK_VALUES(attention(q, k, v, {.bias = tensor({-INFINITY, 0, -INFINITY, -INFINITY}, {2, 2})}),
               8, 0);
  CHECK_VALUES(attention_with_weights(q, k, v).weights, 0.25, 0.75, 0.5, 0.5);
  CHECK_ERROR(attention(q, k, v, {.heads = 2}), "2 heads must divide");
  CHECK_ERROR(attention(q, k, v, {.key_lengths = {3}}), "length 3");
  CHECK_ERROR(attention(q, k, ones({1, 3, 1})), "[batch, keys, width]");
}

TEST_CASE(
    "MP3: a row with no keys gives zeros, and leaves the other's gradients as they are alone") {
  manual_seed(0);
  const Tensor x = randn({2, 3, 8});
  const AttentionResult result =
      attention_with_weights(x, x, x, {.heads = 2, .key_lengths = {3, 0}});
  CHECK(all(select(result.output, 0, 1) == 0).item<bool>());
  CHECK(all(select(result.weights, 0, 1) == 0).item<bool>());

  nn::MultiheadAttention layer(8, 2);
  for (const bool with_weights : {false, true}) {
    const auto gradients = [&](const Tensor& input, const Lengths& lengths) {
      Tensors weights;
      Tensor loss = sum(square(select(
          layer(input, {.key_lengths = lengths, .weights = with_weights ? &weights : nullptr}), 0,
          0)));
      if (with_weights) loss += sum(square(select(weights[0], 0, 0)));
      Tensors grads = grad(loss, layer.parameters());
      for (Tensor& each : grads) each = flatten(each);
      return concat(grads);
    };
    CHECK(relative_error(gradients(x, {3, 0}), gradients(slice(x, 0, 0, 1), {})) < 1e-6);
  }
}

TEST_CASE("keys beyond a row's length may be NaN") {
  const Tensor q = randn({1, 4, 6}).set_requires_grad();
  const Tensor keys = randn({1, 3, 6});
  const Tensor padded = pad(keys, 1, 0, 2, NAN).set_requires_grad();
  const AttentionResult result =
      attention_with_weights(q, padded, padded, {.heads = 3, .key_lengths = {3}});
  CHECK(relative_error(result.output, attention(q, keys, keys, {.heads = 3})) < 1e-6);
  backward(sum(result.output) + sum(square(result.weights)));
  CHECK(all(isfinite(q.grad())).item<bool>());
  CHECK(all(slice(padded.grad(), 1, 3) == 0).item<bool>());
}

TEST_CASE("a mask given as attention's bias is refused, with what to give instead") {
  const Tensor x = ones({1, 2, 4});
  CHECK_ERROR(attention(x, x, x, {.bias = eye(2, DType::boolean)}), "where(mask, 0, -INFINITY)");
}

TEST_CASE("attention holds no queries × keys tensor") {
  const DefaultDevice there(meta());
  const Tensor x = empty({1, 100'000, 64}).set_requires_grad();
  reset_peak_memory(meta());
  backward(sum(attention(x, x, x, {.causal = true, .dropout = 0.1})));
  CHECK(memory_stats(meta()).peak_bytes < 7 * x.bytes());
}

}  // namespace
}  // namespace encore::test
