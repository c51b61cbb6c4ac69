#pragma once

#include <string>

namespace encore::cuda_ptx {

/// The PTX in what an object gives `__cudaRegisterFatBinary`. Of several, the nearest to
/// compute_90.
std::string ptx_of(const void* wrapper);

}  // namespace encore::cuda_ptx
