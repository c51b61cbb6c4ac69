#include <utility>

#include <encore/core/internal/backend.h>

namespace encore::internal {

Backend::Backend(Device::Kind kind, std::string name)
    : kind_(kind), name_(std::move(name)), allocator_(*this) {}

Backend::~Backend() = default;

}  // namespace encore::internal
