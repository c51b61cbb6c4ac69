// The members of `Tensor` that concern gradients and writes in place.

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/internal/node.h>
#include <encore/core/borrow.h>
#include <encore/core/internal/derived.h>
#include <encore/core/internal/map.h>

namespace encore {
namespace {

bool has_history(const Tensor& x) {
  return x.requires_grad() && internal::data_of(x).autograd->node;
}

internal::AutogradData& leaf_data(std::string_view action, const Tensor& x) {
  if (has_history(x))
    fail(action, ": the tensor is the result of an op, not a leaf; detach() it first");
  std::shared_ptr<internal::AutogradData>& data = internal::data_of(x).autograd;
  if (!data || data->node) data = std::make_shared<internal::AutogradData>();
  return *data;
}

void check_writable(std::string_view action, const Tensor& x) {
  if (has_history(x)) {
    fail(action, ": the result of a recorded op cannot be changed in place; compute a new tensor");
  }
  if (x.requires_grad() && grad_enabled()) {
    fail(action, ": a tensor that needs a gradient can only be changed under NoGrad");
  }
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (x.strides()[dim] == 0 && x.shape()[dim] > 1) {
      fail(action, ": the tensor is a broadcast view, whose elements share memory; clone it first");
    }
  }
}

}  // namespace

bool Tensor::requires_grad() const {
  return internal::data_of(*this).autograd && internal::data_of(*this).autograd->requires_grad;
}

Tensor Tensor::set_requires_grad(bool required) const {
  if (required == requires_grad()) return *this;
  if (!is_floating(dtype())) fail("set_requires_grad: only floats have gradients, not ", dtype());
  leaf_data("set_requires_grad", *this).requires_grad = required;
  return *this;
}

Tensor Tensor::grad() const {
  if (!internal::data_of(*this).autograd) return {};
  const std::lock_guard lock(internal::mutex_of(*this));
  return internal::gradient_of(*this).dense(shape());
}

void Tensor::set_grad(const Tensor& grad) const {
  if (grad.defined() &&
      (grad.shape() != shape() || grad.dtype() != dtype() || grad.device() != device())) {
    fail("set_grad: a gradient of ", grad.dtype(), " ", grad.shape(), " on ", grad.device(),
         " does not fit a tensor of ", dtype(), " ", shape(), " on ", device());
  }
  leaf_data("set_grad", *this).grad = {grad.defined() ? internal::dense(grad.detach()) : grad};
}

void Tensor::copy_from(const Tensor& source) const {
  check_writable("copy_from", *this);
  if (source.requires_grad() && grad_enabled()) {
    fail("copy_from: no gradient would reach the source; detach() it or use NoGrad");
  }
  if (broadcast_shapes("copy_from", shape(), source.shape()) != shape()) {
    fail("copy_from: a source of shape ", source.shape(), " does not fit ", shape());
  }
  Tensor values = source;
  if (source.device() != device()) {
    values = internal::transfer(
        source.dtype() == DType::f64 ? internal::dense(source, dtype()) : source, device());
  } else if (internal::data_of(source).storage == internal::data_of(*this).storage) {
    values = internal::copy_as(source, dtype());
  }
  internal::data_of(*this).storage->mark_written();
  internal::map_into(*this, internal::Formula::copy, {values});
}

void Tensor::fill(double value) const {
  check_writable("fill", *this);
  internal::data_of(*this).storage->mark_written();
  internal::fill(*this, value);
}

detail::Loan detail::lend(const Tensor& x, const DType* dtype, bool writes) {
  if (x.device() == meta())
    fail(
        "Borrowed: a tensor on meta has no memory: in a dry run, make the results and skip the "
        "kernel");
  if (dtype != nullptr && *dtype != x.dtype())
    fail("Borrowed: the tensor is ", x.dtype(), ", not ", *dtype, ": convert it with to(dtype)");
  const std::shared_ptr<internal::Storage>& storage = internal::data_of(x).storage;
  if (writes) {
    check_writable("Borrowed", x);
    storage->mark_written();
  }
  internal::View view;
  internal::point_at(view, x, writes ? internal::Access::write : internal::Access::read);
  x.device().stream();  // a GPU may have held back the kernel that makes it
  // The tape may record the tensor while it is on loan, so the loan's end counts as a write too.
  const auto end = [storage, lease = view.lease, writes](const void*) {
    if (writes) storage->mark_written();
    internal::end_loan(*storage);
  };
  internal::begin_loan(*storage);
  return {view.data, std::shared_ptr<const void>(nullptr, end)};
}

}  // namespace encore
