// Connectionist temporal classification. A block takes a row through time, with its threads across
// the states: a blank before, between and after the labels. All sums are of logarithms, in double.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>

namespace encore::internal::gpu {
namespace {

constexpr double impossible = -static_cast<double>(INFINITY);

struct Ctc {
  Array log_probs;
  double* workspace;  // [batch, steps, width]
  const int64_t *lengths, *labels, *label_offsets;
  int64_t batch, time, classes, steps, width, blank;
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

/// One row of the batch.
struct Lattice {
  const Ctc& ctc;
  int64_t row, frames, first_label, states;

  __device__ Lattice(const Ctc& all, int64_t index)
      : ctc(all),
        row(index),
        frames(global(all.lengths + index)),
        first_label(global(all.label_offsets + index)),
        states(2 * (global(all.label_offsets + index + 1) - first_label) + 1) {}

  __device__ int64_t class_of(int64_t state) const {
    return state % 2 == 0 ? ctc.blank : global(ctc.labels + first_label + state / 2);
  }
  /// The place of a class in `log_probs` and `dlogits`.
  __device__ int64_t place(int64_t t, int64_t symbol) const {
    return (row * ctc.time + t) * ctc.classes + symbol;
  }
  __device__ double emission(int64_t t, int64_t state) const {
    return ctc.log_probs[place(t, class_of(state))];
  }
  __device__ double& cell(int64_t step, int64_t state) const {
    return global(ctc.workspace + (row * ctc.steps + step) * ctc.width + state);
  }
  /// Sums the cells of `step` that a path may pass to or from `state`: itself, its neighbour in
  /// `direction`, and the one beyond if that is another class.
  __device__ double sum_neighbours(int64_t step, int64_t state, int64_t direction) const {
    const int64_t near = state + direction, far = near + direction;
    const double a = cell(step, state);
    double b = impossible, c = impossible;
    if (near >= 0 && near < states) b = cell(step, near);
    if (far >= 0 && far < states && class_of(far) != class_of(state)) c = cell(step, far);
    const double largest = fmax(a, fmax(b, c));
    const double shift = largest == impossible ? 0 : largest;
    return shift + log(exp(a - shift) + exp(b - shift) + exp(c - shift));
  }
};

/// Leaves frame `t`'s forward sums in step `t % steps`, and returns the log-likelihood.
__device__ inline double forward_sums(const Lattice& lattice) {
  if (lattice.frames == 0) return impossible;
  const int64_t steps = lattice.ctc.steps;
  for (int64_t t = 0; t < lattice.frames; ++t) {
    for (int64_t s = threadIdx.x; s < lattice.states; s += blockDim.x) {
      const double start = s < 2 ? 0 : impossible;
      const double before = t == 0 ? start : lattice.sum_neighbours((t - 1) % steps, s, -1);
      lattice.cell(t % steps, s) = before + lattice.emission(t, s);
    }
    __syncthreads();
  }
  return lattice.sum_neighbours((lattice.frames - 1) % steps, lattice.states - 1, -1);
}

__global__ void ctc_kernel(const __grid_constant__ Ctc ctc, Array loss) {
  for (int64_t row = blockIdx.x; row < ctc.batch; row += gridDim.x) {
    const double total = forward_sums(Lattice(ctc, row));
    if (threadIdx.x == 0) loss.set(row, total == impossible ? 0 : static_cast<float>(-total));
  }
}

/// Leaves the probability of each state at frame `t` in step `t`, and in `counted` the frames of
/// each row that have a gradient. The last two steps take turns to hold the backward sums.
__global__ void ctc_occupancy_kernel(const __grid_constant__ Ctc ctc, int64_t* counted) {
  for (int64_t row = blockIdx.x; row < ctc.batch; row += gridDim.x) {
    const Lattice lattice(ctc, row);
    const double total = forward_sums(lattice);
    const int64_t frames = total == impossible ? 0 : lattice.frames;
    if (threadIdx.x == 0) global(counted + row) = frames;
    for (int64_t t = frames - 1; t >= 0; --t) {
      __syncthreads();
      for (int64_t s = threadIdx.x; s < lattice.states; s += blockDim.x) {
        const double end = s >= lattice.states - 2 ? 0 : impossible;
        const double after =
            t == frames - 1 ? end : lattice.sum_neighbours(ctc.time + (t + 1) % 2, s, 1);
        lattice.cell(ctc.time + t % 2, s) = after + lattice.emission(t, s);
        lattice.cell(t, s) = exp(lattice.cell(t, s) + after - total);
      }
    }
  }
}

/// The gradient as if no class were in the target.
__global__ void ctc_all_classes_kernel(const __grid_constant__ Ctc ctc, const int64_t* counted,
                                       Array dloss, Array dlogits) {
  for (int64_t i = first_item(); i < ctc.batch * ctc.time * ctc.classes; i += item_step()) {
    const int64_t t = i / ctc.classes % ctc.time, row = i / ctc.classes / ctc.time;
    dlogits.set(i, t < global(counted + row) ? expf(ctc.log_probs[i]) * dloss[row] : 0);
  }
}

/// The first state of each class in the target sums that class's states, and writes its gradient.
__global__ void ctc_target_classes_kernel(const __grid_constant__ Ctc ctc, const int64_t* counted,
                                          Array dloss, Array dlogits) {
  for (int64_t i = first_item(); i < ctc.batch * ctc.time * ctc.width; i += item_step()) {
    const int64_t state = i % ctc.width, t = i / ctc.width % ctc.time;
    const Lattice lattice(ctc, i / ctc.width / ctc.time);
    if (t >= global(counted + lattice.row) || state >= lattice.states) continue;
    const int64_t symbol = lattice.class_of(state);
    int64_t first = 0;
    while (lattice.class_of(first) != symbol) ++first;
    if (first != state) continue;
    double occupancy = 0;
    for (int64_t s = state; s < lattice.states; ++s) {
      if (lattice.class_of(s) == symbol) occupancy += lattice.cell(t, s);
    }
    const int64_t place = lattice.place(t, symbol);
    const double probability = exp(static_cast<double>(ctc.log_probs[place]));
    dlogits.set(place, static_cast<float>(probability - occupancy) * dloss[lattice.row]);
  }
}

Grid block_per_lattice(const Ctc& ctc) { return {ctc.batch, threads_for(ctc.width, max_threads)}; }

}  // namespace

void ctc(Context& context, const CtcArgs& args) {
  const Ctc p = stage(context, args);
  launch(context, "ctc", ctc_kernel, block_per_lattice(p), p, args.loss);
}

void ctc_grad(Context& context, const CtcArgs& args) {
  const Ctc p = stage(context, args);
  auto* counted = context.scratch<int64_t>(p.batch);
  const int64_t frames = p.batch * p.time;
  launch(context, "ctc_grad", ctc_occupancy_kernel, block_per_lattice(p), p, counted);
  launch(context, "ctc_grad", ctc_all_classes_kernel, thread_per_item(frames * p.classes), p,
         counted, args.dloss, args.dlogits);
  launch(context, "ctc_grad", ctc_target_classes_kernel, thread_per_item(frames * p.width), p,
         counted, args.dloss, args.dlogits);
}

}  // namespace encore::internal::gpu
