// Softmax, and the cross-entropy that is built on it.

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

/// `log(sum(exp(x)))` as `top + log_sum`, apart so that a large `top` costs no precision.
template <class T>
struct LogSumExp {
  LogSumExp(int64_t n, const T* x) : top(max_of(n, x)) {
    if (top == minus_infinity<T>) {
      top = 0;
    } else {
      log_sum = std::log(sum_of(
          n, [top = top](auto v) { return exp(v - top); }, x));
    }
  }

  T top, log_sum = 0;
};

template <class T>
void softmax_row(int64_t n, const T* x, T* y) {
  const T top = max_of(n, x);
  if (top == minus_infinity<T>) return void(std::fill_n(y, n, T(0)));
  transform(
      n, y, [=](auto v) { return exp(v - top); }, x);
  const T scale = 1 / sum_of(n, y);
  transform(
      n, y, [=](auto v) { return v * scale; }, y);
}

template <class T>
void log_softmax_row(int64_t n, const T* x, T* y) {
  const LogSumExp<T> total(n, x);
  transform(
      n, y, [=](auto v) { return v - total.top - total.log_sum; }, x);
}

/// Calls `body(T{}, begin, end)` on ranges of the rows of `view`.
template <class Body>
void for_rows(const View& view, const Body& body) {
  with_float_type(view.dtype, [&](auto zero) {
    for_ranges(view.shape[0], view.shape[1],
               [&](int64_t begin, int64_t end) { body(zero, begin, end); });
  });
}

}  // namespace

void CpuBackend::softmax(const SoftmaxArgs& args) {
  const int64_t n = args.x.shape[1];
  for_rows(args.x, [&]<class T>(T, int64_t begin, int64_t end) {
    const Rows<T> xs(args.x, n);
    const Rows<T> ys(args.y, n);
    for (int64_t row = begin; row < end; ++row) {
      ys.write(row, [&](T* y) {
        (args.logarithm ? log_softmax_row<T> : softmax_row<T>)(n, xs.read(row), y);
      });
    }
  });
}

void CpuBackend::softmax_grad(const SoftmaxArgs& args) {
  const int64_t n = args.y.shape[1];
  for_rows(args.y, [&]<class T>(T, int64_t begin, int64_t end) {
    const Rows<T> ys(args.y, n);
    const Rows<T> dys(args.dy, n);
    const Rows<T> dxs(args.dx, n);
    for (int64_t row = begin; row < end; ++row) {
      const T* y = ys.read(row);
      const T* dy = dys.read(row);
      dxs.write(row, [&](T* dx) {
        if (args.logarithm) {
          const T total = sum_of(n, dy);
          transform(
              n, dx, [=](auto v, auto g) { return g - exp(v) * total; }, y, dy);
        } else {
          const T total = sum_of(n, times, y, dy);
          transform(
              n, dx, [=](auto v, auto g) { return v * (g - total); }, y, dy);
        }
      });
    }
  });
}

void CpuBackend::cross_entropy(const CrossEntropyArgs& args) {
  const int64_t n = args.logits.shape[1];
  for_rows(args.logits, [&]<class T>(T, int64_t begin, int64_t end) {
    const Rows<T> logits(args.logits, n);
    for (int64_t row = begin; row < end; ++row) {
      T& loss = *data_if<T>(args.loss, row);
      T& logsumexp = *data_if<T>(args.logsumexp, row);
      loss = logsumexp = 0;
      const int64_t label = *data_if<int64_t>(args.labels, row);
      if (label < 0) continue;
      const T* x = logits.read(row);
      const LogSumExp<T> total(n, x);
      logsumexp = total.top + total.log_sum;
      loss = total.top - x[label] + total.log_sum;
    }
  });
}

void CpuBackend::cross_entropy_grad(const CrossEntropyArgs& args) {
  const int64_t n = args.logits.shape[1];
  for_rows(args.logits, [&]<class T>(T, int64_t begin, int64_t end) {
    const Rows<T> logits(args.logits, n);
    const Rows<T> grads(args.dlogits, n);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t label = *data_if<int64_t>(args.labels, row);
      if (label < 0) {
        grads.write_zeros(row);
        continue;
      }
      const T logsumexp = *data_if<T>(args.logsumexp, row);
      const T scale = *data_if<T>(args.dloss, row);
      grads.write(row, [&](T* dx) {
        transform(
            n, dx, [=](auto v) { return exp(v - logsumexp) * scale; }, logits.read(row));
        dx[label] -= scale;
      });
    }
  });
}

}  // namespace encore::internal::cpu_kernels
