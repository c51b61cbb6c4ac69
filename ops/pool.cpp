#include <algorithm>
#include <cmath>
#include <vector>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/pool.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// The windows along one dimension.
class Windows {
 public:
  Windows(std::string_view op, const Tensor& x, int dim, int64_t size, const PoolOptions& options)
      : dim_(dim), length_(x.size(dim)), size_(size), options_(options) {
    if (options_.stride == 0) options_.stride = size;
    const auto [stride, padding, dilation, ceil_mode, counts_padding] = options_;
    if (std::min({size, stride, dilation}) < 1 || std::max({size, stride, dilation}) > INT32_MAX ||
        padding < 0 || padding > size / 2) {
      fail(op, ": size ", size, ", stride ", stride, " and dilation ", dilation,
           " must be positive and below 2^31, and padding ", padding, " from 0 to half the size");
    }
    const int64_t room =
        length_ + 2 * padding - dilation * (size - 1) - 1 + (ceil_mode ? stride - 1 : 0);
    if (room < 0 || length_ == 0)
      fail(op, ": input ", x.shape(), " is too short for a window of ", size);
    count_ = room / stride + 1;
    if (ceil_mode && (count_ - 1) * stride >= length_ + padding) --count_;
  }

  Shape pooled(const Shape& shape) const { return shape.with(dim_, count_); }
  Shape whole(const Shape& shape) const { return shape.with(dim_, length_); }

  /// For each place in a window, calls `body(of_input, of_output)`. Those two functions slice a
  /// tensor to the positions that have that place, and to their windows, so padding is never made.
  void for_each_place(const auto& body) const {
    const int64_t stride = options_.stride;
    for (int64_t i = 0; i < size_; ++i) {
      const int64_t shift = i * options_.dilation - options_.padding;
      const int64_t first = ceil_div(std::max<int64_t>(-shift, 0), stride);
      const int64_t end = std::min(count_, ceil_div(std::max<int64_t>(length_ - shift, 0), stride));
      if (first >= end) continue;
      body(
          [&](const Tensor& x) {
            return slice(x, dim_, first * stride + shift, (end - 1) * stride + shift + 1, stride);
          },
          [&](const Tensor& y) { return slice(y, dim_, first, end); });
    }
  }

  /// Each average's, in a shape that broadcasts to a result of that rank.
  Tensor divisors(int rank, Device device) const {
    const int64_t extra = options_.count_include_pad ? options_.padding : 0;
    std::vector<int32_t> counts(count_);
    for (int64_t window = 0; window < count_; ++window) {
      const int64_t start = window * options_.stride - options_.padding;
      const auto places_before = [&](int64_t position) {
        return std::min(size_, ceil_div(std::max<int64_t>(position - start, 0), options_.dilation));
      };
      counts[window] = static_cast<int32_t>(places_before(length_ + extra) - places_before(-extra));
    }
    if (std::ranges::count(counts, counts[0]) == count_) counts.resize(1);
    Shape shape{std::ssize(counts)};
    for (int dim = dim_ + 1; dim < rank; ++dim) shape.push_back(1);
    return tensor(counts, shape, device);
  }

 private:
  int dim_;
  int64_t length_, size_, count_ = 0;
  PoolOptions options_;
};

/// Pools one dimension after another.
class AveragePool final : public Op {
 public:
  AveragePool(std::string_view name, std::vector<Windows> axes)
      : name_(name), axes_(std::move(axes)) {}

  std::string_view name() const override { return name_; }
  Tensors forward(const Tensors& inputs) const override {
    Tensor x = inputs[0];
    for (const Windows& axis : axes_) {
      const Tensor sums = filled(axis.pooled(x.shape()), 0, compute_type(x.dtype()), x.device());
      axis.for_each_place([&](const auto& of_input, const auto& of_output) {
        map_into(of_output(sums), Formula::add, {of_output(sums), of_input(x)});
      });
      map_into(sums, Formula::divide, {sums, axis.divisors(x.rank(), x.device())});
      x = sums;
    }
    return {dense(x, inputs[0].dtype())};
  }
  Reads reads(const Needs&) const override { return {}; }
  Tensors backward(const BackwardArgs& args) const override {
    Tensor grad = args.grad();
    for (const Windows& axis : axes_) {
      const Tensor shares = empty(grad.shape(), compute_type(grad.dtype()), grad.device());
      map_into(shares, Formula::divide, {grad, axis.divisors(grad.rank(), grad.device())});
      grad = filled(axis.whole(grad.shape()), 0, shares.dtype(), grad.device());
      axis.for_each_place([&](const auto& of_input, const auto& of_output) {
        map_into(of_input(grad), Formula::add, {of_input(grad), of_output(shares)});
      });
    }
    return {grad};
  }

 private:
  std::string_view name_;
  std::vector<Windows> axes_;
};

class MaxPool final : public Op {
 public:
  MaxPool(std::string_view name, const Windows& axis) : name_(name), axis_(axis) {}

  std::string_view name() const override { return name_; }
  Tensors forward(const Tensors& inputs) const override {
    const Tensor& x = inputs[0];
    const Tensor out = filled(axis_.pooled(x.shape()), -HUGE_VAL, x.dtype(), x.device());
    axis_.for_each_place([&](const auto& of_input, const auto& of_output) {
      map_into(of_output(out), Formula::maximum, {of_output(out), of_input(x)});
    });
    return {out};
  }
  /// The first place that has the maximum takes the window's gradient, and leaves zero.
  Tensors backward(const BackwardArgs& args) const override {
    const Tensor left = copy_as(args.grad(), args.dtype(0));
    const Tensor grad = filled(args.shape(0), 0, compute_type(left.dtype()), left.device());
    axis_.for_each_place([&](const auto& of_input, const auto& of_output) {
      const Tensor top = of_output(args.output());
      const Tensor taken =
          map_like(top, Formula::clamp_grad, {of_output(left), of_input(args.input(0)), top, top});
      map_into(of_input(grad), Formula::add, {of_input(grad), taken});
      map_into(of_output(left), Formula::subtract, {of_output(left), taken});
    });
    return {grad};
  }

 private:
  std::string_view name_;
  Windows axis_;
};

Windows over_time(std::string_view op, const Tensor& x, int64_t size, const PoolOptions& options) {
  check_floating(op, x);
  check_rank(op, x, 3, "an input of [batch, time, channels]");
  return {op, x, 1, size, options};
}

std::vector<Windows> over_both(std::string_view op, const Tensor& x,
                               const std::array<int64_t, 2>& size, const Pool2dOptions& options) {
  check_floating(op, x);
  check_rank(op, x, 4, "an input of [batch, time, width, channels]");
  const auto along = [&](int axis) {
    return Windows(op, x, axis + 1, size.at(axis),
                   {options.stride.at(axis), options.padding.at(axis), options.dilation.at(axis),
                    options.ceil_mode, options.count_include_pad});
  };
  return {along(0), along(1)};
}

}  // namespace

Tensor avg_pool1d(const Tensor& x, int64_t size, const PoolOptions& options) {
  return apply_op(AveragePool("avg_pool1d", {over_time("avg_pool1d", x, size, options)}), {x})[0];
}

Tensor avg_pool2d(const Tensor& x, const std::array<int64_t, 2>& size,
                  const Pool2dOptions& options) {
  return apply_op(AveragePool("avg_pool2d", over_both("avg_pool2d", x, size, options)), {x})[0];
}

Tensor max_pool1d(const Tensor& x, int64_t size, const PoolOptions& options) {
  return apply_op(MaxPool("max_pool1d", over_time("max_pool1d", x, size, options)), {x})[0];
}

Tensor max_pool2d(const Tensor& x, const std::array<int64_t, 2>& size,
                  const Pool2dOptions& options) {
  // The width goes first, so that a tie goes to the first in row-major order.
  const std::vector<Windows> axes = over_both("max_pool2d", x, size, options);
  return apply_op(MaxPool("max_pool2d", axes[0]), apply_op(MaxPool("max_pool2d", axes[1]), {x}))[0];
}

}  // namespace encore
