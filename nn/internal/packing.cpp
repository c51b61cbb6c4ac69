#include <numeric>
#include <utility>
#include <vector>

#include <encore/autograd/op.h>
#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/internal/packing.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/gather.h>

namespace encore::internal {
namespace {

thread_local const Packing* innermost = nullptr;

/// `x`'s first two dimensions, taken as one, at each of the two-dimensional `index`.
Tensor picked(const Tensor& x, const Tensor& index) {
  const Tensor all = dense(x);
  Tensor out =
      empty(x.shape().with(0, index.size(0)).with(1, index.size(1)), x.dtype(), x.device());
  const Shape rows{x.size(0) * x.size(1), x.shape().product(2, x.rank())};
  backend_of(x).gather(
      index_arguments(strided(all, rows, dense_strides(rows)), 0, index, true, out));
  return out;
}

/// Inputs: a tensor, an index and its reverse. No position is picked twice, so the gradient is a
/// gather too.
class Repack final : public Op {
 public:
  explicit Repack(std::string_view name) : name_(name) {}

  std::string_view name() const override { return name_; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override { return {picked(inputs[0], inputs[1])}; }
  Reads reads(const Needs&) const override { return Reads().input(2); }
  Tensors backward(const BackwardArgs& args) const override {
    return {picked(args.grad(), args.input(2))};
  }

 private:
  std::string_view name_;
};

}  // namespace

bool Packing::is_worthwhile(const Lengths& lengths, int64_t time) {
  const int64_t valid = std::reduce(lengths.begin(), lengths.end());
  return valid > 0 && 8 * valid <= 7 * std::ssize(lengths) * time;
}

Packing::Packing(const Lengths& lengths, int64_t time, Device device) {
  if (!is_worthwhile(lengths, time)) return;
  std::vector<int64_t> places, positions(lengths.size() * time, -1);
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    for (int64_t place = row * time; place < row * time + lengths[row]; ++place) {
      positions[place] = std::ssize(places);
      places.push_back(place);
    }
  }
  lengths_ = lengths;
  places_ = tensor(places, {1, std::ssize(places)}, device);
  positions_ = tensor(positions, {std::ssize(lengths), time}, device);
}

Tensor Packing::pack(const Tensor& x) const {
  if (!is_active()) return x;
  if (x.rank() != 2 || x.dtype() != DType::i64 || !has_host_copy(x))
    return apply_op(Repack("pack"), {x.to(places_.device()), places_, positions_})[0];
  // Ids and labels are picked on the host, so that checking them need not wait for a GPU.
  const std::vector<int64_t> all = indices_of(x);
  std::vector<int64_t> valid;
  for (size_t row = 0; row < lengths_.size(); ++row) {
    const auto first = all.begin() + static_cast<int64_t>(row) * x.size(1);
    valid.insert(valid.end(), first, first + lengths_[row]);
  }
  return tensor(valid, places_.shape(), places_.device());
}

Tensor Packing::unpack(const Tensor& x) const {
  const bool is_packed =
      is_active() && x.defined() && x.rank() == 3 && x.size(0) == 1 && x.size(1) == places_.size(1);
  return is_packed ? apply_op(Repack("unpack"), {x, positions_, places_})[0] : x;
}

Packing::Scope::Scope(const Packing& packing) : outer_(std::exchange(innermost, &packing)) {}
Packing::Scope::~Scope() { innermost = outer_; }

const Packing& Packing::current() {
  static const Packing none;
  return innermost != nullptr ? *innermost : none;
}

}  // namespace encore::internal
