// An op with kernels of its own: the squared ReLU, by Eigen on the CPU and by own_kernel.cu on a
// GPU. A small network then learns with it, from points that stay in an Eigen matrix.

#include <iostream>

#include <Eigen/Core>
#include <encore/encore.h>

using namespace encore;

/// `out = factor * a * max(b, 0)`, which is both the op and its gradient.
void launch_times_relu(float factor, const float* a, const float* b, float* out, int64_t count,
                       int gpu, void* stream);

Tensor times_relu(float factor, const Tensor& first, const Tensor& second) {
  const Tensor a = contiguous(first), b = contiguous(second);  // a gradient may have any strides
  Tensor out = empty_like(b);
  if (out.device() == cpu()) {
    as_eigen<Eigen::ArrayXf>(out) =
        factor * as_eigen<const Eigen::ArrayXf>(a) * as_eigen<const Eigen::ArrayXf>(b).max(0.0F);
  } else if (out.device() != meta()) {  // a dry run needs only the result's shape
#ifdef WITH_CUDA_KERNEL
    launch_times_relu(factor, Borrowed<const float>(a).data(), Borrowed<const float>(b).data(),
                      Borrowed<float>(out).data(), out.numel(), out.device().index(),
                      out.device().stream());
#else
    fail("this program was built without own_kernel.cu");
#endif
  }
  return out;
}

struct SquaredRelu : Op {
  std::string_view name() const override { return "squared_relu"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::fp32}; }
  Tensors forward(const Tensors& inputs) const override {
    return {times_relu(1, inputs[0], inputs[0])};
  }
  Reads reads(const Needs& /*needs*/) const override { return Reads().input(0); }
  Tensors backward(const BackwardArgs& args) const override {
    return {times_relu(2, args.grad(), args.input(0))};
  }
};

Tensor squared_relu(const Tensor& x) { return apply_op(SquaredRelu(), {x})[0]; }

struct Network : nn::Module {
  nn::Linear up{this, "up", 2, 16}, down{this, "down", 16, 1};

  Tensor operator()(const Tensor& x) const {
    return checkpoint([&] { return squeeze(down(squared_relu(up(x))), 1); });
  }
};

int main() try {
  const DefaultDevice device(parse_device("auto"));
  const Tensor x = randn({1000}).set_requires_grad();
  const Tensor own = squared_relu(x), composed = square(relu(x));
  const bool agrees =
      allclose(own, composed) && allclose(grad(sum(own), {x})[0], grad(sum(composed), {x})[0]);
  std::cout << "on " << default_device() << ", the kernel " << (agrees ? "agrees" : "disagrees")
            << " with the built-in ops\n";

  const Eigen::MatrixXf points = Eigen::MatrixXf::Random(256, 2);
  const Eigen::VectorXf products = points.col(0).cwiseProduct(points.col(1));
  const Tensor inputs = from_eigen(points).to(default_device());
  const Tensor targets = from_eigen(products).to(default_device());
  Network model;
  nn::AdamW optimizer(model.parameters(), {.lr = 0.02});
  for (int step = 0; step < 200; ++step) {
    backward(mse_loss(model(inputs), targets));
    optimizer.step();
    optimizer.zero_grad();
  }
  const float unexplained = (mse_loss(model(inputs), targets) / variance(targets)).item();
  std::cout << "learning to multiply leaves " << 100 * unexplained << "% of the variance\n";
  return agrees && unexplained < 0.01 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
