#include <array>
#include <cmath>

#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/batch_norm.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/dropout.h>
#include <encore/ops/einsum.h>
#include <encore/ops/index.h>
#include <encore/ops/internal/cell.h>
#include <encore/ops/internal/decoding.h>
#include <encore/ops/internal/dropout_mask.h>
#include <encore/ops/internal/op_case_table.h>
#include <encore/ops/internal/plain.h>
#include <encore/ops/interpolate.h>
#include <encore/ops/join.h>
#include <encore/ops/matmul.h>
#include <encore/ops/norm.h>
#include <encore/ops/pool.h>
#include <encore/ops/rearrange.h>
#include <encore/ops/reduce.h>
#include <encore/ops/scatter.h>
#include <encore/ops/sequence.h>
#include <encore/ops/sort.h>
#include <encore/ops/vector_norm.h>
#include <encore/ops/view.h>

namespace encore::internal {
namespace {

Tensor positive(const Tensor& x) { return abs(x) + 0.5; }
/// Whole numbers from -9 to 9, the same in every dtype.
Tensor whole(const Shape& shape, DType dtype) { return randint(-9, 10, shape).to(dtype); }

Cases elementwise() {
  const std::vector<Shape> one{{3, 11}};
  const std::vector<Shape> two{{2, 3, 5}, {3, 1}};
  return {
      {"add", two, ROW(x[0] + x[1])},
      {"add.long", {{5, 4100}, {4100}}, ROW(x[0] + x[1])},
      {"subtract", two, ROW(x[0] - x[1])},
      {"multiply", two, ROW(x[0] * x[1])},
      {"multiply.strided", {{4, 6}, {6, 8}}, ROW(transpose(x[0]) * slice(x[1], 1, 0, 8, 2))},
      {"divide", two, ROW(x[0] / positive(x[1]))},
      {"numbers", one, ROW(2 - x[0] * 0.5)},
      {"remainder", one, ROW(x[0] % 0.75)},
      {"remainder.tensors", two, ROW(x[0] % -positive(x[1]))},
      {"pow", two, ROW(pow(positive(x[0]), x[1]))},
      {"maximum", two, ROW(maximum(x[0], x[1]))},
      {"minimum", two, ROW(minimum(x[0], x[1]))},
      {"clamp", one, ROW(clamp(x[0], -1, 0.5))},
      {"where", two, ROW(where((x[0] < x[1]) | (x[0] >= 1), x[0], x[1]))},
      {"abs", one, ROW(abs(x[0]))},
      {"floor", one, ROW(floor(x[0]) + x[0])},
      {"ceil", one, ROW(ceil(x[0]) + x[0]), ROW(x[0] - floor(-x[0]))},
      {"round", one, ROW(round(x[0] * 2) + x[0])},
      {"sign", one, ROW(sign(x[0]) + x[0]), ROW((x[0] / abs(x[0])).detach() + x[0])},
      {"clamp.tensors",
       {{3, 5}, {5}, {3, 1}},
       ROW(clamp(x[0], x[1], x[2])),
       ROW(minimum(maximum(x[0], x[1]), x[2]))},
      {"expm1", one, ROW(expm1(x[0])), ROW(exp(x[0]) - 1)},
      {"log1p", one, ROW(log1p(abs(x[0]))), ROW(log(abs(x[0]) + 1))},
      {"elu", one, ROW(elu(x[0], 0.5)), ROW(where(x[0] > 0, x[0], (exp(x[0]) - 1) * 0.5))},
      {"sqrt", one, ROW(sqrt(positive(x[0])))},
      {"rsqrt", one, ROW(rsqrt(positive(x[0])))},
      {"exp", one, ROW(exp(x[0]))},
      {"log", one, ROW(log(positive(x[0])))},
      {"sin", one, ROW(sin(x[0]))},
      {"cos", one, ROW(cos(x[0]))},
      {"erf", one, ROW(erf(x[0]))},
      {"tanh", one, ROW(tanh(x[0]))},
      {"sigmoid", one, ROW(sigmoid(x[0]))},
      {"softplus", one, ROW(softplus(x[0]))},
      {"relu", one, ROW(relu(x[0]))},
      {"leaky_relu", one, ROW(leaky_relu(x[0], 0.2))},
      {"silu", one, ROW(silu(x[0]))},
      {"gelu", one, ROW(gelu(x[0]))},
      {"gelu.wide", {{9000}}, ROW(gelu(x[0] * 8))},
      {"gelu_tanh", one, ROW(gelu_tanh(x[0]))},
#define ENCORE_ROW(name)                     \
  {#name "_dropout",                         \
   {{3, 16}},                                \
   ROW(activate_and_drop(name, x[0], 0.25)), \
   ROW(dropout(name(x[0]), 0.25))},
      ENCORE_DROPOUT_ACTIVATIONS(ENCORE_ROW)
#undef ENCORE_ROW
          {"glu", {{3, 6}}, ROW(glu(x[0]))},
      {"integers", one,
       [](const Tensors& x) {
         const Tensor a = whole({3, 11}, DType::i32);
         const Tensor b = whole({11}, DType::i64);
         return x[0] * (floor_divide(a * b - 1, b) + pow(a, abs(b) % 3) + (a == b) +
                        (a != 0).to(DType::u8));
       }},
  };
}

Cases layout() {
  const std::vector<Shape> cube{{2, 3, 4}};
  return {
      {"reshape", cube, ROW(reshape(transpose(x[0]), {6, -1}))},
      {"permute", cube, ROW(contiguous(permute(x[0], {2, 0, 1})))},
      {"expand", {{3, 1}}, ROW(expand(x[0], {2, 3, 4}))},
      {"slice", cube, ROW(select(slice(x[0], 2, 1, 4, 2), 0, -1))},
      {"concat", {{2, 3}, {2, 1}}, ROW(concat({x[0], x[1], x[0]}, 1))},
      {"split", cube, ROW(split(x[0], {1, 3}, 2)[1])},
      {"pad_rows", {{3, 2}, {1, 2}}, ROW(pad_rows(x, 1, 4).values)},
      {"mean_by_length", {{3, 4, 2}}, ROW(mean_by_length(x[0], {4, 0, 2}))},
      {"gather", cube, ROW(gather(x[0], 1, randint(0, 3, {2, 5, 3})))},
      {"index_select", cube, ROW(index_select(x[0], 1, randint(0, 3, {5})))},
      {"pad.reflect", cube, ROW(pad(x[0], 2, 3, 1, PadMode::reflect)),
       ROW(index_select(x[0], 2, tensor<int64_t>({3, 2, 1, 0, 1, 2, 3, 2})))},
      {"tril", cube, ROW(tril(x[0], 1) + triu(x[0]))},
      {"flip", cube, ROW(roll(flip(x[0], {0, 2}), {1, -1}, {1, 2}))},
      {"repeat", cube, ROW(repeat_interleave(repeat(x[0], {2, 1, 2, 1}), 2, -1))},
      {"interpolate",
       {{2, 3, 4, 2}},
       ROW(interpolate(x[0], {.size = {5, 3}, .mode = Interpolation::cubic}))},
      {"scatter",
       {{3, 4}, {2, 3}},
       ROW(scatter(x[0], 1, tensor<int64_t>({3, 0, 1, 2}, {2, 2}), x[1]))},
      {"scatter_add",
       {{3, 4}, {3, 6}},
       ROW(scatter_add(x[0], 1, randint(0, 4, {3, 6}), x[1])),
       ROW(x[0] + sum(one_hot(randint(0, 4, {3, 6}), 4) * unsqueeze(x[1], -1), 1))},
      {"scatter_add.integers",
       {{4}},
       ROW(x[0] * scatter_add(whole({4}, DType::i32), 0, randint(0, 4, {9}), 1))},
      {"index_add",
       {{4, 8}, {9, 8}},
       ROW(index_add(x[0], 0, randint(0, 4, {9}), x[1], 0.5)),
       ROW(x[0] + plain::matmul(transpose(one_hot(randint(0, 4, {9}), 4)), x[1]) * 0.5)},
      {"embedding",
       {{7, 300}},
       ROW(embedding(randint(0, 7, {2, 20}), x[0])),
       ROW(plain::matmul(one_hot(randint(0, 7, {2, 20}), 7), x[0]))},
  };
}

/// The best three of each row, as `choose` gives them. Half floats make many ties.
Tensor plain_choose(Tensor scores) {
  Tensors places;
  for (int place = 0; place < 3; ++place) {
    const Tensor column = argmax(scores, 1);
    const Tensor best = max(scores, 1);
    places.push_back(stack({column.to(scores.dtype()), best, best}, 1));
    scores = where(one_hot(column, scores.size(1), DType::boolean), -INFINITY, scores);
  }
  return stack(places, 1).detach();
}

Cases reductions() {
  const std::vector<Shape> cube{{2, 3, 4}};
  return {
      {"sum", cube, ROW(sum(x[0], 1))},
      {"sum.apart", cube, ROW(sum(x[0], {0, 2}, true))},
      {"sum.rows", {{3, 2500}}, ROW(sum(x[0], 1)), ROW(matmul(x[0], ones({2500}, x[0].dtype())))},
      {"sum.columns", {{70, 600}}, ROW(sum(x[0], 0)), ROW(matmul(ones({70}, x[0].dtype()), x[0]))},
      {"mean", cube, ROW(mean(abs(x[0])))},
      {"variance", cube, ROW(variance(x[0], -1))},
      {"logsumexp", cube, ROW(logsumexp(x[0], 1))},
      {"max", cube, ROW(max(x[0], 1))},
      {"min", {{3, 700}}, ROW(min(x[0], 1))},
      {"argmax", {{3, 700}}, ROW(argmax(x[0], 1))},
      {"argmin", cube, ROW(argmin(x[0], 0))},
      {"standard_deviation", cube, ROW(standard_deviation(x[0], -1)),
       ROW(sqrt(variance(x[0], -1)))},
      {"norm", cube, ROW(norm(x[0], 2, {0, 2}) + norm(x[0], 3))},
      {"cosine_similarity",
       {{3, 4}, {4}},
       ROW(cosine_similarity(x[0], x[1])),
       ROW(matmul(normalize(x[0]), normalize(x[1], 2, 0)))},
      {"prod", cube, ROW(prod(x[0], 1)),
       ROW(select(x[0], 1, 0) * select(x[0], 1, 1) * select(x[0], 1, 2))},
      {"cumsum", cube, ROW(cumsum(x[0], 1)), ROW(plain::matmul(tril(ones({3, 3})), x[0]))},
      {"cumsum.long",
       {{3, 150}},
       ROW(cumsum(x[0], 1)),
       ROW(plain::matmul(x[0], triu(ones({150, 150}))))},
      {"cumsum.integers", {{3}}, ROW(x[0] * cumsum(whole({40, 3}, DType::i32), 0))},
      {"sort", cube, ROW(sort(x[0], 1).values)},
      {"argsort", {{2, 300}}, ROW(argsort(x[0], 1, true))},
      {"topk",
       {{2, 70}},
       ROW(topk(x[0], 3).indices),
       ROW(select(plain_choose(x[0]), 2, 0).to(DType::i64))},
      {"avg_pool",
       {{2, 5, 4, 3}},
       ROW(avg_pool2d(x[0], {3, 2}, {.stride = {2, 1}, .padding = {1, 0}})),
       ROW(plain::conv2d(x[0], full({3, 1, 3, 2}, 1, DType::f64),
                         {.stride = {2, 1}, .padding = {1, 0}, .groups = 3}) /
           6)},
      {"max_pool", {{2, 6, 3}}, ROW(max_pool1d(x[0], 2)), ROW(max(reshape(x[0], {2, 3, 2, 3}), 2))},
      {"sum.integers", {{3}}, ROW(x[0] * sum(whole({3, 9}, DType::i32), 1))},
  };
}

OpCase conv_case(const char* name, const Shape& input, const Shape& weight,
                 const ConvOptions& options) {
  return {name,
          {input, weight, {weight[0]}},
          ROW(conv1d(x[0], x[1], x[2], options)),
          ROW(plain::conv1d(x[0], x[1], options) + x[2])};
}

OpCase conv2d_case(const char* name, const Shape& input, const Shape& weight,
                   const Conv2dOptions& options) {
  return {name,
          {input, weight, {weight[0]}},
          ROW(conv2d(x[0], x[1], x[2], options)),
          ROW(plain::conv2d(x[0], x[1], options) + x[2])};
}

Cases products() {
  return {
      {"matmul",
       {{2, 1, 3, 4}, {3, 4, 2}},
       ROW(matmul(x[0], x[1])),
       ROW(plain::matmul(x[0], x[1]))},
      {"matmul.transposed",
       {{4, 3}, {5, 4}},
       ROW(matmul(transpose(x[0]), transpose(x[1]))),
       ROW(plain::matmul(transpose(x[0]), transpose(x[1])))},
      {"matmul.vectors", {{4}, {2, 4, 3}, {3}}, ROW(matmul(matmul(x[0], x[1]), x[2]))},
      {"linear", {{2, 3, 4}, {5, 4}, {5}}, ROW(linear(x[0], x[1], x[2]))},
      {"linear.shared",
       {{3, 4}, {5, 4}, {5, 4}},
       ROW(linear(x[0], x[1]) * linear(x[0], x[2])),
       ROW(plain::matmul(x[0], transpose(x[1])) * plain::matmul(x[0], transpose(x[2])))},
      {"linear.tiled",
       {{67, 300}, {131, 300}, {131}},
       ROW(linear(x[0], x[1], x[2])),
       ROW(plain::matmul(x[0], transpose(x[1])) + x[2])},
      {"linear.few_rows",
       {{7, 37}, {20, 37}, {20}},
       ROW(linear(x[0], x[1], x[2])),
       ROW(plain::matmul(x[0], transpose(x[1])) + x[2])},
      {"linear.packed_rows",
       {{37, 19}, {20, 19}, {20}},
       ROW(linear(transpose(contiguous(transpose(x[0]))), x[1], x[2])),
       ROW(plain::matmul(x[0], transpose(x[1])) + x[2])},
      conv_case("conv1d", {2, 12, 3}, {4, 3, 3}, {.stride = 2}),
      conv_case("conv1d.grouped", {2, 7, 4}, {6, 2, 4}, {.padding = 2, .groups = 2}),
      conv_case("conv1d.dilated", {1, 17, 2}, {3, 2, 3},
                {.stride = 3, .padding = 1, .dilation = 2}),
      conv_case("conv1d.depthwise", {2, 6, 5}, {5, 1, 5}, {.padding = 2, .groups = 5}),
      conv_case("conv1d.sparse", {1, 13, 2}, {2, 2, 2}, {.stride = 5, .padding = 3}),
      conv_case("conv1d.long", {2, 4300, 2}, {5, 2, 5}, {.stride = 2, .padding = 1}),
      conv_case("conv1d.depthwise_long", {2, 150, 19}, {19, 1, 9}, {.padding = 4, .groups = 19}),
      conv2d_case("conv2d", {2, 5, 6, 2}, {3, 2, 3, 3}, {.stride = {2, 2}, .padding = {1, 1}}),
      conv2d_case("conv2d.uneven", {1, 6, 7, 4}, {2, 2, 2, 3},
                  {.stride = {1, 3}, .padding = {0, 2}, .dilation = {2, 2}, .groups = 2}),
      conv2d_case("conv2d.depthwise", {2, 5, 4, 3}, {3, 1, 3, 3},
                  {.stride = {2, 2}, .padding = {1, 1}, .groups = 3}),
      conv2d_case("conv2d.pointwise", {2, 3, 4, 3}, {2, 3, 1, 1}, {}),
      {"conv_transpose1d",
       {{2, 4, 3}, {3, 2, 3}, {2}},
       ROW(conv_transpose1d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .output_padding = 1})),
       ROW(plain::conv1d(flatten(pad(unsqueeze(x[0], 2), 2, 0, 1), 1, 2),
                         flip(transpose(x[1], 0, 1), 2), {.padding = 1}) +
           x[2])},
      {"conv_transpose2d",
       {{1, 3, 3, 4}, {4, 1, 2, 2}},
       ROW(conv_transpose2d(
           x[0], x[1], {},
           {.stride = {1, 2}, .output_padding = {1, 2}, .groups = 2, .dilation = {2, 3}}))},
      {"einsum",
       {{2, 3, 4}, {2, 5, 4}},
       ROW(einsum("...qd,...kd->kq...", x)),
       ROW(permute(plain::matmul(x[0], transpose(x[1])), {2, 1, 0}))},
      conv_case("conv1d.wide", {1, 70, 96}, {100, 96, 3}, {.stride = 2}),
  };
}

OpCase group_norm_case(const char* name, const Shape& shape, int64_t groups,
                       const Lengths& lengths) {
  return {
      name,
      {shape, {shape[2]}, {shape[2]}},
      ROW(group_norm(x[0], groups, x[1], x[2], 0.01, lengths)),
      ROW(mask_by_length(plain::group_norm(x[0], groups, 0.01, lengths) * x[1] + x[2], lengths))};
}

Cases norms() {
  const auto layer = ROW(layer_norm(x[0], x[1], x[2], 0.01));
  const auto plain_layer = ROW(plain::standardize(x[0], 0.01) * x[1] + x[2]);
  return {
      {"softmax",
       {{2, 5, 3}},
       ROW(softmax(x[0], 1)),
       ROW(transpose(plain::softmax(transpose(x[0]))))},
      {"softmax.long", {{3, 1500}}, ROW(softmax(x[0])), ROW(plain::softmax(x[0]))},
      {"log_softmax", {{3, 19}}, ROW(log_softmax(x[0])), ROW(log(plain::softmax(x[0])))},
      {"layer_norm", {{2, 3, 11}, {11}, {11}}, layer, plain_layer},
      {"layer_norm.tall", {{150, 300}, {300}, {300}}, layer, plain_layer},
      {"layer_norm.bare", {{3, 5}}, ROW(layer_norm(x[0])), ROW(plain::standardize(x[0], 1e-5))},
      {"layer_norm.before_sum",
       {{5, 16}},
       ROW(layer_norm(x[0]) + x[0]),
       ROW(plain::standardize(x[0], 1e-5) + x[0])},
      {"rms_norm",
       {{3, 11}, {11}},
       ROW(rms_norm(x[0], x[1], 0.01)),
       ROW(x[0] * rsqrt(mean(square(x[0]), -1, true) + 0.01) * x[1])},
      group_norm_case("group_norm", {3, 5, 6}, 2, {5, 0, 3}),
      group_norm_case("group_norm.long", {2, 600, 37}, 37, {430, 600}),
      {"batch_norm",
       {{2, 4, 3}, {3}, {3}},
       ROW(batch_norm(x[0], x[1], x[2], 0.01, {4, 2}).output),
       ROW(reshape(
           pad(plain::group_norm(slice(reshape(x[0], {1, 8, 3}), 1, 0, 6), 3, 0.01, {6}) * x[1] +
                   x[2],
               1, 0, 2),
           {2, 4, 3}))},
      {"batch_norm.given",
       {{4, 3}, {3}, {3}, {3}},
       ROW(batch_norm_with(x[0], x[1], positive(x[1]), x[2], x[3], 0.01)),
       ROW((x[0] - x[1]) / sqrt(positive(x[1]) + 0.01) * x[2] + x[3])},
      {"weight_norm",
       {{4, 3, 5}, {1, 1, 5}},
       ROW(weight_norm(x[0], x[1])),
       ROW(x[1] * x[0] / sqrt(sum(square(x[0]), {0, 1}, true)))},
  };
}

OpCase ctc_case(const char* name, const Shape& shape, const Targets& targets,
                const Lengths& lengths) {
  const CtcOptions options{.lengths = lengths, .blank = 2, .reduction = Reduction::none};
  return {name,
          {shape},
          ROW(ctc_loss(x[0], targets, options)),
          ROW(plain::ctc_loss(x[0], targets, options))};
}

Cases losses() {
  const auto labels = [] { return tensor<int64_t>({3, ignore_label, 0, 18}, {2, 2}); };
  const auto picked = [=](const Tensor& scores) {
    return sum(one_hot(maximum(labels(), 0), 19) * scores, -1) * (labels() >= 0);
  };
  const auto many_labels = [] {  // for three blocks of rows
    std::vector<int64_t> ids(21);
    for (size_t i = 0; i < ids.size(); ++i)
      ids[i] = i % 5 == 1 ? ignore_label : static_cast<int64_t>(i * i % 19);
    return tensor(ids, {3, 7});
  };
  std::vector<int64_t> long_target(40);
  for (size_t i = 0; i < long_target.size(); ++i)
    long_target[i] = 3 + static_cast<int64_t>(i * i % 3);
  const std::vector<Shape> pair{{3, 4}, {3, 4}};
  return {
      {"cross_entropy",
       {{2, 2, 19}},
       ROW(cross_entropy(x[0], labels())),
       ROW(-sum(picked(log(plain::softmax(x[0])))) / 3)},
      {"cross_entropy.smoothed",
       {{2, 2, 19}},
       ROW(cross_entropy(x[0], labels(), {.weight = arange(1, 20), .label_smoothing = 0.2})),
       ROW(sum(cross_entropy(x[0], one_hot(maximum(labels(), 0), 19),
                             {.weight = arange(1, 20),
                              .reduction = Reduction::none,
                              .label_smoothing = 0.2}) *
               (labels() >= 0)) /
           24)},
      {"smooth_l1_loss", pair, ROW(smooth_l1_loss(x[0], x[1], Reduction::none, 1.5))},
      {"kl_div", pair, ROW(kl_div(x[0], positive(x[1]), Reduction::batchmean))},
      {"linear_cross_entropy",
       {{3, 7, 4}, {19, 4}, {19}},
       ROW(linear_cross_entropy(x[0], x[1], x[2], many_labels())),
       ROW(cross_entropy(linear(x[0], x[1], x[2]), many_labels()))},
      {"nll_loss",
       {{2, 2, 19}},
       ROW(nll_loss(x[0], labels(), Reduction::none)),
       ROW(-picked(x[0]))},
      {"mse_loss", pair, ROW(mse_loss(x[0], x[1]))},
      {"l1_loss", pair, ROW(l1_loss(x[0], x[1], Reduction::sum))},
      {"binary_cross_entropy", pair,
       ROW(binary_cross_entropy_with_logits(x[0], x[1], Reduction::none)),
       ROW(-x[1] * log(sigmoid(x[0])) - (1 - x[1]) * log(1 - sigmoid(x[0])))},
      ctc_case("ctc_loss", {3, 7, 4}, {{1, 1, 3}, {}, {0, 3}}, {7, 3, 2}),
      ctc_case("ctc_loss.long", {1, 90, 6}, {long_target}, {88}),
  };
}

/// Three rows of two heads, which read a cache of four slots in no order.
OpCase cached_attention_case(const char* name, int64_t size, const Lengths& lengths) {
  const int64_t keys = lengths[0];
  const auto slots = [=] { return randint(0, 4, {3, keys}); };
  const auto from_ops = [=](const Tensors& x) {
    const Tensor index = expand(reshape(slots(), {3, 1, keys, 1}), {3, 2, keys, size});
    const auto rows = [&](const Tensor& cache) {
      return flatten(transpose(gather(cache, 0, index), 1, 2), 2);
    };
    const AttentionOptions options{
        .heads = 2, .key_lengths = lengths, .scale = 0.3, .bias = unsqueeze(transpose(x[3]), 1)};
    const Tensor out = plain::attention(reshape(x[0], {3, 1, -1}), rows(x[1]), rows(x[2]), options);
    return reshape(out, x[0].shape()).detach();
  };
  return {name,
          {{3, 2, size}, {4, 2, keys + 1, size}, {4, 2, keys + 1, size}, {keys, 2}},
          ROW(cached_attention(x[0], {x[1], x[2], slots(), tensor(lengths)}, transpose(x[3]), 0.3)),
          from_ops};
}

Cases recurrent() {
  return {
      {"lstm_cell",
       {{1, 76}, {1, 76}, {1, 19}},
       ROW(concat(lstm_step(x[0], x[1], x[2]))),
       ROW(concat(plain::lstm_step(x[0], x[1], x[2])))},
      {"gru_cell",
       {{3, 15}, {3, 15}, {3, 5}},
       ROW(gru_step(x[0], x[1], x[2])[0]),
       ROW(plain::gru_step(x[0], x[1], x[2]))},
  };
}

Cases decoding() {
  const ChooseArgs::Sampling sampling{0.7F, 0.8F, 20, {5, 6}};
  return {
      cached_attention_case("cached_attention", 5, {9, 0, 4}),
      cached_attention_case("cached_attention.wide", 68, {19, 3, 16}),
      cached_attention_case("cached_attention.long", 36, {270, 256, 1}),
      {"choose", {{2, 300}}, ROW(choose(x[0], 3)), ROW(plain_choose(x[0]))},
      {"choose.sampled", {{2, 45}}, ROW(choose(x[0], 3, sampling))},
  };
}

Tensor adamw_step(const Tensors& x) {
  const Tensor weight = copy_as(x[0], x[0].dtype());
  const Tensor mean = copy_as(x[2], compute_type(x[0].dtype()));
  const Tensor squares = square(copy_as(x[3], mean.dtype()));
  const AdamWArgs::Entry entry{
      view_of(weight), view_of(x[1]), view_of(mean), view_of(squares), 0.1, 0.2, 0.3, 0.4};
  backend_of(weight).adamw({{&entry, 1}, 0.9, 0.8, 0.01});
  return concat({weight, mean, squares});
}

Tensor plain_adamw_step(const Tensors& x) {
  const Tensor mean = 0.9 * x[2] + 0.1 * x[1];
  const Tensor squares = 0.8 * square(x[3]) + 0.2 * square(x[1]);
  return concat({x[0] * (1 - 0.1 * 0.2) - 0.1 * (mean / 0.3) / (sqrt(squares / 0.4) + 0.01), mean,
                 squares})
      .detach();
}

Tensor scaled_together(const Tensors& x) {
  const Tensor a = copy_as(x[0], x[0].dtype()), b = copy_as(x[1], x[1].dtype());
  backend_of(a).scale({std::array{view_of(a), view_of(b)}, 0.3});
  return concat({a, b});
}

Tensor squares_together(const Tensors& x) {
  const Tensor sums = empty({2}, compute_type(x[0].dtype()), x[0].device());
  backend_of(sums).sum_squares({std::array{view_of(x[0]), view_of(x[1])}, view_of(sums)});
  return sum(sums);
}

Cases random_and_updates() {
  return {
      {"dropout", {{3, 11}}, ROW(dropout(x[0], 0.3)), ROW(plain::dropout(x[0], 0.3))},
      {"dropout_add",
       {{3, 1300}, {3, 1300}},
       ROW(dropout_add(x[0], x[1], 0.1)),
       ROW(plain::dropout(x[0], 0.1) + x[1])},
      {"arange", {{1}}, ROW(arange(-3, 400, 0.25, x[0].dtype()))},
      {"uniform", {{1}}, ROW(uniform({1030}, -1, 3, x[0].dtype()))},
      {"normal", {{1}}, ROW(normal({1030}, 1, 2, x[0].dtype()))},
      {"adamw", {{1100}, {1100}, {1100}, {1100}}, adamw_step, plain_adamw_step},
      {"scale", {{1100}, {7}}, scaled_together, ROW((concat(x) * 0.3).detach())},
      {"sum_squares", {{1100}, {7}}, squares_together, ROW(sum(square(concat(x))).detach())},
  };
}

}  // namespace

Cases op_cases() {
  Cases all;
  for (const auto family : {elementwise, layout, reductions, products, norms, attention_cases,
                            recurrent, losses, decoding, random_and_updates}) {
    for (OpCase& op_case : family()) all.push_back(std::move(op_case));
  }
  return all;
}

Tensors random_inputs(const OpCase& op_case) {
  Tensors inputs;
  for (const Shape& shape : op_case.shapes)
    inputs.push_back(uniform(shape, -2, 2, DType::f64, cpu()));
  return inputs;
}

}  // namespace encore::internal
