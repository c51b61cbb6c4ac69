// The cases of attention, in each of its forms, and of rotary positions.

#include <cmath>

#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/index.h>
#include <encore/ops/internal/attention.h>
#include <encore/ops/internal/op_case_table.h>
#include <encore/ops/internal/plain.h>
#include <encore/ops/join.h>
#include <encore/ops/matmul.h>
#include <encore/ops/rearrange.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore::internal {
namespace {

/// `bias` has no dimensions for a case without one.
OpCase attention_case(const char* name, const Shape& q, int64_t keys,
                      const AttentionOptions& options, const Shape& bias = {}) {
  const auto with_bias = [=](const Tensors& x) {
    AttentionOptions all = options;
    if (x.size() > 3) all.bias = x[3];
    return all;
  };
  const Shape k{q[0], keys, q[2] / options.heads * options.key_heads.value_or(options.heads)};
  OpCase made{name,
              {q, k, k},
              ROW(attention(x[0], x[1], x[2], with_bias(x))),
              ROW(plain::attention(x[0], x[1], x[2], with_bias(x)))};
  if (bias.rank() > 0) made.shapes.push_back(bias);
  return made;
}

OpCase relative_case(const char* name, const Shape& q, int64_t keys,
                     const AttentionOptions& options) {
  const auto with_positions = [=](const Tensors& x) {
    AttentionOptions all = options;
    all.q_for_positions = x[3];
    all.position_k = x[4];
    return all;
  };
  return {name,
          {q, q.with(1, keys), q.with(1, keys), q, {q[1] + keys - 1, q[2]}},
          ROW(attention(x[0], x[1], x[2], with_positions(x))),
          ROW(plain::attention(x[0], x[1], x[2], with_positions(x)))};
}

using Attend = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, const AttentionOptions&);

/// Every position term at once. The rows fall: clipped far out, then in runs, then exact.
OpCase disentangled_case(const char* name, const Shape& q, int64_t keys, AttentionOptions options,
                         Attend attend = attention) {
  const int64_t distances = q[1] + keys - 1, exact = distances / 8 + 1;
  for (int64_t d = 0; d < distances; ++d) {
    const int64_t far = std::abs(d - q[1] + 1),
                  steps = std::min({far, exact + (far - exact) / 3, 3 * exact / 2});
    options.position_rows.push_back(2 * exact + (d < q[1] ? steps : -steps));
  }
  const auto with_positions = [=](const Tensors& x) {
    AttentionOptions all = options;
    all.position_k = x[3];
    all.position_q = x[4];
    all.position_bias = x[5];
    return all;
  };
  const Shape table{4 * exact, q[2]};
  return {name,
          {q, q.with(1, keys), q.with(1, keys), table, table, {options.heads, distances}},
          ROW(attend(x[0], x[1], x[2], with_positions(x))),
          ROW(plain::attention(x[0], x[1], x[2], with_positions(x)))};
}

OpCase interleaved_case(const char* name, const Shape& qkv, const AttentionOptions& options) {
  const auto with_positions = [=](const Tensors& x) {
    AttentionOptions all = options;
    all.position_k = x[1];
    return all;
  };
  const auto part = [=](const Tensors& x, int64_t index) {
    return flatten(select(reshape(x[0], {qkv[0], qkv[1], options.heads, 3, -1}), 3, index), 2);
  };
  return {name,
          {qkv, {2 * qkv[1] - 1, qkv[2] / 3}},
          ROW(interleaved_attention(x[0], with_positions(x))),
          ROW(plain::attention(part(x, 0), part(x, 1), part(x, 2), with_positions(x)))};
}

Tensor attend_through_weights(const Tensor& q, const Tensor& k, const Tensor& v,
                              const AttentionOptions& options) {
  const Tensor weights = attention_with_weights(q, k, v, options).weights;
  const Tensor values = transpose(
      reshape(v, {v.size(0), v.size(1), options.key_heads.value_or(options.heads), -1}), 1, 2);
  return flatten(transpose(matmul(weights, values), 1, 2), 2);
}

/// Two heads, whose last two features do not turn. The interleaved case has positions of its own.
OpCase rotary_case(const char* name, const Shape& shape, bool interleaved) {
  const int64_t features = shape[2] / 2 - 2;
  const auto options = [=] {
    return RotaryOptions{2,           50,
                         interleaved, features,
                         3,           interleaved ? randint(0, 9, {shape[0], shape[1]}) : Tensor()};
  };
  return {name, {shape}, ROW(rotary(x[0], options())), ROW(plain::rotary(x[0], options()))};
}

}  // namespace

Cases attention_cases() {
  const AttentionOptions everything{
      .heads = 2, .key_lengths = {5, 2}, .causal = true, .dropout = 0.25};
  return {
      attention_case("attention", {2, 4, 6}, 5, {.heads = 2}),
      attention_case("attention.masked", {3, 6, 4}, 4,
                     {.heads = 2, .key_lengths = {4, 0, 3}, .causal = true}),
      attention_case("attention.dropout", {2, 3, 6}, 5, everything, {2, 3, 5}),
      attention_case("attention.key_bias", {2, 3, 4}, 4, {.heads = 2, .scale = 0.3}, {2, 1, 1, 4}),
      attention_case("attention.tiled", {2, 135, 10}, 270,
                     {.heads = 2, .key_lengths = {270, 201}, .causal = true, .dropout = 0.1},
                     {135, 270}),
      relative_case("attention.relative", {2, 3, 6}, 5, everything),
      relative_case("attention.relative_tiled", {2, 140, 6}, 265,
                    {.heads = 2, .key_lengths = {265, 90}, .dropout = 0.1}),
      disentangled_case("attention.disentangled", {2, 4, 6}, 5, everything),
      disentangled_case("attention.disentangled_tiled", {2, 140, 4}, 275,
                        {.heads = 2, .key_lengths = {275, 40}, .dropout = 0.1}),
      disentangled_case("attention.disentangled_weights", {2, 4, 6}, 5, everything,
                        attend_through_weights),
      attention_case("attention.grouped", {2, 3, 8}, 4,
                     {.heads = 4, .key_lengths = {4, 3}, .dropout = 0.25, .key_heads = 2},
                     {4, 3, 4}),
      attention_case("attention.window", {2, 6, 4}, 5,
                     {.heads = 2, .key_lengths = {5, 2}, .window = 1}),
      attention_case(
          "attention.window_tiled", {2, 150, 12}, 290,
          {.heads = 3, .key_lengths = {290, 170}, .dropout = 0.1, .key_heads = 1, .window = 21}),
      disentangled_case("attention.window_relative", {1, 140, 4}, 140,
                        {.heads = 2, .causal = true, .window = 40}),
      {"attention.window_weights",
       {{2, 5, 6}, {2, 5, 3}, {2, 5, 3}},
       ROW(attend_through_weights(x[0], x[1], x[2], {.heads = 2, .key_heads = 1, .window = 1})),
       ROW(plain::attention(x[0], x[1], x[2], {.heads = 2, .key_heads = 1, .window = 1}))},
      rotary_case("rotary", {2, 5, 12}, false),
      rotary_case("rotary.interleaved", {2, 5, 12}, true),
      rotary_case("rotary.wide", {2, 3, 84}, false),
      attention_case("attention.large_head", {1, 5, 256}, 9, {}),
      {"attention.strided",
       {{2, 3, 12}},
       ROW(attention(slice(x[0], 2, 0, 4), slice(x[0], 2, 4, 8), slice(x[0], 2, 4, 12, 2),
                     {.heads = 2})),
       ROW(plain::attention(slice(x[0], 2, 0, 4), slice(x[0], 2, 4, 8), slice(x[0], 2, 4, 12, 2),
                            {.heads = 2}))},
      interleaved_case("attention.interleaved", {2, 4, 12},
                       {.heads = 2, .key_lengths = {4, 2}, .dropout = 0.25}),
      interleaved_case("attention.interleaved_tiled", {1, 70, 48}, {.heads = 2}),
      {"attention.weights",
       {{2, 3, 6}, {2, 5, 6}, {2, 5, 6}},
       ROW(attend_through_weights(x[0], x[1], x[2], everything)),
       ROW(plain::attention(x[0], x[1], x[2], everything))},
  };
}

}  // namespace encore::internal
