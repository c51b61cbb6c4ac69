// Attention a tile of scores at a time. Forward keeps a running maximum and sum for each query;
// backward makes each tile of weights again from the scores and `logsumexp`.

#include <encore/ops/cpu/kernels/attention_tile.h>
#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/product.h>
#include <encore/ops/cpu/kernels/random.h>

namespace encore::internal::cpu_kernels {
namespace {

/// Under a narrow window, a tall tile would be mostly outside it.
int64_t tile_height(const AttentionArgs& args) {
  return args.window <= key_tile / 2 ? query_tile / 4 : query_tile;
}

/// One head of one row of the batch.
template <class T>
class Head {
 public:
  Head(const AttentionArgs& args, int64_t row, int64_t head)
      : args_(args),
        row_(row),
        head_(head),
        queries_(args.q.shape[1]),
        valid_queries_(args.query_lengths.empty() ? queries_ : args.query_lengths[row]),
        keys_(args.k.shape[1]),
        size_(args.q.shape[3]),
        first_query_((row * args.q.shape[2] + head) * queries_) {}

  void forward(int64_t query) const {
    const int64_t height = std::min(tile_height(args_), queries_ - query);
    const int64_t queries = std::clamp<int64_t>(valid_queries_ - query, 0, height);
    const Scratch<T> scores(queries * score_stride);
    const Accumulator<T> out = accumulator(args_.out, query, height);
    std::fill_n(data_if<T>(args_.logsumexp, first_query_ + query), height, T(0));
    T tops[query_tile];
    T sums[query_tile]{};
    std::fill_n(tops, queries, minus_infinity<T>);
    const Tile all = seen_part({query, queries, 0, keys_});
    for (int64_t key = all.key; queries > 0 && key < all.key + all.keys; key += key_tile) {
      const Tile tile{query, queries, key, std::min(key_tile, all.key + all.keys - key)};
      score(tile, scores.data());
      for (int64_t i = 0; i < queries; ++i) {
        T* weights = &scores[i * score_stride];
        const T top = std::max(top_of(tile.keys, weights), tops[i]);
        const T shift = top == minus_infinity<T> ? T(0) : top;
        const T shrink = key > all.key && top != tops[i] ? std::exp(tops[i] - shift) : T(1);
        transform(
            tile.keys, weights, [=](auto s) { return exp(s - shift); }, weights);
        sums[i] = sums[i] * shrink + sum_of(tile.keys, weights);
        tops[i] = top;
        if (shrink != 1) scale_line(out.data() + i * out.stride(), shrink);
        if (T factors[key_tile]; dropout_line(tile, i, factors)) {
          transform(tile.keys, weights, times, weights, factors);
        }
      }
      multiply_add(out.data(), out.stride(), queries, size_, tile.keys,
                   {scores.data(), score_stride}, key_matrix(args_.v, key));
    }
    for (int64_t i = 0; i < queries; ++i) {
      if (sums[i] != 0) scale_line(out.data() + i * out.stride(), 1 / sums[i]);
      *data_if<T>(args_.logsumexp, first_query_ + query + i) = tops[i] + std::log(sums[i]);
    }
    out.store();
  }

  /// Takes a group of heads, from this one on, whose keys and values are the same.
  void backward_of_group() const {
    const int64_t key_head = head_ / args_.group();
    const auto sums = [&](const View& view) {
      return Accumulator<T>(view, offset(view, 0, key_head), view ? keys_ : 0, size_,
                            view.strides[1]);
    };
    const Accumulator<T> dk = sums(args_.dk), dv = sums(args_.dv);
    for (int64_t head = head_; head < head_ + args_.group(); ++head)
      Head(args_, row_, head).backward(dk, dv);
    dk.store();
    dv.store();
  }

 private:
  void backward(const Accumulator<T>& dk, const Accumulator<T>& dv) const {
    const Scratch<T> expected(queries_);
    if (!has_one_key_tile()) find_expected(expected.data());
    const Scratch<T> weights(query_tile * score_stride);
    const Scratch<T> dscores(query_tile * score_stride);
    const Accumulator<T> dq = accumulator(args_.dq, 0, queries_);
    const bool joins = args_.dq_for_positions.data == args_.dq.data;
    const Accumulator<T> apart = accumulator(args_.dq_for_positions, 0, joins ? 0 : queries_);
    const Accumulator<T>& dq_for_positions = joins ? dq : apart;
    const auto scale = static_cast<T>(args_.scale);
    for (int64_t key = 0; key < keys_; key += key_tile) {
      for (int64_t query = 0; query < valid_queries_; query += tile_height(args_)) {
        const int64_t queries = std::min(tile_height(args_), valid_queries_ - query);
        const Tile tile = seen_part({query, queries, key, key_tile});
        if (tile.keys <= 0) continue;
        differentiate(tile, expected.data(), weights.data(), dscores.data());
        if (args_.dq_for_positions || args_.dposition_k) {
          position_term(tile, Side::queries)
              .differentiate(dscores.data(),
                             args_.dq_for_positions
                                 ? dq_for_positions.data() + query * dq_for_positions.stride()
                                 : nullptr,
                             dq_for_positions.stride());
        }
        if (args_.position_q && (args_.dk || args_.dposition_q)) {
          position_term(tile, Side::keys)
              .differentiate(dscores.data(),
                             args_.dk ? dk.data() + tile.key * dk.stride() : nullptr, dk.stride());
        }
        const Matrix ds(dscores.data(), score_stride);
        if (args_.dq) {
          multiply_add(dq.data() + query * dq.stride(), dq.stride(), queries, size_, tile.keys, ds,
                       key_matrix(args_.k, tile.key), scale);
        }
        if (args_.dk) {
          multiply_add(dk.data() + tile.key * dk.stride(), dk.stride(), tile.keys, size_, queries,
                       ds.transposed(), matrix(args_.q, query), scale);
        }
        if (args_.dv) {
          multiply_add(dv.data() + tile.key * dv.stride(), dv.stride(), tile.keys, size_, queries,
                       Matrix(weights.data(), score_stride).transposed(),
                       matrix(args_.dout, query));
        }
      }
    }
    dq.store();
    apart.store();
  }

  int64_t offset(const View& view, int64_t time, int64_t head) const {
    return row_ * view.strides[0] + time * view.strides[1] + head * view.strides[2];
  }
  int64_t offset(const View& view, int64_t time) const { return offset(view, time, head_); }
  int64_t bias_offset(const View& view, int64_t query, int64_t key) const {
    return row_ * view.strides[0] + head_ * view.strides[1] + query * view.strides[2] +
           key * view.strides[3];
  }
  Matrix matrix(const View& view, int64_t time) const {
    return {view, offset(view, time), view.strides[1]};
  }
  Matrix key_matrix(const View& view, int64_t time) const {
    return {view, offset(view, time, head_ / args_.group()), view.strides[1]};
  }
  /// Of no rows if the view is absent.
  Accumulator<T> accumulator(const View& view, int64_t time, int64_t count) const {
    return {view, offset(view, time), view ? count : 0, size_, view.strides[1]};
  }
  void scale_line(T* line, T factor) const {
    transform(
        size_, line, [=](auto x) { return x * factor; }, line);
  }

  /// Without the keys that none of its queries sees. It still starts on a block of the dropout
  /// mask.
  Tile seen_part(const Tile& tile) const {
    const int64_t first =
        std::max(tile.key, (tile.query + args_.least_ahead()) / dropout_lanes * dropout_lanes);
    const int64_t end = std::min({tile.key + tile.keys, args_.key_lengths[row_],
                                  tile.query + tile.queries + args_.most_ahead()});
    return {tile.query, tile.queries, first, end - first};
  }

  bool dropout_line(const Tile& tile, int64_t i, T* factors) const {
    if (args_.dropout.threshold == 0) return false;
    const uint64_t block = dropout_block(first_query_ + tile.query + i, tile.key, keys_);
    dropout_factors(args_.dropout, block, tile.keys, factors);
    return true;
  }

  /// Scaled scores plus bias, and -inf where a query does not see a key.
  void score(const Tile& tile, T* scores) const {
    for (int64_t i = 0; args_.bias && i < tile.queries; ++i) {
      load_line(args_.bias, bias_offset(args_.bias, tile.query + i, tile.key), tile.keys,
                args_.bias.strides[3], scores + i * score_stride);
    }
    multiply<T>({scores, score_stride, tile.queries, tile.keys, size_, matrix(args_.q, tile.query),
                 key_matrix(args_.k, tile.key).transposed(), static_cast<T>(args_.scale),
                 static_cast<bool>(args_.bias)});
    for (int64_t i = 0; args_.position_bias && i < tile.queries; ++i)
      add_to(tile.keys, scores + i * score_stride, by_distance(args_.position_bias, tile, i));
    if (args_.position_k) position_term(tile, Side::queries).add_scores(scores);
    if (args_.position_q) position_term(tile, Side::keys).add_scores(scores);
    for (int64_t i = 0; (args_.causal || args_.window < INT64_MAX) && i < tile.queries; ++i) {
      const auto column = [&](int64_t ahead) {
        return scores + i * score_stride +
               std::clamp<int64_t>(tile.query + i + ahead - tile.key, 0, tile.keys);
      };
      std::fill(scores + i * score_stride, column(args_.least_ahead()), minus_infinity<T>);
      std::fill(column(args_.most_ahead() + 1), scores + i * score_stride + tile.keys,
                minus_infinity<T>);
    }
  }

  PositionTerm<T> position_term(const Tile& tile, Side side) const {
    return {args_, head_, tile, side,
            side == Side::queries ? matrix(args_.q_for_positions, tile.query)
                                  : key_matrix(args_.k, tile.key)};
  }

  /// The position bias, or its gradient, for a query of the tile.
  T* by_distance(const View& view, const Tile& tile, int64_t i) const {
    return data_if<T>(view, head_ * view.shape[1] + tile.key - (tile.query + i) + queries_ - 1);
  }

  /// Then a tile has all that a query's mean gradient needs. That is more exact than going through
  /// `out`, which was rounded when it was stored.
  bool has_one_key_tile() const { return args_.key_lengths[row_] <= key_tile; }

  /// For each query, `dout · out`: the mean of its weights' gradients, which softmax takes off.
  void find_expected(T* expected) const {
    T out[max_head_size];
    T dout[max_head_size];
    for (int64_t i = 0; i < valid_queries_; ++i) {
      expected[i] = sum_of(size_, times, read_line(args_.out, offset(args_.out, i), size_, 1, out),
                           read_line(args_.dout, offset(args_.dout, i), size_, 1, dout));
    }
  }

  /// Writes the tile's weights, after dropout, and the gradient of its scores.
  void differentiate(const Tile& tile, const T* expected, T* weights, T* dscores) const {
    score(tile, weights);
    multiply<T>({dscores, score_stride, tile.queries, tile.keys, size_,
                 matrix(args_.dout, tile.query), key_matrix(args_.v, tile.key).transposed()});
    for (int64_t i = 0; i < tile.queries; ++i) {
      T* p = weights + i * score_stride;
      T* ds = dscores + i * score_stride;
      const T logsumexp = *data_if<T>(args_.logsumexp, first_query_ + tile.query + i);
      const T shift = logsumexp == minus_infinity<T> ? T(0) : logsumexp;
      transform(
          tile.keys, p, [=](auto s) { return exp(s - shift); }, p);
      T factors[key_tile];
      const bool drops = dropout_line(tile, i, factors);
      if (drops) transform(tile.keys, ds, times, ds, factors);
      // The weights add up to 1 only within the rounding of `logsumexp`, which large scores show.
      const T mean = has_one_key_tile()
                         ? sum_of(tile.keys, times, p, ds) / std::max(sum_of(tile.keys, p), T(0.5))
                         : expected[tile.query + i];
      transform(
          tile.keys, ds, [=](auto w, auto g) { return w * (g - mean); }, p, ds);
      if (drops) transform(tile.keys, p, times, p, factors);
      if (args_.dposition_bias) add_to(tile.keys, by_distance(args_.dposition_bias, tile, i), ds);
      if (!args_.dbias) continue;
      T* dbias = data_if<T>(args_.dbias, bias_offset(args_.dbias, tile.query + i, tile.key));
      for (int64_t j = 0; j < tile.keys; ++j) dbias[j * args_.dbias.strides[3]] += ds[j];
    }
  }

  const AttentionArgs& args_;
  int64_t row_, head_, queries_, valid_queries_, keys_, size_;
  /// Among all the queries of all heads and rows.
  int64_t first_query_;
};

}  // namespace

void CpuBackend::attention(const AttentionArgs& args) {
  const int64_t heads = args.q.shape[2];
  const int64_t tiles = ceil_div(args.q.shape[1], tile_height(args));
  const int64_t cost = std::min(args.q.shape[1], tile_height(args)) * args.k.shape[1] * 4;
  with_float_type(args.q.dtype, [&]<class T>(T) {
    for_ranges(args.q.shape[0] * heads * tiles, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        Head<T>(args, i / tiles / heads, i / tiles % heads).forward(i % tiles * tile_height(args));
      }
    });
  });
}

void CpuBackend::attention_grad(const AttentionArgs& args) {
  // Rows and heads that share a bias or positions add to one gradient, so one task takes them in
  // turn.
  const int64_t rows = args.q.shape[0];
  const int64_t heads = args.k.shape[2];
  const bool positions = args.dposition_k || args.dposition_q || args.dposition_bias;
  const int64_t row_tasks = positions || (args.dbias && args.dbias.strides[0] == 0) ? 1 : rows;
  const int64_t head_tasks = args.dbias && args.dbias.strides[1] == 0 ? 1 : heads;
  const int64_t cost = args.q.shape[1] * args.k.shape[1] * args.group() * 8;
  with_float_type(args.q.dtype, [&]<class T>(T) {
    const View bias = args.adds_to_position_bias ? View() : args.dposition_bias;
    for (const View& sums : {args.dposition_k, args.dposition_q, bias}) {
      if (sums) std::fill_n(data_if<T>(sums), sums.shape.numel(), T(0));
    }
    for_ranges(row_tasks * head_tasks, cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        for (int64_t row = task / head_tasks; row < rows; row += row_tasks) {
          for (int64_t head = task % head_tasks; head < heads; head += head_tasks) {
            Head<T>(args, row, head * args.group()).backward_of_group();
          }
        }
      }
    });
  });
}

}  // namespace encore::internal::cpu_kernels
