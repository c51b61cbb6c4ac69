// Takes the place of `cuda/libraries/shared_library.cpp`: symbols come from the stand-ins.

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

#include <map>
#include <string_view>
#include <utility>

#include <encore/core/error.h>
#include <encore/cuda/libraries/shared_library.h>

namespace encore::internal::gpu {
namespace {

using Symbols = std::map<std::string_view, void*>;

Symbols* stand_ins() {
#define ENCORE_EXPORT(function) std::pair(#function, reinterpret_cast<void*>(&function))
  static auto* const symbols = new Symbols{
      ENCORE_EXPORT(cuCtxGetCurrent),
      ENCORE_EXPORT(cublasLtCreate),
      ENCORE_EXPORT(cublasLtGetStatusString),
      ENCORE_EXPORT(cublasLtMatrixLayoutCreate),
      ENCORE_EXPORT(cublasLtMatrixLayoutDestroy),
      ENCORE_EXPORT(cublasLtMatrixLayoutSetAttribute),
      ENCORE_EXPORT(cublasLtMatmulDescCreate),
      ENCORE_EXPORT(cublasLtMatmulDescDestroy),
      ENCORE_EXPORT(cublasLtMatmulDescSetAttribute),
      ENCORE_EXPORT(cublasLtMatmulPreferenceCreate),
      ENCORE_EXPORT(cublasLtMatmulPreferenceDestroy),
      ENCORE_EXPORT(cublasLtMatmulPreferenceSetAttribute),
      ENCORE_EXPORT(cublasLtMatmulAlgoGetHeuristic),
      ENCORE_EXPORT(cublasLtMatmul),
      ENCORE_EXPORT(cudnnCreate),
      ENCORE_EXPORT(cudnnSetStream),
      ENCORE_EXPORT(cudnnGetErrorString),
      ENCORE_EXPORT(cudnnGetLastErrorString),
      ENCORE_EXPORT(cudnnBackendCreateDescriptor),
      ENCORE_EXPORT(cudnnBackendDestroyDescriptor),
      ENCORE_EXPORT(cudnnBackendSetAttribute),
      ENCORE_EXPORT(cudnnBackendGetAttribute),
      ENCORE_EXPORT(cudnnBackendFinalize),
      ENCORE_EXPORT(cudnnBackendExecute),
#ifdef NCCL_MAJOR
      ENCORE_EXPORT(ncclGetErrorString),
      ENCORE_EXPORT(ncclGetUniqueId),
      ENCORE_EXPORT(ncclCommInitRank),
      ENCORE_EXPORT(ncclCommGetAsyncError),
      ENCORE_EXPORT(ncclCommAbort),
      ENCORE_EXPORT(ncclAllReduce),
#endif
  };
#undef ENCORE_EXPORT
  return symbols;
}

}  // namespace

SharedLibrary::SharedLibrary(std::string soname)
    : soname_(std::move(soname)), handle_(stand_ins()) {}

void* SharedLibrary::symbol(const char* name) const {
  const Symbols& symbols = *static_cast<Symbols*>(handle_);
  const auto found = symbols.find(name);
  if (found == symbols.end()) fail("the stand-in for ", soname_, " lacks ", name);
  return found->second;
}

}  // namespace encore::internal::gpu
