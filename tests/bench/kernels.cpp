// The kernels at the workloads' sizes, on the device that ENCORE_TEST_DEVICE names. Each is timed
// forward, and backward alone, against the rate of a large product or of a large copy.

#include <chrono>
#include <cstdlib>

#include <benchmark/benchmark.h>
#include <encore/encore.h>

namespace {

using namespace encore;

struct Kernel {
  const char* name;
  std::vector<Shape> shapes;
  std::function<Tensor(const Tensors&)> run;
  /// Though it has FLOPs.
  bool is_bound_by_memory = false;
};

/// As a user would write it for the CPU.
struct OwnRelu : Op {
  std::string_view name() const override { return "own_relu"; }
  Tensors forward(const Tensors& inputs) const override {
    return {where_positive(inputs[0], inputs[0])};
  }
  Reads reads(const Needs&) const override { return Reads().output(0); }
  Tensors backward(const BackwardArgs& args) const override {
    return {where_positive(args.output(), args.grad())};
  }

  static Tensor where_positive(const Tensor& test, const Tensor& values) {
    constexpr int64_t piece = 1 << 16;
    Tensor result = empty_like(test);
    const Borrowed<const float> a(contiguous(test)), b(contiguous(values));
    const Borrowed<float> out(result);
    const int64_t count = test.numel();
    parallel_for((count + piece - 1) / piece, [&](int64_t part) {
      for (int64_t i = part * piece, end = std::min(i + piece, count); i < end; ++i) {
        const float value = b.data()[i];
        out.data()[i] = a.data()[i] > 0 ? value : 0;
      }
    });
    return result;
  }
};

std::vector<Kernel> kernels() {
  const Shape narrow{2, 249, 768};
  const Shape wide{2, 249, 3072};
  const Shape text{1, 512, 768}, long_text{1, 2048, 768};
  const auto product = [](const Tensors& x) { return linear(x[0], x[1], x[2]); };
  const auto conv = [](ConvOptions options) {
    return [=](const Tensors& x) { return conv1d(x[0], x[1], {}, options); };
  };
  const auto attend = [](double p) {
    return
        [=](const Tensors& x) { return attention(x[0], x[1], x[2], {.heads = 12, .dropout = p}); };
  };
  Targets targets(2, std::vector<int64_t>(60));
  for (size_t i = 0; i < 60; ++i) targets[0][i] = targets[1][i] = 1 + int64_t(i % 31);
  return {
      {"linear/square", {narrow, {768, 768}, {768}}, product},
      {"linear/up", {narrow, {3072, 768}, {3072}}, product},
      {"linear/down", {wide, {768, 3072}, {768}}, product},
      {"linear/narrow", {{4, 250, 176}, {704, 176}, {704}}, product},
      {"linear/1024 rows", {{1024, 768}, {3072, 768}, {3072}}, product},
      {"linear/4 rows", {{4, 512}, {32128, 512}, {32128}}, product, true},
      {"linear/16 rows", {{16, 512}, {32128, 512}, {32128}}, product, true},
      {"conv/depthwise", {{4, 250, 176}, {176, 1, 31}}, conv({.padding = 15, .groups = 176}), true},
      {"conv/first", {{1, 80000, 1}, {512, 1, 10}}, conv({.stride = 5}), true},
      {"conv/second", {{1, 15999, 512}, {512, 512, 3}}, conv({.stride = 2})},
      {"conv/positions", {narrow, {768, 48, 128}}, conv({.padding = 64, .groups = 16})},
      {"attention", {narrow, narrow, narrow}, attend(0)},
      {"attention/dropout", {narrow, narrow, narrow}, attend(0.1)},
      {"attention/long", {long_text, long_text, long_text}, attend(0)},
      {"attention/long, window of 64",
       {long_text, long_text, long_text},
       [](const Tensors& x) { return attention(x[0], x[1], x[2], {.heads = 12, .window = 64}); }},
      {"rotary", {text}, [](const Tensors& x) { return rotary(x[0], {.heads = 12}); }},
      {"relu", {wide}, [](const Tensors& x) { return relu(x[0]); }},
      {"relu/own, on the CPU",
       {wide},
       [](const Tensors& x) { return apply_op(OwnRelu(), {x[0].to(cpu())})[0]; }},
      {"attention/disentangled",
       {text, text, text, {1023, 768}, {1023, 768}},
       [](const Tensors& x) {
         return attention(x[0], x[1], x[2],
                          {.heads = 12, .dropout = 0.1, .position_k = x[3], .position_q = x[4]});
       }},
      {"cross_entropy",
       {{256, 32128}},
       [labels = randint(0, 32128, {256})](const Tensors& x) {
         return cross_entropy(x[0], labels);
       }},
      {"sum", {wide}, [](const Tensors& x) { return sum(x[0], 1); }},
      {"embedding",
       {{32128, 512}},
       [ids = randint(0, 32128, {32128})](const Tensors& x) { return embedding(ids, x[0]); }},
      {"gelu", {wide}, [](const Tensors& x) { return gelu(x[0]); }},
      {"dropout", {wide}, [](const Tensors& x) { return dropout(x[0], 0.1); }},
      {"softmax", {wide}, [](const Tensors& x) { return softmax(x[0]); }},
      {"add", {wide, {3072}}, [](const Tensors& x) { return x[0] + x[1]; }},
      {"layer_norm",
       {narrow, {768}, {768}},
       [](const Tensors& x) { return layer_norm(x[0], x[1], x[2]); }},
      {"group_norm",
       {{1, 15999, 512}, {512}, {512}},
       [](const Tensors& x) { return group_norm(x[0], 512, x[1], x[2]); }},
      {"weight_norm",
       {{768, 48, 128}, {1, 1, 128}},
       [](const Tensors& x) { return weight_norm(x[0], x[1]); }},
      {"ctc", {{2, 249, 32}}, [=](const Tensors& x) { return ctc_loss(x[0], targets); }},
  };
}

/// The best of several runs.
double rate_of(double amount, const std::function<void()>& work) {
  double best = 0;
  for (int run = 0; run < 12; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    default_device().synchronize();
    best = std::max(
        best,
        amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

struct Limits {
  double flops, bytes;
};

const Limits& limits() {
  static const Limits measured = [] {
    const int64_t side = default_device() == cpu() ? 1536 : 8192;
    const Tensor square = ones({side, side}), from = ones({1 << 26}), to = ones({1 << 26});
    return Limits{rate_of(2 * double(side * side * side), [&] { matmul(square, square); }),
                  rate_of(2 * double(from.bytes()), [&] { to.copy_from(from); })};
  }();
  return measured;
}

/// Reports FLOP/s for products, or else the bytes of the inputs and the result, and that as a share
/// of the limit. What fits in the caches can pass the limit of memory.
void time(benchmark::State& state, int64_t bytes, bool is_bound_by_memory,
          const std::function<void()>& work) {
  work();
  default_device().synchronize();
  const TapeStats before = tape_stats();
  for ([[maybe_unused]] auto iteration : state) {
    work();
    default_device().synchronize();
  }
  const TapeStats done = tape_stats() - before;
  const auto flops = double(is_bound_by_memory ? 0 : done.forward_flops + done.backward_flops);
  const double amount = flops > 0 ? flops : double(bytes * state.iterations());
  state.counters[flops > 0 ? "FLOP" : "bytes"] = {amount, benchmark::Counter::kIsRate};
  state.counters["of limit"] = {amount / (flops > 0 ? limits().flops : limits().bytes),
                                benchmark::Counter::kIsRate};
}

void time_kernel(benchmark::State& state, const Kernel& kernel, bool backward) {
  Tensors inputs;
  int64_t bytes = 0;
  for (const Shape& shape : kernel.shapes)
    bytes += inputs.emplace_back(randn(shape).set_requires_grad(backward)).bytes();
  const Tensor output = kernel.run(inputs);
  const BackwardOptions options{.seed = randn(output.shape()), .retain_tape = true};
  time(state, bytes + output.bytes(), kernel.is_bound_by_memory,
       [&] { backward ? void(grad(output, inputs, options)) : void(kernel.run(inputs)); });
}

void time_adamw(benchmark::State& state) {
  const Tensor weight = randn({3072 * int64_t{3072}}).set_requires_grad();
  weight.set_grad(randn(weight.shape()));
  nn::AdamW optimizer({weight});
  time(state, 7 * weight.bytes(), true, [&] { optimizer.step(); });
}

void time_tape(benchmark::State& state) {
  constexpr int ops = 1000;
  const Tensor x = scalar(1).set_requires_grad();
  for ([[maybe_unused]] auto iteration : state) {
    Tensor y = x;
    for (int i = 0; i < ops; ++i) y = y * 1;
    backward(y);
  }
  state.SetItemsProcessed(ops * state.iterations());
}

}  // namespace

int main(int argc, char** argv) {
  const char* name = std::getenv("ENCORE_TEST_DEVICE");
  const DefaultDevice device(parse_device(name != nullptr ? name : "cpu"));
  benchmark::AddCustomContext("device", default_device().description());
  benchmark::AddCustomContext("product FLOP/s", to_string(limits().flops));
  benchmark::AddCustomContext("copy bytes/s", to_string(limits().bytes));
  const auto add = [](const std::string& title, auto... arguments) {
    benchmark::RegisterBenchmark(title.c_str(), arguments...)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  };
  for (const Kernel& kernel : kernels()) {
    add(kernel.name, time_kernel, kernel, false);
    add(message(kernel.name, "/backward"), time_kernel, kernel, true);
  }
  add("adamw", time_adamw);
  add("tape/1000 scalar ops", time_tape);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
