#include <encore/core/dlpack.h>
#include <encore/core/internal/tensor_data.h>

namespace encore {

namespace {

// The values of DLPack's `DLDataTypeCode` and `DLDeviceType`, which are part of its ABI.
constexpr int signed_code = 0, unsigned_code = 1, float_code = 2, bfloat_code = 4, bool_code = 6;
constexpr int cpu_code = 1, cuda_code = 2, pinned_code = 3;

int code_of(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::bf16 ? bfloat_code : float_code;
  return dtype == DType::boolean ? bool_code : dtype == DType::u8 ? unsigned_code : signed_code;
}

}  // namespace

detail::DLPackCodes detail::dlpack_codes(const Tensor& x) {
  return {code_of(x.dtype()), static_cast<int>(8 * size_of(x.dtype())),
          x.device() == cpu() ? cpu_code : cuda_code, x.device().index()};
}

DType detail::dlpack_dtype(int type, int bits, int lanes) {
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (code_of(dtype) == type && 8 * size_of(dtype) == bits && lanes == 1) return dtype;
  }
  fail("from_dlpack: there is no dtype for type code ", type, " with ", bits, " bits and ", lanes,
       " lanes");
}

Device detail::dlpack_device(int device, int index) {
  if (device == cuda_code) return cuda(index);
  if (device != cpu_code && device != pinned_code)
    fail("from_dlpack: device type ", device, " is neither the CPU nor CUDA");
  return cpu();
}

bool detail::is_read_only(const Tensor& x) { return internal::data_of(x).storage->is_read_only(); }

}  // namespace encore
