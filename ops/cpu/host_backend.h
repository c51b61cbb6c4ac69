#pragma once

#include <string>

#include <encore/core/internal/backend.h>

namespace encore::internal {

/// The CPU's memory. Each instruction set's copy of the kernels completes it.
class HostBackend : public Backend {
 public:
  explicit HostBackend(const char* instruction_set);

  std::string description() const override;
  void* allocate(int64_t bytes) override;
  void release(void* pointer, int64_t bytes) override;
  void upload(void* device, const void* host, int64_t bytes) override;
  void download(void* host, const void* device, int64_t bytes) override;
  void synchronize() override;
  int64_t scratch_bytes() const override;

 private:
  const char* instruction_set_;
};

}  // namespace encore::internal
