// Graves et al., 2006, with logarithms. A target of n labels has 2n + 1 states: blanks at the even
// ones and labels at the odd.

#include <cmath>
#include <limits>

#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

constexpr double impossible = -std::numeric_limits<double>::infinity();

double log_add(double a, double b, double c = impossible) {
  const double top = std::max({a, b, c});
  if (top == impossible) return a + b + c;  // keeps a NaN
  return top + std::log(std::exp(a - top) + std::exp(b - top) + std::exp(c - top));
}

template <class T>
class Row {
 public:
  Row(const CtcArgs& args, int64_t row)
      : args_(args),
        row_(row),
        frames_(args.lengths[row]),
        classes_(args.log_probs.shape[2]),
        states_(2 * (args.label_offsets[row + 1] - args.label_offsets[row]) + 1) {}

  /// Leaves frame t's forward variables in line `t % lines`, and returns the log-likelihood.
  double run_forward(int64_t lines) const {
    if (frames_ == 0) return impossible;
    for (int64_t t = 0; t < frames_; ++t) {
      double* now = line(t % lines);
      const double* before = line((t + lines - 1) % lines);
      for (int64_t s = 0; s < states_; ++s) {
        const double start = s < 2 ? 0 : impossible;
        const double arrival = t == 0 ? start
                                      : log_add(before[s], s > 0 ? before[s - 1] : impossible,
                                                can_skip_to(s) ? before[s - 2] : impossible);
        now[s] = arrival + log_probs(t)[label(s)];
      }
    }
    const double* last = line((frames_ - 1) % lines);
    return log_add(last[states_ - 1], states_ > 1 ? last[states_ - 2] : impossible);
  }

  void write_gradient() const {
    const int64_t time = args_.log_probs.shape[1];
    const double likelihood = run_forward(time);
    const int64_t frames = likelihood == impossible ? 0 : frames_;
    const double scale = *data_if<T>(args_.dloss, row_);
    const Rows<double> grads(args_.dlogits, classes_);
    for (int64_t t = frames; t < time; ++t) grads.write_zeros(row_ * time + t);
    for (int64_t t = frames - 1; t >= 0; --t) {
      double* now = line(time + t % 2);
      const double* after = line(time + (t + 1) % 2);
      grads.write(row_ * time + t, [&](double* grad) {
        for (int64_t c = 0; c < classes_; ++c) grad[c] = std::exp(double{log_probs(t)[c]}) * scale;
        for (int64_t s = 0; s < states_; ++s) {
          const double end = s >= states_ - 2 ? 0 : impossible;
          const double onward = t == frames - 1
                                    ? end
                                    : log_add(after[s], s + 1 < states_ ? after[s + 1] : impossible,
                                              can_skip_to(s + 2) ? after[s + 2] : impossible);
          grad[label(s)] -= std::exp(line(t)[s] + onward - likelihood) * scale;
          now[s] = onward + log_probs(t)[label(s)];
        }
      });
    }
  }

 private:
  int64_t label(int64_t state) const {
    return state % 2 == 0 ? args_.blank : args_.labels[args_.label_offsets[row_] + state / 2];
  }
  /// A blank may be left out between two labels that differ.
  bool can_skip_to(int64_t state) const {
    return state >= 2 && state < states_ && label(state) != label(state - 2);
  }
  const T* log_probs(int64_t t) const {
    return data_if<T>(args_.log_probs, (row_ * args_.log_probs.shape[1] + t) * classes_);
  }
  double* line(int64_t index) const {
    const Shape& shape = args_.workspace.shape;
    return static_cast<double*>(args_.workspace.data) + (row_ * shape[1] + index) * shape[2];
  }

  const CtcArgs& args_;
  int64_t row_, frames_, classes_, states_;
};

}  // namespace

void CpuBackend::ctc(const CtcArgs& args) {
  with_float_type(args.log_probs.dtype, [&]<class T>(T) {
    parallel_for(args.log_probs.shape[0], [&](int64_t row) {
      const double likelihood = Row<T>(args, row).run_forward(2);
      *data_if<T>(args.loss, row) = likelihood == impossible ? T(0) : T(-likelihood);
    });
  });
}

void CpuBackend::ctc_grad(const CtcArgs& args) {
  with_float_type(args.log_probs.dtype, [&]<class T>(T) {
    parallel_for(args.log_probs.shape[0], [&](int64_t row) { Row<T>(args, row).write_gradient(); });
  });
}

}  // namespace encore::internal::cpu_kernels
