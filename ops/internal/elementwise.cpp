#include <optional>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/small_blocks.h>
#include <encore/ops/internal/elementwise.h>
#include <encore/ops/internal/reduction.h>

namespace encore::internal::elementwise {
namespace {

class Elementwise final : public Op {
 public:
  Elementwise(const Rule& rule, std::span<const Argument> operands) : rule_(rule) {
    for (size_t i = 0; i < operands.size(); ++i) {
      numbers_.at(i) = operands[i].number;
      if (!operands[i].tensor->defined()) number_dtype_ = promote(number_dtype_, operands[i].dtype);
    }
  }

  static void* operator new(size_t bytes) { return SmallBlocks::take(bytes); }
  static void operator delete(void* op) { SmallBlocks::give_back(op, sizeof(Elementwise)); }

  std::string_view name() const override { return rule_.name; }
  AutocastRule autocast_rule() const override { return {rule_.autocast}; }

  Tensors forward(const Tensors& inputs) const override {
    Shape shape;
    std::optional<Device> device;
    for (const Tensor& input : inputs) {
      if (!input.defined()) continue;
      shape = device ? broadcast_shapes(name(), shape, input.shape()) : input.shape();
      device = input.device();
    }
    if (!device) fail(name(), ": at least one operand must be a tensor");
    const auto operand = [&](size_t i) {
      return i < inputs.size() && inputs[i].defined() ? Operand(inputs[i]) : numbers_.at(i);
    };
    const DType dtype = common_dtype(inputs);
    Tensors out(1);
    out[0] = empty(shape, rule_.gives == Gives::booleans ? DType::boolean : dtype, *device);
    map_into(out[0], rule_.formula, {operand(0), operand(1), operand(2)}, compute_type(dtype));
    return out;
  }

  Reads reads(const Needs& needs) const override {
    Reads reads;
    for (size_t i = 0; i < needs.size(); ++i) {
      const Gradient& gradient = rule_.gradients.at(i);
      for (const Source source : {gradient.a, gradient.b, gradient.c, gradient.d}) {
        reads.input(source, needs[i] && source <= third).output(0, needs[i] && source == result);
      }
    }
    return reads;
  }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor grad = args.grad();
    const auto operand = [&](Source source) -> Operand {
      if (source <= third)
        return args.input(source).defined() ? Operand(args.input(source)) : numbers_.at(source);
      if (source <= upstream) return source == result ? args.output() : grad;
      return source == minus_one ? -1.0 : 0.0;
    };
    Tensors grads(args.input_count());
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!args.needs(i)) continue;
      const auto [formula, a, b, c, d] = rule_.gradients.at(i);
      const bool unchanged = formula == Formula::copy && a == upstream;
      const bool sums = grad.shape() != args.shape(i);
      // Terms that may cancel are not rounded to a half first.
      grads[i] = unchanged ? grad
                           : empty(grad.shape(), sums ? compute_type(grad.dtype()) : grad.dtype(),
                                   grad.device());
      if (!unchanged) map_into(grads[i], formula, {operand(a), operand(b), operand(c), operand(d)});
      if (sums) grads[i] = sum_to(grads[i], args.shape(i), args.dtype(i));
    }
    return grads;
  }

 private:
  /// The dtype in which the operands meet.
  DType common_dtype(const Tensors& inputs) const {
    if (rule_.gives == Gives::like_first) return inputs[0].dtype();
    DType tensors = DType::boolean;
    for (size_t i = rule_.gives == Gives::choice ? 1 : 0; i < inputs.size(); ++i) {
      if (inputs[i].defined()) tensors = promote(tensors, inputs[i].dtype());
    }
    if (is_floating(tensors)) return tensors;
    if (rule_.gives == Gives::floats || is_floating(number_dtype_)) return DType::f32;
    return tensors == DType::boolean ? number_dtype_ : tensors;
  }

  Rule rule_;
  DType number_dtype_ = DType::boolean;
  std::array<double, 3> numbers_{};
};

}  // namespace

Tensor apply(const Rule& rule, std::initializer_list<Argument> operands) {
  Tensors inputs;
  inputs.reserve(operands.size());
  for (const Argument& operand : operands) inputs.push_back(*operand.tensor);
  return std::move(apply_op(std::make_unique<const Elementwise>(rule, operands), inputs)[0]);
}

}  // namespace encore::internal::elementwise
