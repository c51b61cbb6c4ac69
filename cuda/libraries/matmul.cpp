// cuBLAS is column-major, so it computes outᵀ = bᵀ · aᵀ: its A is our `b`, and its B our `a`.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include <encore/cuda/kernels.h>
#include <encore/cuda/libraries/matmul.h>
#include <encore/cuda/libraries/operand.h>
#include <encore/cuda/libraries/shared_library.h>

namespace encore::internal::gpu {
namespace {

struct Cublas {
  SharedLibrary library{message("libcublasLt.so.", CUBLAS_VER_MAJOR)};
  ENCORE_IMPORT(cublasLtCreate);
  ENCORE_IMPORT(cublasLtGetStatusString);
  ENCORE_IMPORT(cublasLtMatrixLayoutCreate);
  ENCORE_IMPORT(cublasLtMatrixLayoutDestroy);
  ENCORE_IMPORT(cublasLtMatrixLayoutSetAttribute);
  ENCORE_IMPORT(cublasLtMatmulDescCreate);
  ENCORE_IMPORT(cublasLtMatmulDescDestroy);
  ENCORE_IMPORT(cublasLtMatmulDescSetAttribute);
  ENCORE_IMPORT(cublasLtMatmulPreferenceCreate);
  ENCORE_IMPORT(cublasLtMatmulPreferenceDestroy);
  ENCORE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  ENCORE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  ENCORE_IMPORT(cublasLtMatmul);
};

const Cublas& cublas() {
  static const auto* const functions = new Cublas;
  return *functions;
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  cudaGetLastError();  // or the next launch would report it again
  const std::string text = message("matmul: cuBLAS: ", cublas().cublasLtGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(text);
  throw Error(text);
}

/// Owns one of cuBLASLt's three kinds of descriptor.
template <class Opaque, class Attribute>
class Descriptor {
 public:
  using Setter = cublasStatus_t (*)(Opaque*, Attribute, const void*, size_t);
  using Destroyer = cublasStatus_t (*)(Opaque*);

  template <class Creator, class... Arguments>
  Descriptor(Creator create, Destroyer destroy, Setter setter, Arguments... arguments)
      : handle_(nullptr, destroy), setter_(setter) {
    Opaque* made = nullptr;
    check(create(&made, arguments...));
    handle_.reset(made);
  }

  Opaque* get() const { return handle_.get(); }
  /// `T` must have the width that the header gives for the attribute.
  template <class T>
  void set(Attribute attribute, std::type_identity_t<T> value) const {
    check(setter_(get(), attribute, &value, sizeof value));
  }

 private:
  std::unique_ptr<Opaque, Destroyer> handle_;
  Setter setter_;
};

using Layout = Descriptor<cublasLtMatrixLayoutOpaque_t, cublasLtMatrixLayoutAttribute_t>;
using Operation = Descriptor<cublasLtMatmulDescOpaque_t, cublasLtMatmulDescAttributes_t>;
using Preference =
    Descriptor<cublasLtMatmulPreferenceOpaque_t, cublasLtMatmulPreferenceAttributes_t>;

/// A column-major matrix in memory. It is a view's transpose, unless `transposed`.
struct Matrix {
  DType dtype;
  bool transposed;
  int64_t rows, columns, leading, batch_stride, alignment;

  auto operator<=>(const Matrix& other) const = default;  // NOLINT(modernize-use-nullptr)
};

Matrix matrix_of(const View& view) {
  const bool transposed = view.strides[2] != 1 || view.strides[1] < view.shape[2];
  const int along = transposed ? 1 : 2, across = transposed ? 2 : 1;
  // A single column may have any stride, but cuBLAS checks it all the same.
  const int64_t leading = std::max(view.strides[across], view.shape[along]);
  if (std::max(leading, view.shape[across]) > INT32_MAX) {
    fail("matmul: a matrix of ", view.shape, " with strides ", view.strides,
         " passes cuBLAS's limit of 2^31 - 1 for a size or a stride");
  }
  const int64_t batch_stride = view.shape[0] == 1 ? 0 : view.strides[0];
  const int64_t alignment = std::min(alignment_of(view.data),
                                     alignment_of((leading | batch_stride) * size_of(view.dtype)));
  return {view.dtype, transposed,   view.shape[along], view.shape[across],
          leading,    batch_stride, alignment};
}

/// All that the choice of an algorithm depends on.
struct Problem {
  int64_t batch;
  Matrix a, b, out;  // in cuBLAS's order
  /// Zero without a bias. cuBLAS reads it from the pointer that it plans with.
  int64_t bias_alignment;
  bool tf32;

  auto operator<=>(const Problem& other) const = default;  // NOLINT(modernize-use-nullptr)
};

Layout layout_of(const Problem& problem, const Matrix& matrix) {
  Layout layout(cublas().cublasLtMatrixLayoutCreate, cublas().cublasLtMatrixLayoutDestroy,
                cublas().cublasLtMatrixLayoutSetAttribute,
                float_type(matrix.dtype, CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F), matrix.rows,
                matrix.columns, matrix.leading);
  layout.set<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(problem.batch));
  layout.set<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

Operation operation_of(const Problem& problem, const void* bias) {
  Operation operation(cublas().cublasLtMatmulDescCreate, cublas().cublasLtMatmulDescDestroy,
                      cublas().cublasLtMatmulDescSetAttribute,
                      problem.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto form = [](const Matrix& x) { return x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  operation.set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, form(problem.a));
  operation.set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, form(problem.b));
  if (problem.bias_alignment > 0) {
    operation.set<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    operation.set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  return operation;
}

Preference preference_of(const Context& context, const Problem& problem) {
  Preference preference(cublas().cublasLtMatmulPreferenceCreate,
                        cublas().cublasLtMatmulPreferenceDestroy,
                        cublas().cublasLtMatmulPreferenceSetAttribute);
  const uint64_t workspace_mib = context.properties().major >= 9 ? 32 : 4;
  preference.set<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_mib << 20);
  // The other ways to split a sum use atomics, or round its parts to the output's type.
  preference.set<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                           CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  const auto align = [&](cublasLtMatmulPreferenceAttributes_t attribute, const Matrix& matrix) {
    preference.set<uint32_t>(attribute, static_cast<uint32_t>(matrix.alignment));
  };
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.out);
  align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.out);
  return preference;
}

struct Plan {
  Operation operation;
  Layout a, b, out;
  /// The algorithms that have not failed, best first.
  std::vector<cublasLtMatmulHeuristicResult_t> choices{};
};

View batch_slice(View view, int64_t first, int64_t count) {
  view.data = static_cast<char*>(view.data) + first * view.strides[0] * size_of(view.dtype);
  view.shape[0] = count;
  return view;
}

}  // namespace

class Matmul::Planner {
 public:
  explicit Planner(Context& context) {
    context.with_room([&] { check(cublas().cublasLtCreate(&handle_)); });
  }

  void multiply(Context& context, const MatmulArgs& args) {
    constexpr intptr_t most_alignment = 256;
    Problem problem{args.out.shape[0],
                    matrix_of(args.b),
                    matrix_of(args.a),
                    matrix_of(args.out),
                    0,
                    context.allows_tf32() && args.a.dtype == DType::f32};
    if (args.bias && alignment_of(args.bias.data) == full_alignment) {
      const intptr_t bits = reinterpret_cast<intptr_t>(args.bias.data) | most_alignment;
      problem.bias_alignment = bits & -bits;
      Plan& plan = plan_for(context, problem, args.bias.data);
      plan.operation.set<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias.data);
      if (run(context, plan, args, 0)) return;
      problem.bias_alignment = 0;
    }
    // Without an epilogue that takes this bias, the product is added to copies of it.
    if (args.bias)
      copy(context, {args.bias.data, args.out.dtype, args.out.shape, {0, 0, 1}}, args.out);
    if (run(context, plan_for(context, problem, nullptr), args,
            args.bias || args.accumulate ? 1 : 0))
      return;
    const bool lacks_bf16 = args.a.dtype == DType::bf16 && context.properties().major < 8;
    fail("matmul: cuBLAS has no working algorithm for ", args.a.shape, " by ", args.b.shape, " in ",
         args.a.dtype, lacks_bf16 ? "; on this GPU, use f16" : "");
  }

 private:
  Plan& plan_for(Context& context, const Problem& problem, const void* bias) {
    constexpr int most_choices = 3;
    if (const auto known = plans_.find(problem); known != plans_.end()) return known->second;
    Plan plan{operation_of(problem, bias), layout_of(problem, problem.a),
              layout_of(problem, problem.b), layout_of(problem, problem.out)};
    const auto choose = [&] {
      std::array<cublasLtMatmulHeuristicResult_t, most_choices> found{};
      int count = 0;
      const cublasStatus_t status = cublas().cublasLtMatmulAlgoGetHeuristic(
          handle_, plan.operation.get(), plan.a.get(), plan.b.get(), plan.out.get(), plan.out.get(),
          preference_of(context, problem).get(), most_choices, found.data(), &count);
      if (status == CUBLAS_STATUS_NOT_SUPPORTED) return;
      check(status);
      plan.choices.assign(found.begin(), found.begin() + count);
    };
    succeeds([&] { context.with_room(choose); });
    if (plans_.size() == max_cached_plans) plans_.clear();
    return plans_.emplace(problem, std::move(plan)).first->second;
  }

  bool run(Context& context, Plan& plan, const MatmulArgs& args, float beta) const {
    const float alpha = 1;
    for (auto& choices = plan.choices; !choices.empty(); choices.erase(choices.begin())) {
      const Context::Loan loan(context);
      const size_t bytes = choices[0].workspaceSize;
      char* workspace = context.scratch<char>(static_cast<int64_t>(bytes));
      const auto start = [&] {
        check(cublas().cublasLtMatmul(handle_, plan.operation.get(), &alpha, args.b.data,
                                      plan.a.get(), args.a.data, plan.b.get(), &beta, args.out.data,
                                      plan.out.get(), args.out.data, plan.out.get(),
                                      &choices[0].algo, workspace, bytes, context.stream()));
      };
      if (succeeds([&] { context.with_room(start); })) return true;
      // If an earlier kernel is what failed, this says so.
      check(cudaDeviceSynchronize(), "queued work");
    }
    return false;
  }

  cublasLtHandle_t handle_ = nullptr;
  std::map<Problem, Plan> plans_;
};

Matmul::Matmul() = default;
Matmul::~Matmul() = default;

void Matmul::operator()(Context& context, const MatmulArgs& args) {
  // cuBLAS's kernels put the batch in a grid dimension that ends at 65,535.
  constexpr int64_t max_batch = 1 << 15;
  if (!planner_) planner_ = std::make_unique<Planner>(context);
  for (int64_t first = 0; first < args.out.shape[0]; first += max_batch) {
    const int64_t count = std::min(max_batch, args.out.shape[0] - first);
    planner_->multiply(
        context, {batch_slice(args.a, first, count), batch_slice(args.b, first, count), args.bias,
                  batch_slice(args.out, first, count), args.accumulate});
  }
}

}  // namespace encore::internal::gpu
