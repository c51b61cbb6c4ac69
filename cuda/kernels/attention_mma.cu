// Attention in bf16 and f16 on tensor cores. One kernel template has four roles. In each, a block
// owns all that it writes and finds the scores for itself, so nothing is added atomically.

#include <encore/cuda/kernels/attention_mma_bias.cuh>
#include <encore/cuda/kernels/attention_mma_sweep.cuh>

namespace encore::internal::gpu {
namespace mma {
namespace {

template <DType Half, int Head>
ENCORE_INLINE void attend(const Job& job, const Spot& at) {
  using Work = Tile<Role::forward, Half, Head>;
  const Attention& p = job.p;
  load_queries<Role::forward, Head>(job, job.buffers, at);
  Square out[Head / square]{};
  float maximum[2] = {minus_infinity, minus_infinity}, sum[2] = {};
  sweep<Role::forward, Half, Head>(job, at, true, [&](const Work& work) {
    typename Work::Piece weights{};
    work.find_scores(0, weights);
    float top[2] = {minus_infinity, minus_infinity}, shift[2], rescale[2];
    Work::for_elements(
        [&](int n, int e) { top[half_of(e)] = fmaxf(top[half_of(e)], weights[n][e]); });
    ENCORE_UNROLL
    for (int r = 0; r < 2; ++r) {
      top[r] = fmaxf(maximum[r], job.late_scale * across_lanes<row_lanes>(top[r], Max{}));
      shift[r] = shift_for(top[r]);
      rescale[r] = quick_exp(maximum[r] - shift[r]);
      maximum[r] = top[r];
      sum[r] *= rescale[r];
    }
    ENCORE_UNROLL
    for (Square& sums : out) {
      ENCORE_UNROLL
      for (int e = 0; e < Square::count; ++e) sums[e] *= rescale[half_of(e)];
    }
    Work::for_elements([&](int n, int e) {
      weights[n][e] = work.exponential(weights[n][e], shift[half_of(e)]);
      sum[half_of(e)] += weights[n][e];
    });
    if (p.dropout.threshold == 0) return work.add_weighted(out, 0, weights, work.in.v);
    ENCORE_UNROLL
    for (int n = 0; n < Work::squares; ++n) {
      add_rows<Half, Work::stride>(out, rounded<Half>(weights[n], work.keep_masks(n)),
                                   Work::rows(work.in.v, n * square));
    }
  });
  float factors[2];
  ENCORE_UNROLL
  for (int r = 0; r < 2; ++r) {
    const float total = across_lanes<row_lanes>(sum[r], Sum{});
    factors[r] = total == 0 ? 0 : static_cast<float>(p.dropout.scale) / total;
    if (const int i = Work::own(2 * r); column_of(0) == 0 && at.query + i < p.queries)
      p.logsumexp.at<float>(first_query(p, at) + i) = shift_for(maximum[r]) + logf(total);
  }
  store_rows<Half, Head>(job, out, {factors[0], factors[1]},
                         rows_of(p.out, at, at.query, job.buffers.q), queries_from(p, at));
}

/// Adds the lane's share of `dout · out` for its two queries: the diagonal of a product.
template <DType Half, int Head>
ENCORE_INLINE void add_output_dots(const Job& job, const Spot& at, float (&deltas)[2]) {
  using Work = Tile<Role::queries, Half, Head>;
  const Buffers& in = job.buffers;
  load_rows<Head>(job, queries_from(job.p, at), rows_of(job.p.out, at, at.query, in.k));
  finish_copies();
  __syncthreads();
  Square dots[1]{};
  const int first = warp_index() * square;
  add_dots<Half, Head, Work::stride>(dots, Work::rows(in.dout, first), Work::rows(in.k, first));
  ENCORE_UNROLL
  for (int e = 0; e < Square::count; ++e)
    deltas[half_of(e)] += row_of(e) == column_of(e) ? dots[0][e] : 0;
  __syncthreads();  // keys take the place of `out`
}

template <DType Half, int Head>
ENCORE_INLINE void find_query_grads(const Job& job, int64_t task) {
  const Spot at = spot_of_task(job.p, task, false);
  using Work = Tile<Role::queries, Half, Head>;
  const Backward& p = job.p;
  load_queries<Role::queries, Head>(job, job.buffers, at);
  Square dq[Head / square]{}, dq_for_positions[Head / square]{};
  BiasLine bias;
  float(&deltas)[2] = bias.sums;  // the first pass borrows the registers
  const bool sums_deltas = at.length <= most_summed_keys;
  if (!sums_deltas) add_output_dots<Half, Head>(job, at, deltas);
  // The first pass finds the deltas. As a loop, the two share their code.
  ENCORE_NO_UNROLL
  for (int pass = 0; pass < 2; ++pass) {
    if (pass == 0 ? sums_deltas : job.first.array || job.second.array) {
      sweep<Role::queries, Half, Head>(job, at, pass == 0 || !sums_deltas, [&](const Work& work) {
        ENCORE_NO_UNROLL
        for (int first = 0; first < tile; first += Work::squares * square) {
          typename Work::Piece weights{}, dscores{};
          work.find_grads(first, weights, dscores);
          if (pass == 0) {
            Work::for_elements([&](int n, int e) { deltas[half_of(e)] += dscores[n][e]; });
          } else {
            work.add_weighted(dq, first, dscores, work.in.k);
            if (job.second.array || job.bias_sums != nullptr) work.share(first, dscores);
          }
        }
        if (pass == 1 && job.second.array) work.add_table_rows(dq_for_positions);
        if (pass == 1 && job.bias_sums != nullptr) {
          __syncthreads();
          work.add_diagonals(warp_index() * square, bias.sums);
          bias.advance(job, task);
          work.add_diagonals(tile + warp_index() * square, bias.sums);
        }
      });
    }
    if (pass == 1) break;
    ENCORE_UNROLL
    for (int r = 0; r < 2; ++r) {
      const float delta = across_lanes<row_lanes>(deltas[r], Sum{});
      deltas[r] = 0;
      if (const int i = Work::own(2 * r); column_of(0) == 0 && at.query + i < p.queries) {
        shared(buffer<float>(job.buffers.deltas) + i) = delta;
        global(p.deltas + (first_query(p, at) + i)) = delta;
      }
    }
  }
  while (job.bias_sums != nullptr && bias.first < bias_line(p)) bias.advance(job, task);
  const auto store = [&](const Square(&sums)[Head / square], const Strided& to) {
    if (!to.array) return;
    store_rows<Half, Head>(job, sums, {p.scale, p.scale}, rows_of(to, at, at.query, job.buffers.q),
                           queries_from(p, at));
  };
  if (job.second.array.data != job.first.array.data) {
    store(dq_for_positions, job.second);
  } else {
    ENCORE_UNROLL
    for (int i = 0; i < Head / square * Square::count; ++i)
      dq[i / Square::count][i % Square::count] +=
          dq_for_positions[i / Square::count][i % Square::count];
  }
  store(dq, job.first);
}

template <DType Half, int Head>
ENCORE_INLINE void find_key_grads(const Job& job, const Spot& at) {
  using Work = Tile<Role::keys, Half, Head>;
  const Attention& p = job.p;
  load_keys<Head>(job, job.buffers, at);
  Square dk[Head / square]{}, dv[Head / square]{};
  sweep<Role::keys, Half, Head>(job, at, false, [&](const Work& work) {
    ENCORE_NO_UNROLL
    for (int first = 0; first < tile; first += Work::squares * square) {
      typename Work::Piece weights{}, dscores{};
      work.find_grads(first, weights, dscores);
      work.add_weighted(dv, first, weights, work.in.dout);
      work.add_weighted(dk, first, dscores, work.in.q);
      if (p.position_q) work.share(first, dscores);
    }
    if (p.position_q) work.add_table_rows(dk);
  });
  const auto store = [&](const Square(&sums)[Head / square], float factor, const Strided& to) {
    if (!to.array) return;
    const float2 factors{at.key + Work::own(0) < at.length ? factor : 0,
                         at.key + Work::own(2) < at.length ? factor : 0};
    store_rows<Half, Head>(job, sums, factors, key_rows_of(p, to, at, job.buffers.k),
                           static_cast<int>(p.keys) - at.key);
  };
  store(dk, p.scale, job.first);
  store(dv, static_cast<float>(p.dropout.scale), job.second);
}

/// A warp sums for 16 rows of each half of the window, and a block for one slice of the features.
template <DType Half, int Head>
ENCORE_INLINE void find_window_grads(const Job& job, int64_t task) {
  using Work = Tile<Role::windows, Half, Head>;
  const Attention& p = job.p;
  const Windows& windows = job.windows;
  const Windows::Task own = windows.task(p, task);
  const int64_t ahead = windows.key_minus_query(p, own.diagonal);
  const Spot at = spot_of(p, own.part, own.head, ahead < 0 ? -ahead : 0, ahead < 0 ? 0 : ahead);
  load_window<Head>(job, job.buffers, at);
  Square of_k[2][slice / square]{}, of_q[2][slice / square]{};
  float of_bias[2][2]{};
  sweep<Role::windows, Half, Head>(job, at, false, [&](const Work& work) {
    ENCORE_NO_UNROLL
    for (int first = 0; first < tile; first += Work::squares * square) {
      typename Work::Piece weights{}, dscores{};
      if (!work.is_idle()) work.find_grads(first, weights, dscores);
      work.share(first, dscores);
    }
    __syncthreads();
    const auto add = [&](auto& sums, const Square& grads, int offset, int strip) {
      add_rows<Half, Work::stride, true>(sums, rounded<Half>(grads),
                                         Work::rows(offset, strip * square) + own.feature);
    };
    ENCORE_UNROLL
    for (int side = 0; side < 2; ++side) {
      const int first = side * tile + warp_index() * square;
      if (windows.of_bias != nullptr) work.add_diagonals(first, of_bias[side]);
      if (windows.of_k != nullptr) {
        work.template for_strips_that_meet<false>(first, [&](const Square& grads, int strip) {
          add(of_k[side], grads, work.in.q_for_positions, strip);
        });
      }
      if (windows.of_q == nullptr) continue;
      work.template for_strips_that_meet<true>(
          first, [&](const Square& grads, int strip) { add(of_q[side], grads, work.in.k, strip); });
    }
  });
  ENCORE_UNROLL
  for (int side = 0; side < 2; ++side) {
    ENCORE_UNROLL
    for (int e = 0; e < Square::count; e += 2) {
      const int64_t row =
          windows.row(p, own.part, own.head, own.diagonal, side * tile + Work::own(e));
      ENCORE_UNROLL
      for (int n = 0; n < slice / square; ++n) {
        const int feature = own.feature + n * square + column_of(e);
        const auto store = [&](float* to, const Square& sums) {
          if (to == nullptr || feature >= windows.width) return;
          global(reinterpret_cast<float2*>(to + (row * windows.width + feature))) = {sums[e],
                                                                                     sums[e + 1]};
        };
        store(windows.of_k, of_k[side][n]);
        store(windows.of_q, of_q[side][n]);
      }
      if (e >= 4) continue;
      const float sum = across_lanes<row_lanes>(of_bias[side][half_of(e)], Sum{});
      if (windows.of_bias != nullptr && own.feature + column_of(0) == 0)
        global(windows.of_bias + row) = sum;
    }
  }
}

constexpr int64_t most_positions = 1 << 29;

/// The usual job has heads of 64 in wide pieces, each with its own keys, no window, and scores
/// that are bare products.
bool is_usual(const Job& job) {
  return job.p.size == 64 && job.has_whole_heads && !job.has_terms && !job.p.position_bias &&
         job.late_scale == job.p.scale && job.p.group == 1 && !job.p.has_window();
}

/// The same job, with all that `is_usual` implies as constants. The compiler then drops the tests,
/// and the sums, that only other jobs need.
template <Role R>
ENCORE_INLINE Job as_usual(Job job) {
  job.p.size = 64;
  job.p.group = 1;
  job.p.least_ahead = -2 * most_positions;
  job.granule = 8;
  job.has_whole_heads = true;
  job.has_terms = false;
  job.p.position_rows = nullptr;
  job.p.position_q.data = job.p.position_bias.data = job.bias_sums = nullptr;
  if (R == Role::queries) job.second.array.data = nullptr;
  job.buffers.q_for_positions = job.buffers.q;
  job.late_scale = job.p.scale;
  return job;
}

/// A block does one task. A loop over several would hold more in registers than there are.
template <Role R, DType Half, int Head, bool Usual>
__global__ void __launch_bounds__(threads, R == Role::forward && Head == 64 ? 3 : 2)
    attention_mma_kernel(const __grid_constant__ Job given, const int64_t first_task) {
  const int64_t task = first_task + blockIdx.x;
  const Job usual = as_usual<R>(given);
  const Job& job = Usual ? usual : given;
  if constexpr (!targets_tensor_cores) {
    // `fits_tensor_cores` has refused.
  } else if constexpr (R == Role::forward) {
    attend<Half, Head>(job, spot_of_task(job.p, task, false));
  } else if constexpr (R == Role::queries) {
    find_query_grads<Half, Head>(job, task);
  } else if constexpr (R == Role::keys) {
    if (job.bias_sums != nullptr && first_task == 0) add_up_bias_lines(job);
    find_key_grads<Half, Head>(job, spot_of_task(job.p, task, true));
  } else {
    find_window_grads<Half, Head>(job, task);
  }
}

int padded_head(const Attention& p) { return p.size <= 64 ? 64 : 128; }

/// Lays out the job's buffers, and returns their bytes.
int lay_out(Job& job, Role role, int stages) {
  const Attention& p = job.p;
  const int row_bytes = 2 * (padded_head(p) == 64 ? row_stride<64> : row_stride<128>);
  const bool lends_q =
      !p.position_k || (p.q.array.data == p.q_for_positions.array.data &&
                        std::ranges::equal(p.q.strides, p.q_for_positions.strides));
  const bool is_backward = role != Role::forward;
  const bool shares = role == Role::windows || (role == Role::queries && job.bias_sums != nullptr);
  const struct {
    int* offset;
    int bytes;
    bool is_needed, moves;
  } buffers[] = {
      {&job.buffers.q, tile * row_bytes, true, queries_move(role)},
      {&job.buffers.q_for_positions, tile * row_bytes, !lends_q, queries_move(role)},
      {&job.buffers.dout, tile * row_bytes, is_backward, queries_move(role)},
      {&job.buffers.logsumexp, tile * 4, is_backward, queries_move(role)},
      {&job.buffers.deltas, tile * 4, is_backward, queries_move(role)},
      {&job.buffers.k, tile * row_bytes, true, keys_move(role)},
      {&job.buffers.v, tile * row_bytes, true, keys_move(role)},
      {&job.buffers.position_k, window * row_bytes, bool{p.position_k}, window_moves(role)},
      {&job.buffers.position_q, window * row_bytes, bool{p.position_q}, window_moves(role)},
      {&job.buffers.position_bias, window * 4, bool{p.position_bias}, window_moves(role)},
      {&job.buffers.keeps, tile * tile / 8, p.dropout.threshold > 0, true},
      {&job.buffers.terms, tile * terms_stride * 4, job.has_terms || shares, false}};
  int bytes = 0;
  const auto place = [&](bool moving) {
    const int start = bytes;
    for (const auto& buffer : buffers) {
      if (buffer.moves != moving) continue;
      *buffer.offset = bytes;
      bytes += buffer.is_needed ? buffer.bytes : 0;
    }
    return bytes - start;
  };
  place(false);
  job.stage_bytes = (stages - 1) * place(true);
  if (lends_q) job.buffers.q_for_positions = job.buffers.q;
  return bytes + job.stage_bytes;
}

Job job_of(const Backward& p, const View& first = {}, const View& second = {},
           const Scratch& scratch = {}) {
  const bool has_terms = p.bias.array || p.position_k || p.position_q;
  // A power of two scales without rounding, so a row's largest score less itself is still zero.
  int exponent = 0;
  const bool scales_late = !has_terms && !p.position_bias && std::frexp(p.scale, &exponent) == 0.5F;
  Job job{scratch, p, first, second,    Keeps(p.dropout),         {},
          0,       0, false, has_terms, scales_late ? p.scale : 1};
  auto bits = static_cast<uintptr_t>(p.size) * 2;
  for (const Array& x : {p.position_k, p.position_q}) bits |= reinterpret_cast<uintptr_t>(x.data);
  for (const Strided& x :
       {p.q, p.k, p.v, p.out, p.q_for_positions, p.dout, job.first, job.second}) {
    if (!x.array) continue;
    bits |= reinterpret_cast<uintptr_t>(x.array.data) |
            (x.strides[0] | x.strides[1] | x.strides[2]) * 2;
  }
  job.granule = bits % 16 == 0 ? 8 : bits % 8 == 0 ? 4 : 1;
  job.has_whole_heads = job.granule == 8 && p.size == padded_head(p);
  return job;
}

int shared_limit(const Context& context) {
  return static_cast<int>(context.properties().sharedMemPerBlockOptin);
}

template <Role R, DType Half>
auto* kernel_for(const Job& job) {
  if constexpr (R != Role::windows) {
    if (is_usual(job)) return attention_mma_kernel<R, Half, 64, true>;
  }
  return padded_head(job.p) == 64 ? attention_mma_kernel<R, Half, 64, false>
                                  : attention_mma_kernel<R, Half, 128, false>;
}

template <Role R>
void run(Context& context, const char* name, Job job, int64_t tasks) {
  // A second block on the multiprocessor hides a wait as well as a second stage does, and more.
  const int bytes = lay_out(job, R, 2 * lay_out(job, R, 2) > shared_limit(context) ? 1 : 2);
  auto* kernel = job.p.q.array.dtype == DType::bf16 ? kernel_for<R, DType::bf16>(job)
                                                    : kernel_for<R, DType::f16>(job);
  for (int64_t first = 0; first < tasks; first += max_blocks)
    launch(context, name, kernel, {tasks - first, threads, bytes}, job, first);
}

int64_t tiles_of_all_heads(const Attention& p, int64_t positions) {
  return p.batch * p.heads * ceil_div(positions, tile);
}

}  // namespace
}  // namespace mma

using namespace mma;

bool fits_tensor_cores(const Context& context, const Attention& p) {
  constexpr int64_t most_stride = INT32_MAX / mma::window;
  if (!context.has_tensor_cores() || !is_half(p.q.array.dtype) || p.size > 128 ||
      std::max({p.batch, p.heads, p.queries, p.keys}) > most_positions ||
      std::max({p.q.strides[1], p.k.strides[1], p.v.strides[1], p.q_for_positions.strides[1],
                p.out.strides[1]}) > most_stride) {
    return false;
  }
  Job largest = job_of({p, View{}, nullptr});
  return lay_out(largest, Role::windows, 1) <= shared_limit(context);
}

void attention_on_tensor_cores(Context& context, const Attention& p) {
  run<Role::forward>(context, "attention", job_of({p, View{}, nullptr}),
                     tiles_of_all_heads(p, p.queries));
}

void attention_grad_on_tensor_cores(Context& context, const Backward& p,
                                    const AttentionArgs& args) {
  const char* name = "attention_grad";
  // These grow with the square of the length. Beyond this size, a sweep draws the mask again, and
  // the bias takes the windows' pass.
  constexpr int64_t most_words = int64_t{16} << 20;
  const int64_t query_tiles = tiles_of_all_heads(p, p.queries);
  const int64_t mask_words = query_tiles * ceil_div(p.keys, mma::tile) * threads;
  const int64_t bias_words = query_tiles * bias_line(p);
  const bool has_tables = args.dposition_k || args.dposition_q, has_keys = args.dk || args.dv;
  Scratch scratch{};
  if (p.dropout.threshold > 0 && args.dq && mask_words <= most_words)
    scratch.keeps = context.scratch<uint32_t>(mask_words);
  if (args.dposition_bias && !has_tables && args.dq && has_keys && !p.has_window() &&
      bias_words <= most_words) {
    scratch.bias_sums = context.scratch<float>(bias_words);
    scratch.dposition_bias = static_cast<float*>(args.dposition_bias.data);
    scratch.adds_to_position_bias = args.adds_to_position_bias;
  }
  run<Role::queries>(context, name, job_of(p, args.dq, args.dq_for_positions, scratch),
                     query_tiles);
  if (has_keys)
    run<Role::keys>(context, name, job_of(p, args.dk, args.dv, scratch),
                    tiles_of_all_heads(p, p.keys) / p.group);
  if (!has_tables && (!args.dposition_bias || scratch.bias_sums != nullptr)) return;
  scratch.windows = make_windows(context, p, args, mma::tile);
  run<Role::windows>(context, name, job_of(p, {}, {}, scratch), scratch.windows.tasks(p));
  add_up_windows(context, p, args, scratch.windows);
}

}  // namespace encore::internal::gpu
