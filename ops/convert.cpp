// `Tensor::to`.

#include <encore/autograd/internal/interception.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/cast.h>
#include <encore/ops/internal/cast_together.h>

namespace encore {
namespace {

class Cast final : public internal::PlainCast {
 public:
  Cast(DType dtype, bool of_weight) : dtype_(dtype), of_weight_(of_weight) {}

  std::string_view name() const override { return "cast"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override {
    const Tensor out = internal::CastTogether::copy_as(inputs[0], dtype_);
    if (of_weight_) internal::data_of(out).storage->mark_weight_cast();
    return {out};
  }
  Reads reads(const Needs&) const override { return {}; }
  Tensors backward(const BackwardArgs& args) const override {
    return {internal::dense(args.grad(), args.dtype(0))};
  }

 private:
  DType dtype_;
  bool of_weight_;
};

class Transfer final : public Op {
 public:
  explicit Transfer(Device device) : device_(device) {}

  std::string_view name() const override { return "transfer"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override {
    return {internal::transfer(inputs[0], device_)};
  }
  Reads reads(const Needs&) const override { return {}; }
  Tensors backward(const BackwardArgs& args) const override {
    return {internal::transfer(args.grad(), args.device(0))};
  }

 private:
  Device device_;
};

}  // namespace

Tensor internal::cast(const Tensor& x, DType dtype, bool is_weight) {
  return dtype == x.dtype() ? x : apply_op(Cast(dtype, is_weight), {x})[0];
}

Tensor Tensor::to(DType dtype) const { return internal::cast(*this, dtype, false); }

Tensor Tensor::to(Device device) const {
  return device == this->device() ? *this : apply_op(Transfer(device), {*this})[0];
}

}  // namespace encore
