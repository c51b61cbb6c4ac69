#pragma once

#include <encore/tests/cuda_host/parity.h>

namespace encore::test {

/// What an attention case has beyond q, k and v.
enum AttentionTerm : unsigned {
  with_bias = 1,
  with_dropout = 2,
  with_position_k = 4,
  with_position_q = 8,
  with_position_bias = 16,
  /// Without it, q also meets `position_k`.
  with_second_q = 32,
  like_t5 = with_dropout | with_position_bias,
  like_conformer = with_dropout | with_position_k | with_second_q,
  like_deberta = with_dropout | with_position_k | with_position_q,
  with_all = 63
};

struct AttentionCase {
  int64_t queries, keys, size;
  bool causal;
  /// Which of the bias's dimensions are broadcast.
  std::array<bool, 4> shared{};
  int64_t window = INT64_MAX;
  /// How many heads have the same keys.
  int64_t group = 1;
};

/// Some of the tables' rows are read at several distances, and some at none.
inline std::vector<int64_t> position_rows(const AttentionCase& c) {
  std::vector<int64_t> rows;
  for (int64_t d = 0; d < c.queries + c.keys - 1; ++d)
    rows.push_back(std::clamp<int64_t>(d < 50 ? d : 50 + d / 3, 3, 90));
  if (c.causal) std::ranges::reverse(rows);
  return rows;
}

inline void add_positions(Trial& on, internal::AttentionArgs& args, unsigned terms) {
  const Shape q = args.q.shape, positions{92, q[2], q[3]},
              distances{q[2], q[1] + args.k.shape[1] - 1};
  const DType dtype = args.q.dtype;
  if ((terms & with_position_k) != 0) {
    args.q_for_positions = args.q;
    if ((terms & with_second_q) != 0)
      args.q_for_positions = on.strided_input(q, {q[3], q[0] * q[2] * q[3], q[0] * q[3], 1}, dtype);
    args.position_k = on.input(positions, dtype);
    const bool joins = (terms & with_second_q) == 0 && args.dq;
    args.dq_for_positions = joins ? args.dq : on.output(q, dtype);
    args.dposition_k = on.output(positions, DType::f32);
  }
  if ((terms & with_position_q) != 0) {
    args.position_q = on.input(positions, dtype);
    args.dposition_q = on.output(positions, DType::f32);
  }
  if ((terms & with_position_bias) != 0) {
    args.position_bias = on.input(distances, DType::f32);
    args.dposition_bias = on.updated(on.input(distances, DType::f32));
    args.adds_to_position_bias = args.causal;
  }
}

/// Forward and backward, on a whole row, an empty one and a half one, with NaN in their padding.
inline void run_attention(Trial& on, const AttentionCase& c, DType dtype, unsigned terms,
                          int64_t heads = 2) {
  const Shape q{3, c.queries, heads, c.size}, k{3, c.keys, heads / c.group, c.size},
      scores{3, heads, c.queries, c.keys};
  const Lengths lengths{c.keys, 0, c.keys / 2};
  const auto with_nan_padding = [&] {
    std::vector<float> values = on.noise(k.numel());
    std::fill_n(values.begin() + k.product(1, 4), k.product(1, 4), NAN);
    std::fill_n(values.rbegin(), (c.keys - lengths[2]) * k.product(2, 4), NAN);
    return on.input(values, k, dtype);
  };
  Shape stored = scores;
  for (int dim = 0; dim < 4; ++dim) stored[dim] = c.shared.at(dim) ? 1 : scores[dim];
  Shape strides = dense_strides(stored);
  for (int dim = 0; dim < 4; ++dim) strides[dim] = c.shared.at(dim) ? 0 : strides[dim];

  const bool has_bias = (terms & with_bias) != 0;
  internal::AttentionArgs args{
      on.strided_input(q, {c.queries * c.size * heads, c.size, c.queries * c.size, 1}, dtype),
      with_nan_padding(),
      with_nan_padding(),
      has_bias ? on.strided_input(scores, strides, DType::f32) : internal::View{},
      on.output(q, dtype),
      on.output({3, heads, c.queries}, DType::f32),
      on.input(q, dtype),
      on.output(q, dtype),
      on.output(k, dtype),
      on.output(k, dtype),
      has_bias ? on.updated(on.strided_input(scores, strides, DType::f32)) : internal::View{},
      lengths,
      c.causal,
      1 / std::sqrt(static_cast<double>(c.size))};
  args.window = c.window;
  if ((terms & with_dropout) != 0) args.dropout = {{1, 2}, 10000, 1.25};
  const std::vector<int64_t> rows = position_rows(c);
  if ((terms & (with_position_k | with_position_q)) != 0) args.position_rows = rows;
  add_positions(on, args, terms);
  on->attention(args);
  on->attention_grad(args);
}

}  // namespace encore::test
