#pragma once

#include <string>

namespace encore::internal::gpu {

/// A library that is loaded on first use and stays. Linking cuBLAS instead would cost every start
/// of every program 200 MB, and a program would not start at all without it.
class SharedLibrary {
 public:
  /// Tries the loader's own search, then the folders that the build found. Throws if all fail.
  explicit SharedLibrary(std::string soname);

  /// Throws if the library lacks it.
  void* symbol(const char* name) const;

 private:
  std::string soname_;
  void* handle_ = nullptr;
};

/// Declares a member that is the function `name` of an earlier member `library`.
#define ENCORE_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.symbol(#name))

}  // namespace encore::internal::gpu
