#include <random>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

Tensor counting(const Shape& shape) { return reshape(arange(shape.numel(), DType::f32), shape); }

TEST_CASE("views rearrange as NumPy's do") {
  const Tensor x = counting({2, 3});
  CHECK_VALUES(transpose(x), 0, 3, 1, 4, 2, 5);
  CHECK_VALUES(permute(counting({2, 2, 2}), {2, 0, 1}), 0, 2, 4, 6, 1, 3, 5, 7);
  CHECK_VALUES(slice(x, 1, -2), 1, 2, 4, 5);
  CHECK_VALUES(slice(x, -1, 0, 99, 2), 0, 2, 3, 5);
  CHECK_VALUES(select(x, 0, -1), 3, 4, 5);
  CHECK_VALUES(expand(slice(x, 1, 0, 1), {-1, 2}), 0, 0, 3, 3);
  CHECK(slice(x, 1, 2, 1).shape() == Shape{2, 0});
  CHECK(flatten(counting({2, 3, 4}), 1).shape() == Shape{2, 12});
  CHECK(squeeze(unsqueeze(x, -1), 2).shape() == x.shape());
  CHECK_ERROR(reshape(x, {4, -1}), "reshape: cannot see [2, 3] as [4, -1]");
  CHECK_ERROR(reshape(x, {-1, -1}), "at most one");
  CHECK_ERROR(permute(x, {0, 0}), "each dimension");
  CHECK_ERROR(select(x, 1, 3), "index 3");
  CHECK_ERROR(squeeze(x, 0), "size 1");
  CHECK_ERROR(expand(x, {4, 3}), "expand");
  CHECK_ERROR(transpose(x, 0, 2), "dimension 2");
}

TEST_CASE("reshaping any view keeps its row-major order") {
  std::mt19937 random(2);
  const auto below = [&](int64_t count) { return static_cast<int>(random() % count); };
  int without_copy = 0;
  for (int turn = 0; turn < 300; ++turn) {
    Tensor x = expand(counting({4, 1, 6, 2}), {4, 1 + below(2), 6, 2});
    const int dim = below(4);
    if (below(2) == 0) x = slice(x, dim, 0, 4, 1 + below(2));
    if (below(2) == 0) x = transpose(x, dim, below(4));
    Shape shape;
    int64_t left = x.numel();
    for (int i = 0; i < 4; ++i) {
      if (const int64_t size = 1 + below(6); left % size == 0) shape.push_back(size);
      left = x.numel() / shape.numel();
    }
    shape.push_back(left);
    const int64_t before = live_bytes();
    const Tensor y = reshape(x, shape);
    without_copy += live_bytes() == before && !x.is_contiguous() ? 1 : 0;
    REQUIRE(y.to_vector() == x.to_vector());
  }
  CHECK(without_copy > 10);
}

TEST_CASE("joining and splitting") {
  const Tensor x = counting({2, 2});
  CHECK_VALUES(concat({x, tensor<int64_t>({8, 9}, {2, 1})}, 1), 0, 1, 8, 2, 3, 9);
  CHECK_VALUES(stack({x, -x}, -1), 0, 0, 1, -1, 2, -2, 3, -3);
  CHECK_VALUES(pad(x, 1, 1, 0, 7), 7, 0, 1, 7, 2, 3);
  CHECK_VALUES(split(counting({5}), 2)[2], 4);
  CHECK_VALUES(unbind(x, 1)[1], 1, 3);
  CHECK_ERROR(concat({x, ones({3, 3})}), "differ outside dimension 0");
  CHECK_ERROR(split(x, {1, 2}), "do not add up");
  CHECK_ERROR(stack({}), "nothing");
}

TEST_CASE("creation") {
  CHECK_VALUES(arange(5, 0, -2), 5, 3, 1);
  CHECK_VALUES(arange(0, 1, 0.25, DType::f32), 0, 0.25, 0.5, 0.75);
  CHECK_VALUES(eye(2), 1, 0, 0, 1);
  CHECK_VALUES(one_hot(tensor<int64_t>({2, 0}), 3), 0, 0, 1, 1, 0, 0);
  CHECK_ERROR(arange(0, 1, 0.25), "pass DType::f32");
  CHECK_ERROR(arange(0, 1, 0), "steps of 0");
}

TEST_CASE("picking by index") {
  const Tensor x = counting({2, 3}).set_requires_grad();
  CHECK_VALUES(gather(x, 1, tensor<int64_t>({2, 2, 0, 1}, {2, 2})), 2, 2, 3, 4);
  CHECK_VALUES(gather(x, 0, tensor<int32_t>({1, 0}, {1, 2})), 3, 1);
  CHECK_VALUES(index_select(x, 1, tensor<int64_t>({2, 0}, cpu())), 2, 0, 5, 3);
  backward(sum(embedding(tensor<int64_t>({1, 0, 1}), x, 0)));
  CHECK_VALUES(x.grad(), 0, 0, 0, 2, 2, 2);
  CHECK_ERROR(gather(x, 1, ones({2, 1})), "must be integers");
}

TEST_CASE("MD5: an id outside its range is an error that gives it") {
  const Tensor table = ones({5, 2});
  for (const int64_t id : {-1, 5}) {
    const Tensor ids = tensor<int64_t>({0, id});
    CHECK_ERROR(embedding(ids, table), message("embedding: index ", id));
    CHECK_ERROR(gather(select(table, 1, 0), 0, ids), message("gather: index ", id));
    CHECK_ERROR(cross_entropy(ones({2, 5}), ids), message("cross_entropy: index ", id));
  }
  for (const int64_t label : {2, 3, -1}) {
    CHECK_ERROR(ctc_loss(zeros({1, 4, 3}), {{1, label}}, {.blank = 2}),
                message("the label ", label));
  }
  CHECK_ERROR(ctc_loss(zeros({1, 4, 3}), {{1}}, {.blank = 3}), "the blank 3");
}

TEST_CASE("rows of different lengths") {
  const Padded padded = pad_rows(std::vector<std::vector<float>>{{1, 2, 6}, {}, {4}}, NAN);
  CHECK(padded.lengths == Lengths{3, 0, 1});
  CHECK_VALUES(mask_by_length(padded.values, padded.lengths, -1), 1, 2, 6, -1, -1, -1, 4, -1, -1);
  CHECK_VALUES(mean_by_length(padded.values, padded.lengths), 3, 0, 4);
  CHECK(mask_lengths(length_mask(padded.lengths, 3)) == padded.lengths);
  CHECK_ERROR(mask_lengths(tensor({0, 1}, {1, 2})), "padding must come last");
  CHECK_ERROR(mean_by_length(padded.values, {3, 4, 1}), "row 1 has length 4");
  CHECK_ERROR(mask_by_length(padded.values, {3}), "1 lengths for a batch of 3");
}

TEST_CASE("tensors without elements pass through the ops, forward and backward") {
  const Tensor x = zeros({0, 3, 4}).set_requires_grad();
  const Tensor w = ones({4, 4}).set_requires_grad();
  const Tensor gain = ones({4}).set_requires_grad();
  Tensor y = layer_norm(dropout(gelu(linear(x, w)), 0.5), gain);
  y = conv1d(softmax(attention(y, y, y)), unsqueeze(w, -1));
  backward(sum(concat({y, group_norm(y, 2, gain)}, 1)));
  CHECK(x.grad().shape() == x.shape());
  CHECK(sum(abs(w.grad())).item() + sum(abs(gain.grad())).item() == 0);
  CHECK_VALUES(linear(zeros({1, 0}), zeros({2, 0}), ones({2})), 1, 1);
  CHECK_VALUES(attention(ones({1, 1, 2}), zeros({1, 0, 2}), zeros({1, 0, 2})), 0, 0);
  CHECK_ERROR(max(x, 0), "nothing to choose");
}

}  // namespace
}  // namespace encore::test
