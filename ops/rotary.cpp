#include <cmath>
#include <vector>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/rotary.h>

namespace encore {

using namespace internal;

namespace {

/// Takes the values, and optional positions.
class Rotary final : public Op {
 public:
  Rotary(const RotaryOptions& options, int64_t features)
      : heads_(options.heads), offset_(options.offset), interleaved_(options.interleaved) {
    for (int64_t i = 0; i < features; i += 2) {
      const double exponent = -static_cast<double>(i) / static_cast<double>(features);
      frequencies_.push_back(static_cast<float>(std::pow(options.base, exponent)));
    }
  }

  std::string_view name() const override { return "rotary"; }
  Tensors forward(const Tensors& inputs) const override {
    return {turned(inputs[0], inputs[1], false)};
  }
  Reads reads(const Needs&) const override { return Reads().input(1); }
  Tensors backward(const BackwardArgs& args) const override {
    return {turned(args.grad(), args.input(1), true)};
  }

 private:
  Tensor turned(const Tensor& values, const Tensor& positions, bool inverse) const {
    const Tensor x = values.strides()[2] == 1 ? values : copy_as(values, values.dtype());
    Tensor out = empty_like(x);
    if (out.numel() == 0) return out;
    const Shape shape{x.size(0), x.size(1), heads_, x.size(2) / heads_};
    const Tensor places =
        positions.defined()
            ? broadcast_view(dense(positions, compute_type(x.dtype())), {shape[0], shape[1]})
            : positions;
    backend_of(x).rotary({view_of(strided(x, shape, {x.strides()[0], x.strides()[1], shape[3], 1})),
                          view_of(out, shape), view_of(places), offset_, frequencies_, interleaved_,
                          inverse});
    return out;
  }

  int64_t heads_, offset_;
  bool interleaved_;
  std::vector<float> frequencies_;
};

}  // namespace

Tensor rotary(const Tensor& x, const RotaryOptions& options) {
  check_floating("rotary", x);
  check_rank("rotary", x, 3, "an input of [batch, time, width]");
  if (options.heads < 1 || x.size(2) % options.heads != 0)
    fail("rotary: ", options.heads, " heads do not divide the width ", x.size(2));
  const int64_t size = x.size(2) / options.heads, features = options.features.value_or(size);
  if (features < 0 || features > size || features % 2 != 0)
    fail("rotary: cannot turn ", features, " features of a head of ", size, ": they go in pairs");
  if (!(options.base > 0)) fail("rotary: the base must be positive, got ", options.base);
  Tensor positions = options.positions;
  if (positions.defined()) {
    const Shape all{x.size(0), x.size(1)};
    if (broadcast_shapes("rotary positions", positions.shape(), all) != all)
      fail("rotary: positions ", positions.shape(), " do not fit [batch, time], which is ", all);
    if (positions.requires_grad()) fail("rotary: positions get no gradient: detach() them");
    positions = positions.to(x.device());
  }
  return apply_op(Rotary(options, features), {x, positions})[0];
}

}  // namespace encore
