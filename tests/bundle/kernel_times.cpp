// Prints a Markdown table of the hot kernels' times in bf16, each beside its limit: the time that
// its FLOPs take in a large product, or its bytes in a large copy, on the same device.
//   encore-kernel-times DEVICE
// The CPU gets tiny sizes. That only rehearses the program.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <vector>

#include <encore/encore.h>

namespace {

using namespace encore;

constexpr DType bf16 = DType::bf16;

struct Kernel {
  const char* name;
  /// Those of one dimension are parameters, in f32.
  std::vector<Shape> shapes;
  std::function<Tensor(const Tensors&)> run;
};

struct Sizes {
  int64_t batch, time, long_time, heads, square;
};

std::vector<Kernel> kernels(const Sizes& n) {
  const int64_t width = 64 * n.heads;
  const Shape narrow{n.batch, n.time, width}, wide{n.batch, n.time, 4 * width};
  const Shape long_rows{2, n.long_time, width}, buckets{512, width};
  const Shape small{n.batch, n.time, 176}, distances{2 * n.time - 1, 176};
  std::vector<int64_t> rows;
  for (int64_t d = 1 - n.long_time; d < n.long_time; ++d)
    rows.push_back(256 + std::clamp<int64_t>(d / 2, -256, 255));
  const Tensor labels = randint(0, 32128, {n.batch, n.time / 4});
  const Tensor ids = randint(0, n.square, {n.batch, n.time});
  Targets targets;
  for (int64_t row = 0; row < n.batch; ++row)
    targets.push_back(randint(1, 1025, {n.time / 4}).to_vector<int64_t>());
  const auto conv = [](ConvOptions options) {
    return [=](const Tensors& x) { return conv1d(x[0], x[1], {}, options); };
  };
  const auto attend = [&](double p) {
    return [=](const Tensors& x) {
      return attention(x[0], x[1], x[2], {.heads = n.heads, .dropout = p});
    };
  };
  return {
      {"attention", {narrow, narrow, narrow}, attend(0)},
      {"attention with dropout", {narrow, narrow, narrow}, attend(0.1)},
      {"T5's attention",
       {narrow, narrow, narrow, {n.heads, 2 * n.time - 1}},
       [=](const Tensors& x) {
         return attention(x[0], x[1], x[2], {.heads = n.heads, .position_bias = x[3]});
       }},
      {"Conformer's attention",
       {small, small, small, distances, small},
       [](const Tensors& x) {
         return attention(x[0], x[1], x[2],
                          {.heads = 4, .position_k = x[3], .q_for_positions = x[4]});
       }},
      {"DeBERTa's attention, long",
       {long_rows, long_rows, long_rows, buckets, buckets},
       [=](const Tensors& x) {
         AttentionOptions options{.heads = n.heads, .position_k = x[3]};
         options.position_q = x[4];
         options.position_rows = rows;
         return attention(x[0], x[1], x[2], options);
       }},
      {"linear",
       {narrow, {4 * width, width}, {4 * width}},
       [](const Tensors& x) { return linear(x[0], x[1], x[2].to(bf16)); }},
      {"positional convolution",
       {narrow, {width, width / 16, 128}},
       conv({.padding = 64, .groups = 16})},
      {"depthwise convolution", {small, {176, 1, 31}}, conv({.padding = 15, .groups = 176})},
      {"gelu", {wide}, [](const Tensors& x) { return gelu(x[0]); }},
      {"dropout", {wide}, [](const Tensors& x) { return dropout(x[0], 0.1); }},
      {"cast", {wide}, [](const Tensors& x) { return x[0].to(DType::f32); }},
      {"layer norm",
       {narrow, {width}, {width}},
       [](const Tensors& x) { return layer_norm(x[0], x[1], x[2]); }},
      {"group norm",
       {{n.batch, 16 * n.time, 512}, {512}, {512}},
       [](const Tensors& x) { return group_norm(x[0], 512, x[1], x[2]); }},
      {"softmax", {wide}, [](const Tensors& x) { return softmax(x[0]); }},
      // Its limit counts a pass over the whole table.
      {"embedding", {{n.square, width}}, [=](const Tensors& x) { return embedding(ids, x[0]); }},
      {"CTC", {{n.batch, n.time, 1025}}, [=](const Tensors& x) { return ctc_loss(x[0], targets); }},
      {"cross-entropy",
       {{n.batch, n.time / 4, 32128}},
       [=](const Tensors& x) { return cross_entropy(x[0], labels); }},
  };
}

struct Cost {
  double seconds, flops;
};

/// The best of a few runs of calls that follow each other with no wait.
Cost measure(const std::function<void()>& work) {
  const int calls = default_device() == cpu() ? 1 : 20, runs = default_device() == cpu() ? 1 : 5;
  const TapeStats before = tape_stats();
  work();
  const TapeStats done = tape_stats() - before;
  Cost cost{1e9, static_cast<double>(done.forward_flops + done.backward_flops)};
  for (int run = 0; run < runs; ++run) {
    default_device().synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work();
    default_device().synchronize();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    cost.seconds = std::min(cost.seconds, taken.count() / calls);
  }
  return cost;
}

void print_table(const Sizes& sizes) {
  const Tensor square = randn({sizes.square, sizes.square}, bf16), copy = empty_like(square);
  const Cost product = measure([&] { matmul(square, square); });
  const double flop_rate = product.flops / product.seconds;
  const double byte_rate =
      2 * static_cast<double>(square.bytes()) / measure([&] { copy.copy_from(square); }).seconds;
  std::printf("%s: a product runs at %.4g TFLOP/s, and a copy moves %.4g GB/s.\n\n",
              default_device().description().c_str(), flop_rate / 1e12, byte_rate / 1e9);
  std::puts(
      "| Kernel | Input | ms | Limit, ms | Bound by | Share of the limit |\n| --- | --- | --- | "
      "--- | --- | --- |");
  const auto print = [&](const std::string& name, const Tensor& input, int64_t bytes,
                         const Cost& cost) {
    const double of_flops = cost.flops / flop_rate,
                 of_bytes = static_cast<double>(bytes) / byte_rate;
    const double limit = std::max(of_flops, of_bytes);
    std::printf("| %s | %s | %.3f | %.3f | %s | %.0f%% |\n", name.c_str(),
                to_string(input.shape()).c_str(), cost.seconds * 1e3, limit * 1e3,
                of_flops > of_bytes ? "FLOPs" : "bytes", 100 * limit / cost.seconds);
  };
  for (const Kernel& kernel : kernels(sizes)) {
    Tensors inputs;
    int64_t bytes = 0;
    for (const Shape& shape : kernel.shapes)
      bytes +=
          inputs
              .emplace_back(randn(shape, shape.rank() == 1 ? DType::f32 : bf16).set_requires_grad())
              .bytes();
    const Tensor output = kernel.run(inputs);
    const BackwardOptions options{.seed = randn(output.shape(), output.dtype()),
                                  .retain_tape = true};
    print(kernel.name, inputs[0], bytes + output.bytes(), measure([&] { kernel.run(inputs); }));
    // At the least, backward reads the output's gradient and writes the inputs'.
    print(message(kernel.name, ", backward"), inputs[0], bytes + output.bytes(),
          measure([&] { grad(output, inputs, options); }));
  }
  const Tensor weight = randn(square.shape()).set_requires_grad();
  weight.set_grad(randn(square.shape()));
  nn::AdamW optimizer({weight});
  print("norm of the gradients", weight, weight.bytes(), measure([&] { nn::grad_norm({weight}); }));
  print("scaling of the gradients", weight, 2 * weight.bytes(),
        measure([&] { nn::scale_grads({weight}, -1); }));
  print("AdamW", weight, 7 * weight.bytes(), measure([&] { optimizer.step(); }));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) fail("usage: encore-kernel-times DEVICE");
  const DefaultDevice device(parse_device(argv[1]));
  print_table(default_device() == cpu() ? Sizes{1, 8, 16, 1, 64} : Sizes{32, 512, 2048, 12, 8192});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
