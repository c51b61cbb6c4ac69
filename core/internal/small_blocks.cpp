#include <encore/core/internal/portable.h>
#include <encore/core/internal/small_blocks.h>

namespace encore::internal {

void* SmallBlocks::take_new(size_t bytes) {
#ifndef ENCORE_ASAN
  struct Keeper {
    Keeper() { kept().room = 4 << 20; }
    ~Keeper() {
      for (Block*& first : kept().first) {
        while (first != nullptr) ::operator delete(std::exchange(first, first->next));
      }
      kept().room = 0;
    }
  };
  static thread_local const Keeper keeper;
#endif
  return ::operator new(bytes);
}

}  // namespace encore::internal
