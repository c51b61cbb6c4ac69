// Connectionist temporal classification. A block takes a row through time, with its threads across
// the states: a blank before, between and after the labels.
//
// The logarithms of the sums grow with time, so they are doubles. Only their differences go through
// `exp` and `log`, in float: most GPUs are 64 times slower in double.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/span.cuh>

namespace encore::internal::gpu {
namespace {

constexpr double impossible = -static_cast<double>(INFINITY);

/// In a trained model, probabilities are near 1 and nearly cancel. There, this keeps their
/// differences from 1 to a float's precision.
ENCORE_INLINE double probability_of(double logarithm) {
  const auto x = static_cast<float>(logarithm);
  return x > -0.5F ? 1 + double{expm1f(x)} : double{expf(x)};
}

struct Ctc {
  Array log_probs;
  double* workspace;  // [batch, steps, width]
  const int64_t *lengths, *labels, *label_offsets;
  int64_t batch, time, classes, steps, width, blank;

  /// Two lines of sums take turns. Those too long for shared memory are the last two steps.
  ENCORE_PORTABLE int line_bytes() const {
    const int64_t bytes = 2 * width * int64_t{sizeof(double)};
    return bytes <= unasked_shared_bytes ? static_cast<int>(bytes) : 0;
  }
};

Ctc stage(Context& context, const CtcArgs& args) {
  return {args.log_probs,
          static_cast<double*>(args.workspace.data),
          context.stage(args.lengths),
          context.stage(args.labels),
          context.stage(args.label_offsets),
          args.log_probs.shape[0],
          args.log_probs.shape[1],
          args.log_probs.shape[2],
          args.workspace.shape[1],
          args.workspace.shape[2],
          args.blank};
}

struct State {
  int64_t index, symbol;
  /// Whether a path may skip the neighbour, for the state beyond.
  bool skips;
};

/// One row of the batch.
struct Lattice {
  const Ctc& ctc;
  int64_t row, frames, first_label, states;

  ENCORE_INLINE Lattice(const Ctc& all, int64_t index)
      : ctc(all),
        row(index),
        frames(global(all.lengths + index)),
        first_label(global(all.label_offsets + index)),
        states(2 * (global(all.label_offsets + index + 1) - first_label) + 1) {}

  ENCORE_INLINE bool has(int64_t s) const { return s >= 0 && s < states; }
  ENCORE_INLINE int64_t class_of(int64_t s) const {
    return s % 2 == 0 || !has(s) ? ctc.blank : global(ctc.labels + (first_label + s / 2));
  }
  ENCORE_INLINE State state(int64_t s, int direction) const {
    const int64_t symbol = class_of(s), far = s + int64_t{2} * direction;
    return {s, symbol, has(far) && class_of(far) != symbol};
  }
  ENCORE_INLINE double& cell(int64_t step, int64_t s) const {
    return global(ctc.workspace + ((row * ctc.steps + step) * ctc.width + s));
  }
  ENCORE_INLINE double& line(int64_t t, int64_t s) const {
    if (ctc.line_bytes() == 0) return cell(ctc.steps - 2 + t % 2, s);
    return shared(reinterpret_cast<double*>(dynamic_shared()) + (t % 2 * ctc.width + s));
  }

  /// The logarithm of the sum over the states at frame `t` that a path may pass to or from this
  /// one: itself, and one or two in `direction`.
  ENCORE_INLINE double sum_neighbours(int64_t t, const State& own, int direction) const {
    const int64_t near = own.index + direction, far = near + direction;
    const double a = line(t, own.index);
    double b = line(t, has(near) ? near : own.index), c = line(t, has(far) ? far : own.index);
    if (!has(near)) b = impossible;
    if (!own.skips) c = impossible;
    const double larger = a < b ? b : a, largest = larger < c ? c : larger;
    const double shift = largest == impossible ? 0 : largest;
    const auto share = [&](double x) { return expf(static_cast<float>(x - shift)); };
    return largest + log1pf(share(a < b ? a : b) + share(larger < c ? larger : c));
  }

  /// Sums over the paths from the end that lies in `direction`. Calls `body(t, state, sum,
  /// emission)`, where the sum lacks frame `t`'s own emission. The whole block calls it.
  template <class Body>
  ENCORE_INLINE void sweep(int direction, const Body& body) const {
    const State first = state(thread_index(), direction);
    for (int64_t step = 0; step < frames; ++step) {
      const int64_t t = direction < 0 ? step : frames - 1 - step;
      for (int64_t s = thread_index(); s < states; s += thread_count()) {
        const State own = s == first.index ? first : state(s, direction);
        const double emission =
            ctc.log_probs.at<float>((row * ctc.time + t) * ctc.classes + own.symbol);
        const double at_end = has(s + int64_t{2} * direction) ? impossible : 0;
        const double sum = step == 0 ? at_end : sum_neighbours(t + direction, own, direction);
        line(t, s) = sum + emission;
        body(t, s, sum, emission);
      }
      __syncthreads();
    }
  }

  /// If it `keeps`, frame `t`'s forward sums are left in step `t`. The whole block calls it.
  ENCORE_INLINE double log_likelihood(bool keeps) const {
    if (frames == 0) return impossible;
    sweep(-1, [&](int64_t t, int64_t s, double sum, double emission) {
      if (keeps) cell(t, s) = sum + emission;
    });
    const double total = sum_neighbours(frames - 1, {states - 1, ctc.blank, false}, -1);
    __syncthreads();  // the next sweep overwrites the lines
    return total;
  }
};

__global__ void __launch_bounds__(max_threads, 1)
    ctc_kernel(const __grid_constant__ Ctc ctc, Array loss) {
  for (int64_t row = blockIdx.x; row < ctc.batch; row += gridDim.x) {
    const double total = Lattice(ctc, row).log_likelihood(false);
    if (threadIdx.x == 0) loss.set(row, total == impossible ? 0 : static_cast<float>(-total));
  }
}

/// Leaves the probability of each state at frame `t` in step `t`, and in `counted` the frames of
/// each row that have a gradient.
__global__ void __launch_bounds__(max_threads, 1)
    ctc_occupancy_kernel(const __grid_constant__ Ctc ctc, int64_t* counted) {
  for (int64_t row = blockIdx.x; row < ctc.batch; row += gridDim.x) {
    const Lattice lattice(ctc, row);
    const double total = lattice.log_likelihood(true);
    if (threadIdx.x == 0) global(counted + row) = total == impossible ? 0 : lattice.frames;
    if (total == impossible) continue;
    lattice.sweep(1, [&](int64_t t, int64_t s, double sum, double) {
      const double before = lattice.cell(t, s);
      lattice.cell(t, s) = probability_of(before + sum - total);
    });
  }
}

/// Adds each state's probability at frame `t` to the sum of its class, in the order of the states,
/// where that is one of the pack from `first_class`. The whole block calls it.
ENCORE_INLINE void sum_by_class(const Lattice& lattice, int64_t t, int64_t first_class,
                                double (&sums)[pack_size]) {
  ENCORE_SHARED(int64_t[max_threads], symbols);
  ENCORE_SHARED(double[max_threads], shares);
  for (int64_t first = 0; first < lattice.states; first += thread_count()) {
    const int64_t count = smaller(thread_count(), lattice.states - first);
    if (thread_index() < count) {
      shared(&symbols[thread_index()]) = lattice.class_of(first + thread_index());
      shared(&shares[thread_index()]) = lattice.cell(t, first + thread_index());
    }
    __syncthreads();
    for (int i = 0; i < count; ++i) {
      const int64_t own = shared(&symbols[i]) - first_class;
      const double share = shared(&shares[i]);
      if (own < 0 || own >= pack_size) continue;
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) sums[j] += j == own ? share : 0;
    }
    __syncthreads();
  }
}

/// A block takes a frame.
__global__ void __launch_bounds__(max_threads)
    ctc_grad_kernel(const __grid_constant__ Ctc ctc, const Spans frames, const int64_t* counted,
                    Array dloss, Array dlogits) {
  for (int64_t frame = blockIdx.x; frame < frames.rows; frame += gridDim.x) {
    const Lattice lattice(ctc, frame / ctc.time);
    const int64_t t = frame % ctc.time;
    if (t >= global(counted + lattice.row)) {
      frames.for_pieces(frame, [&](const Piece& piece, bool) { piece.store(dlogits, {}); });
      continue;
    }
    const float scale = dloss[lattice.row];
    for (int64_t first = 0; first < frames.pieces(); first += thread_count()) {
      const Piece piece = frames.piece(frame, first + thread_index());
      Pack pack = piece.load(ctc.log_probs);
      double occupancy[pack_size]{};
      sum_by_class(lattice, t, piece.first - frame * ctc.classes, occupancy);
      ENCORE_UNROLL
      for (int j = 0; j < pack_size; ++j) {
        pack[j] = scale * (occupancy[j] == 0
                               ? expf(pack[j])
                               : static_cast<float>(probability_of(pack[j]) - occupancy[j]));
      }
      piece.store(dlogits, pack);
    }
  }
}

Grid block_per_lattice(const Ctc& ctc) {
  return {ctc.batch, threads_for(ctc.width, max_threads), ctc.line_bytes()};
}

}  // namespace

void ctc(Context& context, const CtcArgs& args) {
  const Ctc p = stage(context, args);
  launch(context, "ctc", ctc_kernel, block_per_lattice(p), p, args.loss);
}

void ctc_grad(Context& context, const CtcArgs& args) {
  const Ctc p = stage(context, args);
  auto* counted = context.scratch<int64_t>(p.batch);
  const Spans frames(p.batch * p.time, p.classes, {args.log_probs, args.dlogits});
  launch(context, "ctc_grad", ctc_occupancy_kernel, block_per_lattice(p), p, counted);
  launch(context, "ctc_grad", ctc_grad_kernel, frames.grid(), p, frames, counted, args.dloss,
         args.dlogits);
}

}  // namespace encore::internal::gpu
