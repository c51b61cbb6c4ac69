// Stands in for cuBLASLt. It serves float sums of f32, bf16 and f16, refuses what the library's
// documentation refuses, and reports every other feature as not supported.

#include <cublasLt.h>

#include <algorithm>
#include <cstring>

#include <encore/tests/cuda_stand_ins/elements.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

struct cublasLtContext {  // NOLINT(readability-identifier-naming)
  int device;
};

namespace {

using encore::DType;
using namespace encore::cuda_host;

constexpr cublasStatus_t success = CUBLAS_STATUS_SUCCESS, invalid = CUBLAS_STATUS_INVALID_VALUE,
                         unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr size_t workspace_bytes = 1024;

struct Layout : cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  int64_t rows, columns, leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  /// [batch, columns, rows, 1], or with the middle two exchanged.
  Elements elements(bool transposed = false) const {
    const DType half = type == CUDA_R_16BF ? DType::bf16 : DType::f16;
    const DType dtype = type == CUDA_R_32F ? DType::f32 : half;
    if (transposed) return {dtype, {batch, rows, columns, 1}, {batch_stride, 1, leading, 1}};
    return {dtype, {batch, columns, rows, 1}, {batch_stride, leading, 1, 1}};
  }
};

struct Operation : cublasLtMatmulDescOpaque_t {
  cublasComputeType_t compute;
  cudaDataType scale;
  int32_t form_a = CUBLAS_OP_N, form_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference : cublasLtMatmulPreferenceOpaque_t {
  uint64_t max_workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
};

/// What an opaque algorithm holds here: the promises that it was chosen under.
struct Algorithm {
  std::array<uint32_t, 4> alignments;
  size_t workspace;
  intptr_t bias_alignment;
  int place;
};

template <class T>
cublasStatus_t assign(T& field, const void* value, size_t bytes) {
  if (value == nullptr || bytes != sizeof field) return invalid;
  std::memcpy(&field, value, bytes);
  return success;
}

/// With `a` as [batch, k, m], `b` as [batch, n, k], and `c` and `d` as [batch, n, m].
struct Product {
  Operation operation;
  std::array<Layout, 4> layouts;
  Elements a, b, c, d;

  Product(cublasLtMatmulDesc_t described, const std::array<cublasLtMatrixLayout_t, 4>& of)
      : operation(*static_cast<Operation*>(described)),
        layouts{*static_cast<Layout*>(of[0]), *static_cast<Layout*>(of[1]),
                *static_cast<Layout*>(of[2]), *static_cast<Layout*>(of[3])},
        a(layouts[0].elements(operation.form_a != CUBLAS_OP_N)),
        b(layouts[1].elements(operation.form_b != CUBLAS_OP_N)),
        c(layouts[2].elements()),
        d(layouts[3].elements()) {}

  bool adds_bias() const { return operation.epilogue == CUBLASLT_EPILOGUE_BIAS; }
  bool uses_tf32() const { return operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32; }
  Elements bias() const { return {d.dtype, {1, 1, d.sizes[2], 1}, {0, 0, 1, 1}}; }

  cublasStatus_t validate() const {
    for (const Layout& x : layouts) {
      if (x.leading < x.rows || x.batch < 1 || x.batch != layouts[0].batch) return invalid;
      if (std::max(x.leading, x.columns) > INT32_MAX || x.batch > 65535) return unsupported;
      if (x.type != CUDA_R_32F && x.type != CUDA_R_16BF && x.type != CUDA_R_16F) return unsupported;
    }
    const bool shapes_agree = a.sizes[1] == b.sizes[2] && a.sizes[2] == d.sizes[2] &&
                              b.sizes[1] == d.sizes[1] && c.sizes == d.sizes;
    // The batch's matrices follow each other, or take turns column by column.
    const int64_t rows = d.sizes[2], apart = d.strides[0];
    const bool follow = apart >= (d.sizes[1] - 1) * d.strides[1] + rows;
    const bool take_turns = apart >= rows && (d.sizes[0] - 1) * apart + rows <= d.strides[1];
    const bool outputs_overlap = d.sizes[0] > 1 && !follow && !take_turns;
    if (!shapes_agree || outputs_overlap || (adds_bias() && operation.bias == nullptr))
      return invalid;
    const bool types_agree =
        a.dtype == b.dtype && c.dtype == d.dtype && (d.dtype == a.dtype || d.dtype == DType::f32);
    const bool sums_floats =
        (operation.compute == CUBLAS_COMPUTE_32F || (uses_tf32() && a.dtype == DType::f32)) &&
        operation.scale == CUDA_R_32F;
    const bool known_epilogue = adds_bias() || operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT;
    return types_agree && sums_floats && known_epilogue ? success : unsupported;
  }

  void run(const std::array<const void*, 3>& inputs, void* out, float alpha, float beta) const {
    const int64_t batch = d.sizes[0], n = d.sizes[1], m = d.sizes[2];
    const int64_t k = a.sizes[1];
    const std::vector<float> left = a.read(inputs[0]), right = b.read(inputs[1]);
    const std::vector<float> shift =
        adds_bias() ? bias().read(operation.bias) : std::vector<float>(m);
    std::vector<float> result = beta != 0 ? c.read(inputs[2]) : std::vector<float>(batch * n * m);
    std::vector<float> sums(m);
    for (int64_t column = 0; column < batch * n; ++column) {
      std::fill(sums.begin(), sums.end(), 0);
      for (int64_t j = 0; j < k; ++j) {
        const float* from = &left[(column / n * k + j) * m];
        const float factor = right[column * k + j];
        for (int64_t i = 0; i < m; ++i) sums[i] += from[i] * factor;
      }
      float* to = &result[column * m];
      for (int64_t i = 0; i < m; ++i) to[i] = alpha * sums[i] + beta * to[i] + shift[i];
    }
    d.write(out, result);
  }
};

int current_device() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  static std::array<cublasLtContext, 2> handles{{{0}, {1}}};
  if (!has_room_to_load()) return CUBLAS_STATUS_NOT_INITIALIZED;
  *lightHandle = &handles.at(current_device());
  return success;
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  if (status == success) return "success";
  if (status == CUBLAS_STATUS_EXECUTION_FAILED) return "the function failed to launch on the GPU";
  return status == invalid ? "an invalid value was passed" : "the feature is not supported";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  *matLayout = new Layout{{}, type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld};
  return success;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  delete static_cast<Layout*>(matLayout);
  return success;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void* buf, size_t sizeInBytes) {
  auto& layout = *static_cast<Layout*>(matLayout);
  if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(layout.batch, buf, sizeInBytes);
  if (attr != CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return unsupported;
  return assign(layout.batch_stride, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  *matmulDesc = new Operation{{}, computeType, scaleType};
  return success;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  delete static_cast<Operation*>(matmulDesc);
  return success;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  auto& operation = *static_cast<Operation*>(matmulDesc);
  if (attr == CUBLASLT_MATMUL_DESC_TRANSA) return assign(operation.form_a, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_TRANSB) return assign(operation.form_b, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(operation.epilogue, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(operation.bias, buf, sizeInBytes);
  return unsupported;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  *pref = new Preference{};
  return success;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  delete static_cast<Preference*>(pref);
  return success;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  auto& preference = *static_cast<Preference*>(pref);
  if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
    return assign(preference.max_workspace, buf, sizeInBytes);
  }
  if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
    return assign(preference.reductions, buf, sizeInBytes);
  }
  const int operand = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  if (operand < 0 || operand >= 4) return unsupported;
  return assign(preference.alignments.at(operand), buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int* returnAlgoCount) {
  if (lightHandle->device != current_device() || requestedAlgoCount < 1) return invalid;
  const Product product(operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  if (const cublasStatus_t status = product.validate(); status != success) return status;
  const auto& wishes = *static_cast<Preference*>(preference);
  // The library may succeed and find nothing. Here that befalls a bias on an unaligned output.
  *returnAlgoCount = product.adds_bias() && wishes.alignments[3] < 16 ? 0 : requestedAlgoCount;
  const intptr_t bias = reinterpret_cast<intptr_t>(product.operation.bias) | 256;
  for (int i = 0; i < *returnAlgoCount; ++i) {
    const Algorithm algorithm{wishes.alignments, std::min(workspace_bytes, wishes.max_workspace),
                              std::max<intptr_t>(bias & -bias, 16), i};
    heuristicResultsArray[i] = {{}, algorithm.workspace, success, 1, {}};
    std::memcpy(&heuristicResultsArray[i].algo, &algorithm, sizeof algorithm);
  }
  return success;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  const Product p(computeDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  if (const cublasStatus_t status = p.validate(); status != success) return status;
  if (algo == nullptr) return unsupported;
  Algorithm algorithm{};
  std::memcpy(&algorithm, algo, sizeof algorithm);
  const auto& alignments = algorithm.alignments;
  const Elements space{
      DType::u8, {1, 1, static_cast<int64_t>(workspaceSizeInBytes), 1}, {0, 0, 1, 1}};
  if (lightHandle->device != current_device() || !p.a.fits(A, alignments[0]) ||
      !p.b.fits(B, alignments[1]) || !p.c.fits(C, alignments[2]) || !p.d.fits(D, alignments[3]) ||
      (C == D && p.c.strides != p.d.strides) ||
      (p.adds_bias() && !p.bias().fits(p.operation.bias, algorithm.bias_alignment)) ||
      workspaceSizeInBytes < algorithm.workspace ||
      (workspaceSizeInBytes > 0 && !space.fits(workspace, 256))) {
    return invalid;
  }
  if (algorithm.place < pretence.failing_choices || !has_room_to_load())
    return CUBLAS_STATUS_EXECUTION_FAILED;
  count(&Calls::library_calls);
  if (p.uses_tf32()) count(&Calls::tf32_products);
  if (pretence.skips_work) return success;
  const float scale = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta);
  const auto work = [=] {
    std::fill_n(static_cast<char*>(workspace), algorithm.workspace, -1);
    p.run({A, B, C}, D, scale, kept);
  };
  return enqueue_work(stream, work) ? success : invalid;
}
