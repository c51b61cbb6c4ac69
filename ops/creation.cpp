#include <cmath>

#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/random.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/source_op.h>
#include <encore/ops/join.h>
#include <encore/ops/view.h>

namespace encore {
namespace {

using internal::from_recipe;
using Kind = internal::GenerateArgs::Kind;

constexpr double largest_exact = 0x1p53;

Tensor generate(std::string_view name, Kind kind, double a, double b, const Shape& shape,
                DType dtype, Device device) {
  if ((kind == Kind::uniform || kind == Kind::normal) && !is_floating(dtype)) {
    fail(name, ": needs a float dtype, got ", dtype, ": randint makes integers");
  }
  const RandomKey key = kind == Kind::ramp ? RandomKey() : default_generator().next_key();
  return from_recipe(name, [=] {
    Tensor out = empty(shape, dtype, device);
    if (out.numel() == 0) return out;
    const internal::GenerateArgs args{kind, a, b, key, internal::view_of(out, {out.numel()})};
    internal::backend_of(device).generate(args);
    internal::follow_on_host(out, args);
    return out;
  });
}

}  // namespace

Tensor full(const Shape& shape, double value, DType dtype, Device device) {
  return from_recipe("full", [=] { return internal::filled(shape, value, dtype, device); });
}

Tensor zeros(const Shape& shape, DType dtype, Device device) {
  return full(shape, 0, dtype, device);
}
Tensor ones(const Shape& shape, DType dtype, Device device) {
  return full(shape, 1, dtype, device);
}
Tensor zeros_like(const Tensor& x) { return zeros(x.shape(), x.dtype(), x.device()); }
Tensor ones_like(const Tensor& x) { return ones(x.shape(), x.dtype(), x.device()); }
Tensor scalar(double value, DType dtype, Device device) { return full({}, value, dtype, device); }

Tensor eye(int64_t size, DType dtype, Device device) {
  return from_recipe("eye", [=] {
    const Tensor positions = arange(size, DType::i64, device);
    return (unsqueeze(positions, 1) == positions).to(dtype);
  });
}

Tensor arange(int64_t end, DType dtype, Device device) {
  return arange(0, static_cast<double>(end), 1, dtype, device);
}

Tensor arange(double start, double end, double step, DType dtype, Device device) {
  const double count = std::ceil((end - start) / step);
  if (!(count >= 0 && count <= largest_exact)) {
    fail("arange: cannot go from ", start, " to ", end, " in steps of ", step);
  }
  if (!is_floating(dtype) && (start != std::floor(start) || step != std::floor(step))) {
    fail("arange: ", dtype, " cannot hold steps of ", step, " from ", start, ": pass DType::f32");
  }
  return generate("arange", Kind::ramp, start, step, {static_cast<int64_t>(count)}, dtype, device);
}

Tensor linspace(double start, double end, int64_t steps, DType dtype, Device device) {
  if (steps < 0) fail("linspace: cannot make ", steps, " steps");
  if (steps <= 1) return full({steps}, start, dtype, device);
  return from_recipe("linspace", [=] {
    const double step = (end - start) / static_cast<double>(steps - 1);
    return pad(generate("linspace", Kind::ramp, start, step, {steps - 1}, dtype, device), 0, 0, 1,
               end);
  });
}

Tensor rand(const Shape& shape, DType dtype, Device device) {
  return uniform(shape, 0, 1, dtype, device);
}
Tensor randn(const Shape& shape, DType dtype, Device device) {
  return normal(shape, 0, 1, dtype, device);
}

Tensor uniform(const Shape& shape, double low, double high, DType dtype, Device device) {
  return generate("uniform", Kind::uniform, low, high - low, shape, dtype, device);
}

Tensor normal(const Shape& shape, double mean, double deviation, DType dtype, Device device) {
  return generate("normal", Kind::normal, mean, deviation, shape, dtype, device);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, Device device) {
  const auto from = static_cast<double>(low);
  const auto to = static_cast<double>(high);
  if (low >= high || from < -largest_exact / 2 || to > largest_exact / 2) {
    fail("randint: cannot draw from [", low, ", ", high, "): it must be a range within ±2^52");
  }
  return generate("randint", Kind::integer, from, to - from, shape, DType::i64, device);
}

}  // namespace encore
