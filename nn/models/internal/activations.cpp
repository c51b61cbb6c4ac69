#include <array>
#include <utility>

#include <encore/nn/models/internal/activations.h>
#include <encore/ops/activation.h>
#include <encore/ops/arithmetic.h>

namespace encore::internal {

Activation activation_named(std::string_view chosen, const nn::Config& config,
                            std::string_view key) {
  using Named = std::pair<std::string_view, Activation>;
  const std::array known{
      Named{"gelu", gelu},
      Named{"gelu_python", gelu},
      Named{"gelu_new", gelu_tanh},
      Named{"gelu_fast", gelu_tanh},
      Named{"gelu_accurate", gelu_tanh},
      Named{"gelu_pytorch_tanh", gelu_tanh},
      Named{"gelu_python_tanh", gelu_tanh},
      Named{"gelu_10", [](const Tensor& x) { return clamp(gelu(x), -10, 10); }},
      Named{"quick_gelu", [](const Tensor& x) { return x * sigmoid(1.702 * x); }},
      Named{"relu", relu},
      Named{"relu2", [](const Tensor& x) { return square(relu(x)); }},
      Named{"relu6", [](const Tensor& x) { return clamp(relu(x), 0, 6); }},
      Named{"leaky_relu", [](const Tensor& x) { return leaky_relu(x); }},
      Named{"silu", silu},
      Named{"swish", silu},
      Named{"hardswish", [](const Tensor& x) { return x * clamp(x / 6 + 0.5, 0, 1); }},
      Named{"mish", [](const Tensor& x) { return x * tanh(softplus(x)); }},
      Named{"sigmoid", sigmoid},
      Named{"tanh", [](const Tensor& x) { return tanh(x); }},
      Named{"linear", [](const Tensor& x) { return x; }},
  };
  for (const auto& [name, activation] : known) {
    if (name == chosen) return activation;
  }
  config.reject(key, "encore does not implement that activation");
}

Activation activation_in(const nn::Config& config, std::string_view key,
                         std::string_view fallback) {
  return activation_named(config.text(key, fallback), config, key);
}

}  // namespace encore::internal
