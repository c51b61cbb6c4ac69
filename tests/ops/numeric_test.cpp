#include <cmath>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("reductions") {
  const Tensor x = tensor({1, 5, 5, -2, 0, 3}, {2, 3}).set_requires_grad();
  CHECK_VALUES(sum(x, 0), -1, 5, 8);
  CHECK_VALUES(mean(x), 2);
  CHECK_VALUES(variance(x, 0), 4.5, 12.5, 2);
  CHECK_VALUES(min(x, 1), 1, -2);
  CHECK_VALUES(argmax(x, 1), 1, 2);
  CHECK_VALUES(argmin(x), 3);
  CHECK_VALUES(any(x == 0, 1), 0, 1);
  CHECK_VALUES(all(x, 0), 1, 0, 1);
  CHECK_VALUES(logsumexp(tensor({1000, 1000, -INFINITY})), 1000 + std::log(2));
  CHECK(sum(x, -1, true).shape() == Shape{2, 1});
  CHECK(argmax(tensor({1, NAN, 2})).item() == 1);
  backward(max(x));
  CHECK_VALUES(x.grad(), 0, 0.5, 0.5, 0, 0, 0);
  CHECK_ERROR(sum(x, {0, -2}), "named twice");
}

TEST_CASE("long sums lose no precision, even from halves") {
  CHECK_VALUES(mean(full({300'000}, 0.1)), 0.1);
  CHECK_VALUES(mean(full({100'000, 2}, 0.1), 0), 0.1, 0.1);
  CHECK(sum(ones({4096}, DType::bf16)).item() == 4096);
  CHECK(matmul(ones({4096}, DType::bf16), ones({4096}, DType::bf16)).item() == 4096);
}

TEST_CASE("products, worked by hand") {
  const Tensor a = tensor({1, 2, 3, 4}, {2, 2});
  CHECK_VALUES(matmul(a, a), 7, 10, 15, 22);
  CHECK_VALUES(matmul(tensor({1, 1}), a), 4, 6);
  CHECK_VALUES(linear(a, a, tensor({100, 200})), 105, 211, 111, 225);
  CHECK_VALUES(conv1d(tensor({1, 2, 3, 4}, {1, 4, 1}), tensor({10, 1}, {1, 1, 2}), {},
                      {.stride = 2, .padding = 1}),
               1, 23, 40);
  CHECK_ERROR(linear(ones({2, 5, 64}), ones({32, 48})),
              "linear: input [2, 5, 64] does not fit weight [32, 48]: the last sizes must agree");
  CHECK_ERROR(matmul(a, ones({3, 2})), "matmul: [2, 2] does not fit [3, 2]");
  CHECK_ERROR(matmul(a, a.to(DType::bf16)), "f32 and bf16");
  CHECK_ERROR(conv1d(ones({1, 2, 1}), ones({1, 1, 3})), "too short");
  CHECK_ERROR(conv1d(ones({1, 9, 4}), ones({4, 4, 3}), {}, {.stride = 0}), "stride 0");
  CHECK_ERROR(conv1d(ones({1, 4, 9}), ones({4, 4, 3})), "[batch, time, channels]");
}

TEST_CASE("products are right for any count of threads") {
  manual_seed(0);
  const Tensor a = randn({150, 280}, DType::f32, cpu());
  const Tensor b = randn({280, 170}, DType::f32, cpu());
  const Tensor expected = matmul(a.to(DType::f64), b.to(DType::f64));
  const int threads = thread_count();
  for (const int count : {1, 3, 7}) {
    set_thread_count(count);
    CHECK(relative_error(matmul(a, b), expected) < 2e-6);
  }
  set_thread_count(threads);
}

TEST_CASE("a linear layer and its gradients are right for any count of rows") {
  // Each range of rows has its own way through the CPU's kernels, and these sizes span their
  // blocks.
  const DefaultDevice here(cpu());
  manual_seed(0);
  for (const int64_t rows : {1, 12, 13, 16, 25, 41, 64, 65, 810}) {
    CAPTURE(rows);
    const int64_t in = rows > 100 ? 530 : 790, out = rows > 100 ? 70 : 261;
    const Tensors given{randn({rows, in}), randn({out, in}), randn({out})};
    const Tensor seed = randn({rows, out});
    const auto results = [&](DType dtype) {
      Tensors x;
      for (const Tensor& each : given) x.push_back(each.to(dtype).detach().set_requires_grad());
      const Tensor y = linear(x[0], x[1], x[2]);
      Tensors all = grad(y, x, {.seed = seed.to(dtype)});
      all.push_back(y);
      return all;
    };
    const Tensors actual = results(DType::f32), expected = results(DType::f64);
    for (size_t i = 0; i < actual.size(); ++i) CHECK(relative_error(actual[i], expected[i]) < 5e-6);
  }
}

TEST_CASE("softmax and the norms stand large values") {
  CHECK_VALUES(softmax(tensor({1e4, 1e4, -INFINITY})), 0.5, 0.5, 0);
  CHECK_VALUES(softmax(full({2}, -INFINITY)), 0, 0);
  CHECK_VALUES(log_softmax(tensor({1e6, 1e6})), -std::log(2), -std::log(2));
  CHECK_VALUES(layer_norm(tensor({10000, 10002}), {}, {}, 0), -1, 1);
  CHECK_VALUES(group_norm(tensor({10000, 10002, NAN}, {1, 3, 1}), 1, {}, {}, 0, {2}), -1, 1, 0);
}

TEST_CASE("losses, worked by hand") {
  const Tensor logits = log(tensor({1, 3, 2, 2, 9, 1}, {3, 2}));
  CHECK_VALUES(cross_entropy(logits, tensor<int64_t>({1, 0, ignore_label})),
               -std::log(0.75 * 0.5) / 2);
  CHECK_VALUES(cross_entropy(logits, full({3}, ignore_label, DType::i64)), 0);
  CHECK_VALUES(mse_loss(tensor({1, 2}), tensor({0, 5})), 5);
  CHECK_VALUES(l1_loss(tensor({1, 2}), tensor({0, 5}), Reduction::sum), 4);
  CHECK_VALUES(binary_cross_entropy_with_logits(tensor({0, 200}), tensor({1, 0}), Reduction::none),
               std::log(2), 200);
  CHECK_ERROR(mse_loss(ones({3, 1}), ones({3})), "must have one shape");
  CHECK_ERROR(cross_entropy(logits, arange(2)), "do not fit labels");
}

TEST_CASE("MD4: a CTC row with too many labels is reported, and spoils no other") {
  const Warnings warnings;
  const Tensor logits = zeros({3, 3, 3}).set_requires_grad();
  const Targets targets{{1, 1}, {1, 1}, {}};
  const Lengths lengths{3, 2, 2};
  const Tensor losses =
      ctc_loss(logits, targets, {.lengths = lengths, .reduction = Reduction::none});
  CHECK_VALUES(losses, 3.295837, 0, 2.197225);
  CHECK(ctc_infeasible_rows(targets, lengths) == std::vector<int64_t>{1});
  REQUIRE(Warnings::all().size() == 1);
  CHECK(Warnings::all()[0].find("1 of 3 rows") != std::string::npos);
  backward(sum(losses));
  // The one path of row 0 is label, blank, label; that of row 2 is two blanks.
  CHECK_VALUES(logits.grad() * 3, 1, -2, 1, -2, 1, 1, 1, -2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, -2, 1, 1,
               -2, 1, 1, 0, 0, 0);
}

TEST_CASE("CTC never reads padding") {
  const Tensor logits = pad(zeros({1, 3, 3}), 1, 0, 2, NAN).set_requires_grad();
  const Tensor loss = ctc_loss(logits, {{1, 1}}, {.lengths = {3}});
  backward(loss);
  CHECK_VALUES(loss, 3.295837 / 2);
  CHECK(all(isfinite(logits.grad())).item<bool>());
}

}  // namespace
}  // namespace encore::test
