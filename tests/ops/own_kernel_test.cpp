// Memory that tensors share with a user's code, and the FLOPs of a user's op.

#include <dlpack/dlpack.h>

#include <Eigen/Core>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

TEST_CASE("a tensor over a buffer shares it, is outside the ledger, and lets its owner go last") {
  const DefaultDevice here(cpu());
  auto buffer = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4, 5, 6});
  const std::weak_ptr<void> alive = buffer;
  const int64_t before = live_bytes();
  Tensor x = from_blob(buffer->data(), {2, 2}, {.strides = Shape{1, 3}, .owner = buffer});
  CHECK(live_bytes() == before);
  x.copy_from(x * 2);
  CHECK(*buffer == std::vector<float>{2, 4, 3, 8, 10, 6});

  const Tensor weight = ones({2, 2}).set_requires_grad(), loss = sum(x * weight);
  buffer.reset();
  x = Tensor();
  CHECK(!alive.expired());
  backward(loss);
  CHECK_VALUES(weight.grad(), 2, 8, 4, 10);
  CHECK(alive.expired());
}

TEST_CASE("the library writes to a user's memory only when asked") {
  const DefaultDevice here(cpu());
  std::vector<float> values(1000, 1);
  const Tensor weight = zeros({1000}).set_requires_grad();
  for (int pass = 0; pass < 2; ++pass)
    backward(weight + weight, {.seed = from_blob(values.data(), {1000})});
  CHECK(values == std::vector<float>(1000, 1));
  const Tensor fixed = from_blob(std::as_const(values).data(), {1000});
  CHECK_ERROR(fixed.fill(0), "const memory");
  CHECK_ERROR(Borrowed<float>(fixed), "const memory");

  const TemporaryFolder folder;
  const MemoryLimit limit(cpu(), live_bytes() + (1 << 20));
  const Offloading offloading(cpu(), {.folder = folder.path()});
  offload({fixed});
  CHECK(sum(fixed).item() == 1000);
  CHECK(Borrowed<const float>(fixed).data() == values.data());
}

TEST_CASE("from_blob and Borrowed say what does not fit") {
  const DefaultDevice here(cpu());
  std::array<float, 4> values{};
  CHECK_ERROR(from_blob(values.data(), {2, 2}, {.strides = Shape{-2, 1}}), "cannot be negative");
  CHECK_ERROR(from_blob(values.data(), {2, 2}, {.strides = Shape{1}}), "do not fit shape");
  CHECK_ERROR(from_blob(reinterpret_cast<char*>(values.data()) + 1, {2}, DType::bf16),
              "not aligned");
  CHECK_ERROR(from_blob(static_cast<float*>(nullptr), {2}), "null");
  CHECK_ERROR(Borrowed<const double>(ones({2})), "is f32, not f64");
  CHECK_ERROR(Borrowed<const void>(ones({2}, DType::f32, meta())), "skip the kernel");
  const Borrowed<const float> turned(transpose(ones({2, 3})));
  CHECK_ERROR(turned.span(), "contiguous()");
  CHECK_ERROR(Borrowed<float>(ones({2}).set_requires_grad()), "under NoGrad");
}

TEST_CASE("a write through a loan makes a backward that needs the old values fail") {
  const DefaultDevice here(cpu());
  const Tensor x = ones({2}), weight = ones({2}).set_requires_grad();
  Tensor loss = sum(x * weight);
  SUBCASE("after forward") { *Borrowed<float>(x).data() = 5; }
  SUBCASE("with a loan from before it") {
    const Borrowed<float> loan(x);
    loss = sum(x * weight);
    loan.span()[0] = 5;
  }
  CHECK_ERROR(backward(loss), "in place");
}

TEST_CASE("Eigen's matrices and tensors see each other's memory") {
  const DefaultDevice here(cpu());
  Eigen::MatrixXf matrix{{1, 2, 3}, {4, 5, 6}};
  CHECK_VALUES(from_eigen(matrix), 1, 2, 3, 4, 5, 6);
  CHECK_VALUES(from_eigen(matrix.rightCols(2)), 2, 3, 5, 6);
  from_eigen(matrix.row(1)).fill(7);
  CHECK(matrix.sum() == 27);
  CHECK(as_eigen<const Eigen::MatrixXf>(from_eigen(matrix)).data() == matrix.data());

  using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Tensor x = zeros({2, 1, 3});
  as_eigen<Rows>(x) = matrix;
  as_eigen<Eigen::ArrayXf>(x) *= 2;
  CHECK_VALUES(x, 2, 4, 6, 14, 14, 14);
  CHECK_ERROR(as_eigen<const Eigen::MatrixXf>(ones({2, 3})), "use an Eigen::RowMajor type");
  CHECK_ERROR(as_eigen<const Eigen::Vector3f>(x), "fixed size");
}

TEST_CASE("a DLPack tensor has the same memory, until its deleter is called") {
  const int64_t before = live_bytes();
  auto* managed =
      to_dlpack<DLManagedTensor>(transpose(slice(reshape(arange(6, DType::bf16), {2, 3}), 1, 1)));
  const DLTensor& seen = managed->dl_tensor;
  CHECK(seen.device.device_type == (default_device() == cpu() ? kDLCPU : kDLCUDA));
  CHECK((seen.dtype.code == kDLBfloat && seen.dtype.bits == 16 && seen.ndim == 2));
  CHECK((seen.strides[0] == 1 && seen.strides[1] == 3));
  {
    const Tensor back = from_dlpack(managed);
    CHECK(Borrowed<const void>(back).data() == seen.data);
    CHECK_VALUES(back, 1, 4, 2, 5);
    CHECK(live_bytes() == before + 12);
  }
  CHECK(live_bytes() == before);
  managed = to_dlpack<DLManagedTensor>(ones({2}));
  managed->dl_tensor.dtype.code = kDLComplex;
  CHECK_ERROR(from_dlpack(managed), "no dtype");
  CHECK(live_bytes() == before);
}

/// `x · w · w`, which states no FLOPs.
struct Twice final : Op {
  std::string_view name() const override { return "twice"; }
  Tensors forward(const Tensors& in) const override {
    return {matmul(matmul(in[0], in[1]), in[1])};
  }
  Tensors backward(const BackwardArgs& args) const override {
    const Tensor turned = transpose(args.input(1));
    return {matmul(matmul(args.grad(), turned), turned)};
  }
};

TEST_CASE("an op that states no FLOPs has those of the ops that it calls") {
  const Tensor x = randn({3, 4}).set_requires_grad(), w = randn({4, 4});
  constexpr int64_t both_products = int64_t{2} * 2 * 3 * 4 * 4;
  const auto step = [&](Policy policy) {
    const Checkpointing scope(policy);
    const TapeStats before = tape_stats();
    Tensor y;
    {
      const LayerScope layer;
      y = sin(apply_op(Twice(), {x, w})[0]);
    }
    backward(sum(y));
    return tape_stats() - before;
  };
  const TapeStats replayed = step(Policy::layers);
  CHECK(replayed.forward_flops == both_products);
  CHECK(replayed.backward_flops == both_products);
  CHECK(replayed.recomputed_flops == both_products);
  CHECK(step(Policy::cheap).replayed_nodes == 0);
}

}  // namespace
}  // namespace encore::test
