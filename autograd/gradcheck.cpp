#include <cmath>

#include <encore/autograd/backward.h>
#include <encore/autograd/grad_mode.h>
#include <encore/autograd/gradcheck.h>
#include <encore/core/random.h>

namespace encore {
namespace {

using Values = std::vector<double>;

/// Row `j` is the gradient of the output's element `j`.
std::vector<Values> jacobian(const Tensor& output, const Tensor& input) {
  std::vector<Values> rows(output.numel(), Values(input.numel()));
  for (size_t j = 0; j < rows.size() && output.requires_grad(); ++j) {
    Values one_hot(rows.size());
    one_hot[j] = 1;
    const Tensor seed = tensor(one_hot, output.shape(), output.device());
    const Tensor row = grad(output, {input}, {.seed = seed, .retain_tape = true})[0];
    if (row.defined()) rows[j] = row.to_vector<double>();
  }
  return rows;
}

}  // namespace

GradcheckResult gradcheck(const std::function<Tensor(const Tensors&)>& function,
                          const Tensors& inputs, const GradcheckOptions& options) {
  const EnableGrad recording;
  const RandomKey random_state = default_generator().state();
  // Runs the function with one input replaced by a fresh leaf, and returns both.
  const auto run = [&](size_t index, const Values& values) {
    Tensors changed = inputs;
    changed[index] = tensor(values, inputs[index].shape(), inputs[index].device());
    changed[index].set_requires_grad();
    default_generator().set_state(random_state);
    return std::pair(function(changed), changed[index]);
  };

  GradcheckResult result;
  double worst = -1;  // as a share of what is allowed
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index].defined() || !inputs[index].requires_grad()) continue;
    if (inputs[index].dtype() != DType::f64) {
      fail("gradcheck: input ", index, " is ", inputs[index].dtype(),
           ": finite differences need f64, on the CPU");
    }
    Values values = inputs[index].to_vector<double>();
    const auto [output, leaf] = run(index, values);
    const std::vector<Values> analytic = jacobian(output, leaf);
    for (size_t i = 0; i < values.size(); ++i) {
      const double centre = values[i];
      values[i] = centre + options.step;
      const Values above = run(index, values).first.to_vector<double>();
      values[i] = centre - options.step;
      const Values below = run(index, values).first.to_vector<double>();
      values[i] = centre;
      for (size_t j = 0; j < analytic.size(); ++j) {
        const double numeric = (above.at(j) - below.at(j)) / (2 * options.step);
        const double share = std::abs(analytic[j][i] - numeric) /
                             (options.absolute + options.relative * std::abs(numeric));
        if (share <= worst || std::isnan(worst)) continue;
        worst = share;
        result = {share <= 1, message("output element ", j, " by element ", i, " of input ", index,
                                      ": backward gives ", analytic[j][i],
                                      " and finite differences ", numeric)};
      }
    }
  }
  if (worst < 0) fail("gradcheck: there is nothing to check: no input needs a gradient");
  return result;
}

}  // namespace encore
