#include <algorithm>
#include <cmath>
#include <numeric>

#include <encore/autograd/internal/gradient.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/core/internal/offload/plan.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/train/internal/norm_meter.h>

namespace encore::internal {
namespace {

constexpr int64_t most_held = 64;

/// A table is summed by rows, so that leaving out its rows of zeros changes no bit.
int64_t chunk_of(const Tensor& parameter) {
  return is_tall(parameter.shape()) ? parameter.size(1) : SquaresArgs::usual_chunk;
}

template <class T>
std::vector<double> read_as(const Tensor& x) {
  const std::vector<T> values = x.to_vector<T>();
  return {values.begin(), values.end()};
}

}  // namespace

NormMeter::NormMeter(Tensors parameters) : parameters_(std::move(parameters)) {
  if (parameters_.empty()) return;
  DType dtype = DType::f32;
  for (const Tensor& parameter : parameters_) {
    parts_ += ceil_div(parameter.numel(), chunk_of(parameter));
    dtype = promote(dtype, parameter.dtype());
  }
  values_ = empty({parts_ + most_held}, dtype, parameters_[0].device());
}

bool NormMeter::hold(const Tensor& value) {
  if (!values_.defined() || held_ == most_held || value.device() != values_.device() ||
      promote(value.dtype(), values_.dtype()) != values_.dtype()) {
    return false;
  }
  map_into(strided(values_, {1}, {1}, parts_ + held_), Formula::copy, {strided(value, {1}, {1})});
  ++held_;
  return true;
}

int64_t NormMeter::add_up_chunks() const {
  std::vector<std::pair<int64_t, Tensor>> pieces;  // each with its chunk
  for (const Tensor& parameter : parameters_) {
    if (!has_gradient(parameter)) continue;
    Gradient& gradient = gradient_of(parameter);
    gradient.apply_factor();
    const int64_t chunk = chunk_of(parameter);
    for (const Tensor& piece : pieces_of(gradient.values, piece_size(gradient.values, chunk)))
      pieces.emplace_back(chunk, piece);
  }
  std::ranges::stable_sort(pieces, {}, [](const auto& piece) { return piece.first; });
  // From the last, so that offloading is left with those that the update needs first.
  std::ranges::reverse(pieces);
  Plan plan(values_.device());
  for (size_t i = 0; plan && i < pieces.size(); ++i) {
    plan.add(pieces[i].second);
    plan.end_stage();
  }

  int64_t done = 0, count = 0;
  std::vector<View> call;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto& [chunk, piece] = pieces[i];
    call.push_back(flat_view(piece, Access::read));
    count += ceil_div(piece.numel(), chunk);
    if (!plan && i + 1 < pieces.size() && pieces[i + 1].first == chunk) continue;
    std::ranges::reverse(call);
    done += count;
    backend_of(values_).sum_squares(
        {call, view_of(strided(values_, {count}, {1}, parts_ - done)), chunk});
    call.clear();
    count = 0;
    plan.pass_stage();
  }
  return done;
}

NormMeter::Reading NormMeter::read() const {
  if (!values_.defined()) return {};
  const int64_t parts = add_up_chunks();
  if (values_.device() == meta()) return {0, std::vector<double>(held_, NAN)};
  const Tensor wanted = strided(values_, {parts + held_}, {1}, parts_ - parts);
  // Reading floats as doubles would allocate.
  const std::vector<double> values =
      wanted.dtype() == DType::f64 ? read_as<double>(wanted) : read_as<float>(wanted);
  const auto held = values.begin() + parts;
  return {std::accumulate(values.begin(), held, 0.0), {held, values.end()}};
}

double clipping_factor(double norm, double limit) {
  constexpr double guard = 1e-6;  // as in PyTorch
  return std::min(1.0, limit / (norm + guard));
}

}  // namespace encore::internal
