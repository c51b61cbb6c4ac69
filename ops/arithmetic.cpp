#include <algorithm>
#include <cmath>

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/internal/node.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/compare.h>
#include <encore/ops/internal/elementwise.h>

namespace encore {

using namespace internal::elementwise;
using F = internal::Formula;

namespace {

/// `weight -= step` would leave the parameter as it was, and change only the caller's handle.
Tensor& rebind(std::string_view op, Tensor& handle, const Tensor& value) {
  const internal::AutogradData* data = internal::data_of(handle).autograd.get();
  if (data != nullptr && !data->node && (data->is_parameter || data->requires_grad) &&
      !grad_enabled()) {
    fail(op, " does not write in place: update a parameter with p.copy_from(p - step)");
  }
  return handle = value;
}

}  // namespace

Tensor operator+(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply(
      {"add", F::add, Gives::same, {{{F::copy, upstream}, {F::copy, upstream}}}, Runs::narrow},
      {a, b});
}

Tensor operator-(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"subtract",
                F::subtract,
                Gives::same,
                {{{F::copy, upstream}, {F::multiply, upstream, minus_one}}},
                Runs::narrow},
               {a, b});
}

Tensor operator*(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"multiply",
                F::multiply,
                Gives::same,
                {{{F::multiply, upstream, second}, {F::multiply, upstream, first}}}},
               {a, b});
}

Tensor operator/(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"divide",
                F::divide,
                Gives::floats,
                {{{F::divide, upstream, second}, {F::divisor_grad, upstream, first, second}}}},
               {a, b});
}

Tensor operator%(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"remainder",
                F::remainder,
                Gives::same,
                {{{F::copy, upstream}, {F::modulus_grad, upstream, first, second}}}},
               {a, b});
}

Tensor operator-(const Tensor& x) { return x * -1; }

Tensor& operator+=(Tensor& a, const TensorOrNumber& b) { return rebind("+=", a, a + b); }
Tensor& operator-=(Tensor& a, const TensorOrNumber& b) { return rebind("-=", a, a - b); }
Tensor& operator*=(Tensor& a, const TensorOrNumber& b) { return rebind("*=", a, a * b); }
Tensor& operator/=(Tensor& a, const TensorOrNumber& b) { return rebind("/=", a, a / b); }

Tensor floor_divide(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply({"floor_divide", F::floor_divide, Gives::same}, {a, b});
}

Tensor pow(const TensorOrNumber& base, const TensorOrNumber& exponent) {
  if (!exponent.tensor.defined() && exponent.number == 2 && base.tensor.defined() &&
      is_floating(base.dtype)) {
    return square(base.tensor);
  }
  const bool is_fraction = !exponent.tensor.defined() && exponent.number < 0;
  return apply(
      {"pow",
       F::power,
       is_fraction ? Gives::floats : Gives::same,
       {{{F::base_grad, upstream, first, second}, {F::exponent_grad, upstream, first, second}}},
       Runs::fp32},
      {base, exponent});
}

Tensor maximum(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply(
      {"maximum",
       F::maximum,
       Gives::same,
       {{{F::larger_grad, upstream, first, second}, {F::larger_grad, upstream, second, first}}}},
      {a, b});
}

Tensor minimum(const TensorOrNumber& a, const TensorOrNumber& b) {
  return apply(
      {"minimum",
       F::minimum,
       Gives::same,
       {{{F::larger_grad, upstream, second, first}, {F::larger_grad, upstream, first, second}}}},
      {a, b});
}

Tensor clamp(const Tensor& x, double low, double high) {
  // Whole or infinite bounds leave integers as they are.
  const auto bound = [&](double value) -> TensorOrNumber {
    if (is_floating(x.dtype()) || value != std::floor(value)) return value;
    return static_cast<int64_t>(std::clamp(value, -0x1p63, std::nextafter(0x1p63, 0)));
  };
  return apply(
      {"clamp", F::clamp, Gives::same, {{{F::clamp_grad, upstream, first, second, third}}}},
      {x, bound(low), bound(high)});
}

Tensor clamp(const Tensor& x, const TensorOrNumber& low, const TensorOrNumber& high) {
  // Not `maximum` and `minimum`, which would halve the gradient of an `x` that is on a bound.
  const auto replaced = [](const Tensor& values, const Tensor& beyond,
                           const TensorOrNumber& bound) {
    return where(bound.tensor.defined() ? beyond | isnan(bound.tensor) : beyond, bound, values);
  };
  Shape shape = x.shape();
  for (const Tensor& bound : {low.tensor, high.tensor}) {
    if (bound.defined()) shape = broadcast_shapes("clamp", shape, bound.shape());
  }
  const Tensor raised = replaced(x, x < low, low);
  return replaced(raised, raised > high, high);
}

Tensor abs(const Tensor& x) {
  return apply({"abs", F::abs, Gives::same, {{{F::abs_grad, upstream, first}}}}, {x});
}

Tensor floor(const Tensor& x) {
  return is_floating(x.dtype()) ? apply({"floor", F::floor, Gives::floats}, {x}) : x;
}

Tensor ceil(const Tensor& x) {
  return is_floating(x.dtype()) ? apply({"ceil", F::ceil, Gives::floats}, {x}) : x;
}

Tensor round(const Tensor& x) {
  return is_floating(x.dtype()) ? apply({"round", F::round, Gives::floats}, {x}) : x;
}

Tensor sign(const Tensor& x) { return apply({"sign", F::sign, Gives::same}, {x}); }

Tensor square(const Tensor& x) {
  // It is a power, which autocast runs in f32: 256 squared is beyond f16.
  const Tensor wide = is_half(x.dtype()) && autocast_dtype() ? x.to(DType::f32) : x;
  return wide * wide;
}

Tensor sqrt(const Tensor& x) {
  return apply({"sqrt", F::sqrt, Gives::floats, {{{F::sqrt_grad, upstream, result}}}}, {x});
}

Tensor rsqrt(const Tensor& x) {
  return apply(
      {"rsqrt", F::rsqrt, Gives::floats, {{{F::rsqrt_grad, upstream, result}}}, Runs::fp32}, {x});
}

Tensor exp(const Tensor& x) {
  return apply({"exp", F::exp, Gives::floats, {{{F::multiply, upstream, result}}}, Runs::fp32},
               {x});
}

Tensor log(const Tensor& x) {
  return apply({"log", F::log, Gives::floats, {{{F::divide, upstream, first}}}, Runs::fp32}, {x});
}

Tensor expm1(const Tensor& x) {
  return apply({"expm1", F::expm1, Gives::floats, {{{F::expm1_grad, upstream, first}}}, Runs::fp32},
               {x});
}

Tensor log1p(const Tensor& x) {
  return apply({"log1p", F::log1p, Gives::floats, {{{F::log1p_grad, upstream, first}}}, Runs::fp32},
               {x});
}

Tensor sin(const Tensor& x) {
  return apply({"sin", F::sin, Gives::floats, {{{F::sin_grad, upstream, first}}}}, {x});
}

Tensor cos(const Tensor& x) {
  return apply({"cos", F::cos, Gives::floats, {{{F::cos_grad, upstream, first}}}}, {x});
}

Tensor erf(const Tensor& x) {
  return apply({"erf", F::erf, Gives::floats, {{{F::erf_grad, upstream, first}}}}, {x});
}

}  // namespace encore
