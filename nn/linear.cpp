#include <utility>

#include <encore/nn/internal/layers.h>
#include <encore/nn/linear.h>
#include <encore/ops/matmul.h>

namespace encore::nn {

Linear::Linear(Module* parent, std::string name, int64_t in, int64_t out,
               const LinearOptions& options)
    : Hookable(parent, std::move(name)),
      weight(this, "weight", {out, in},
             options.weight_init ? options.weight_init : init::fan_in(in)),
      bias(options.bias ? Parameter(this, "bias", {out},
                                    options.bias_init ? options.bias_init : init::fan_in(in))
                        : Parameter()) {}

Tensor Linear::operator()(const Tensor& x) const {
  return hooked(x, internal::in_layer(*this, [&] { return linear(x, weight, bias); }));
}

}  // namespace encore::nn
