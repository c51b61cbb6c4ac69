#pragma once

#include <cstdint>

namespace encore::internal {

/// Uninitialised working space for the length of a scope, aligned for any vector. Each thread
/// keeps its blocks, so that a kernel pays for no allocation and no page fault.
class ScratchBlock {
 public:
  explicit ScratchBlock(int64_t bytes);
  ~ScratchBlock();
  ScratchBlock(const ScratchBlock&) = delete;
  ScratchBlock& operator=(const ScratchBlock&) = delete;

  /// Over all threads.
  static int64_t total_bytes();

 protected:
  void* data_;
};

template <class T>
class Scratch : ScratchBlock {
 public:
  explicit Scratch(int64_t count) : ScratchBlock(count * int64_t{sizeof(T)}) {}

  T* data() const { return static_cast<T*>(data_); }
  T& operator[](int64_t index) const { return data()[index]; }
};

}  // namespace encore::internal
