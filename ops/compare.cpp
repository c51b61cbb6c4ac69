#include <cmath>

#include <encore/autograd/grad_mode.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/internal/elementwise.h>
#include <encore/ops/reduce.h>

namespace encore {

using namespace internal::elementwise;
using F = internal::Formula;

namespace {

const Tensor& boolean(std::string_view op, const Tensor& x) {
  if (x.dtype() != DType::boolean) {
    fail(op, ": needs a bool tensor, got ", x.dtype(), ": compare it first, as in x != 0");
  }
  return x;
}

}  // namespace

Tensor operator==(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"equal", F::equal, Gives::booleans}, {a, b});
}

Tensor operator!=(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"not_equal", F::not_equal, Gives::booleans}, {a, b});
}

Tensor operator<(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"less", F::less, Gives::booleans}, {a, b});
}

Tensor operator<=(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"less_equal", F::less_equal, Gives::booleans}, {a, b});
}

Tensor operator>(const TensorOrNumber& a, const TensorOrNumber& b) { return b < a; }
Tensor operator>=(const TensorOrNumber& a, const TensorOrNumber& b) { return b <= a; }

Tensor operator&(const Tensor& a, const Tensor& b) {
  return apply({"and", F::minimum, Gives::booleans}, {boolean("and", a), boolean("and", b)});
}

Tensor operator|(const Tensor& a, const Tensor& b) {
  return apply({"or", F::maximum, Gives::booleans}, {boolean("or", a), boolean("or", b)});
}

Tensor operator!(const Tensor& x) { return boolean("not", x) == 0; }

Tensor isnan(const Tensor& x) { return apply({"isnan", F::not_equal, Gives::booleans}, {x, x}); }
Tensor isfinite(const Tensor& x) { return abs(x.detach()) < INFINITY; }

Tensor where(const Tensor& condition, const TensorOrNumber& yes, const TensorOrNumber& no) {
  return apply({"where",
                F::where,
                Gives::choice,
                {{{}, {F::where, first, upstream, zero}, {F::where, first, zero, upstream}}}},
               {boolean("where", condition), yes, no});
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrNumber& value) {
  if (broadcast_shapes("masked_fill", x.shape(), mask.shape()) != x.shape()) {
    fail("masked_fill: a mask of shape ", mask.shape(), " does not fit ", x.shape());
  }
  return where(mask, value, x);
}

bool allclose(const Tensor& a, const Tensor& b, double relative, double absolute) {
  const NoGrad no_grad;
  const Tensor x = a.to(cpu()).to(DType::f64);
  const Tensor y = b.to(cpu()).to(DType::f64);
  return all((x == y) | (isfinite(y) & (abs(x - y) <= absolute + relative * abs(y)))).item<bool>();
}

}  // namespace encore
