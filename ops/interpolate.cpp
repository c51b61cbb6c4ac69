#include <algorithm>
#include <cmath>

#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/index.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/interpolate.h>
#include <encore/ops/view.h>

namespace encore {

namespace {

/// Keys' cubic convolution kernel, with PyTorch's constant.
double cubic_weight(double distance) {
  constexpr double a = -0.75;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

/// `step` is the distance in the input between neighbours in the result.
Tensor nearest(const Tensor& x, int dim, int64_t size, double step, bool exact) {
  std::vector<int64_t> positions(size);
  for (int64_t i = 0; i < size; ++i) {
    // In f32, as in PyTorch, since the rounding decides where a run of copies ends.
    const float place = (static_cast<float>(i) + (exact ? 0.5F : 0.0F)) * static_cast<float>(step);
    positions[i] = std::min(static_cast<int64_t>(place), x.size(dim) - 1);
  }
  return index_select(x, dim, tensor(positions, x.device()));
}

/// A weighted sum of each place's two or four neighbours.
Tensor blended(const Tensor& x, int dim, int64_t size, double step,
               const InterpolateOptions& options) {
  const int reach = options.mode == Interpolation::cubic ? 2 : 1;
  const int64_t last = x.size(dim) - 1;
  if (options.align_corners)
    step = static_cast<double>(last) / static_cast<double>(std::max<int64_t>(size - 1, 1));
  const double centre = options.align_corners ? 0 : 0.5;
  Shape column{size};
  for (int later = dim + 1; later < x.rank(); ++later) column.push_back(1);
  Tensor total;
  for (int neighbour = 1 - reach; neighbour <= reach; ++neighbour) {
    std::vector<int64_t> positions(size);
    std::vector<float> weights(size);
    for (int64_t i = 0; i < size; ++i) {
      const double place = (static_cast<double>(i) + centre) * step - centre;
      const double position = std::floor(place) + neighbour, distance = std::abs(place - position);
      positions[i] = std::clamp<int64_t>(static_cast<int64_t>(position), 0, last);
      weights[i] = static_cast<float>(reach == 2 ? cubic_weight(distance) : 1 - distance);
    }
    const Tensor term =
        index_select(x, dim, tensor(positions, x.device())) * tensor(weights, column, x.device());
    total = total.defined() ? total + term : term;
  }
  return total;
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const int axes = x.rank() - 2;
  const size_t given = options.size.size() + options.scale_factor.size();
  if (axes < 1 || options.size.empty() == options.scale_factor.empty() ||
      (given != 1 && given != static_cast<size_t>(axes))) {
    fail("interpolate: give a size or a scale_factor for the dimensions of ", x.shape(),
         " between the batch and the channels");
  }
  const bool blends = options.mode >= Interpolation::linear;
  if (blends) internal::check_floating("interpolate", x);
  if (options.align_corners && !blends) fail("interpolate: align_corners is for linear and cubic");
  const Autocast off(std::nullopt);
  Tensor out = blends ? x.to(compute_type(x.dtype())) : x;
  for (int dim = axes; dim >= 1; --dim) {
    const size_t i = given == 1 ? 0 : dim - 1;
    const auto length = static_cast<double>(x.size(dim));
    const double size = options.size.empty() ? std::floor(length * options.scale_factor[i])
                                             : static_cast<double>(options.size[i]);
    if (!(size >= 1 && size < 0x1p53) || length == 0)
      fail("interpolate: cannot resize dimension ", dim, " of ", x.shape(), " to ", size);
    if (size == length && (options.mode != Interpolation::cubic || !options.size.empty())) continue;
    const double step = options.size.empty() ? 1 / options.scale_factor[i] : length / size;
    const auto count = static_cast<int64_t>(size);
    out = blends ? blended(out, dim, count, step, options)
                 : nearest(out, dim, count, step, options.mode == Interpolation::nearest_exact);
  }
  return out.to(x.dtype());
}

}  // namespace encore
