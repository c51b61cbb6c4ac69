// `Tensor::to`.

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>

namespace encore {
namespace {

class Cast final : public Op {
 public:
  explicit Cast(DType dtype) : dtype_(dtype) {}

  std::string_view name() const override { return "cast"; }
  Kind kind() const override { return Kind::cast; }
  Tensors forward(const Tensors& inputs) const override {
    return {internal::copy_as(inputs[0], dtype_)};
  }
  Reads reads(const Needs&) const override { return {}; }
  Tensors backward(const BackwardArgs& args) const override {
    return {internal::copy_as(args.grad(), args.dtype(0))};
  }

 private:
  DType dtype_;
};

class Transfer final : public Op {
 public:
  explicit Transfer(Device device) : device_(device) {}

  std::string_view name() const override { return "transfer"; }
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

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : apply_op(Cast(dtype), {*this})[0];
}

Tensor Tensor::to(Device device) const {
  return device == this->device() ? *this : apply_op(Transfer(device), {*this})[0];
}

}  // namespace encore
