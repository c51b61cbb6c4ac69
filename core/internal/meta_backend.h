#pragma once

#include <encore/core/error.h>
#include <encore/core/internal/backend.h>

namespace encore::internal {

/// Ops allocate on it as on any device, which is all that a dry run needs.
class MetaBackend : public Backend {
 public:
  MetaBackend() : Backend(Device::Kind::meta, "meta") {}

  std::string description() const override { return "no device: shapes only"; }
  void* allocate(int64_t) override { return nullptr; }
  void release(void*, int64_t) override {}
  void upload(void*, const void*, int64_t) override {}
  void download(void*, const void*, int64_t) override {
    fail("a tensor on meta has no values to read: run on cpu or cuda");
  }
  void synchronize() override {}
  int64_t scratch_bytes() const override { return 0; }

#define ENCORE_KERNEL(name, Args) \
  void name(const Args&) override {}
  ENCORE_KERNELS(ENCORE_KERNEL)
#undef ENCORE_KERNEL
};

}  // namespace encore::internal
