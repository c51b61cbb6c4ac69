#include <encore/core/internal/meta_backend.h>

namespace encore {

Device meta() {
  static auto* const backend = new internal::MetaBackend;
  return backend->device();
}

}  // namespace encore
