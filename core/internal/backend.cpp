#include <utility>

#include <encore/core/internal/backend.h>

namespace encore::internal {

Backend::Backend(Device::Kind kind, std::string name)
    : kind_(kind), name_(std::move(name)), allocator_(*this) {}

Backend::~Backend() = default;

void Backend::cast_each(const CastArgs& args) {
  for (const auto& [from, to] : args.pairs)
    map({Formula::copy, compute_type(promote(from.dtype, to.dtype)), {{{from}}}, to});
}

}  // namespace encore::internal
