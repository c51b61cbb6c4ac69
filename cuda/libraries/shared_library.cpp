#include <dlfcn.h>

#include <utility>

#include <encore/core/error.h>
#include <encore/cuda/libraries/shared_library.h>

namespace encore::internal::gpu {

SharedLibrary::SharedLibrary(std::string soname) : soname_(std::move(soname)) {
  std::string reason;
  for (const char* folder : {"", ENCORE_TOOLKIT_FOLDER "/", ENCORE_CUDNN_FOLDER "/"}) {
    handle_ = dlopen((folder + soname_).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (reason.empty()) reason = dlerror();
  }
  fail("CUDA: cannot load ", soname_, " (", reason,
       "): install it, or add its folder to LD_LIBRARY_PATH");
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("CUDA: ", soname_, " lacks ", name, ": install a newer version");
  return address;
}

}  // namespace encore::internal::gpu
