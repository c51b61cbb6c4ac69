#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <new>

#include <encore/core/internal/portable.h>
#include <encore/tests/cuda_host/fiber.h>
#include <encore/tests/cuda_host/races.h>

namespace encore::cuda_host {
namespace {

namespace context = boost::context::detail;

constexpr size_t guard_bytes = size_t{64} << 10, mapping_bytes = size_t{256} << 10;

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry), stack_bytes_(mapping_bytes - guard_bytes) {
  void* mapping = mmap(nullptr, mapping_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  mprotect(mapping, guard_bytes, PROT_NONE);
  mapping_ = static_cast<char*>(mapping);
  stack_ = mapping_ + guard_bytes;
  // Stacks that all began at a page's end would compete for the same few cache sets.
  static size_t made = 0;
  const size_t stagger = made++ % 64 * 320;
  context_ =
      context::make_fcontext(mapping_ + mapping_bytes - stagger, stack_bytes_ - stagger, start);
#ifdef ENCORE_TSAN
  sanitizer_fiber_ = __tsan_create_fiber(0);
#endif
}

Fiber::~Fiber() {
  if (mapping_ == nullptr) return;
  ASAN_UNPOISON_MEMORY_REGION(stack_, stack_bytes_);
  munmap(mapping_, mapping_bytes);
}

void Fiber::switch_to(Fiber& next) {
  Switch message{this, &next};
#ifdef ENCORE_ASAN
  __sanitizer_start_switch_fiber(&sanitizer_state_, next.stack_, next.stack_bytes_);
#endif
  const context::fcontext_t target = next.context_;
#ifdef ENCORE_TSAN
  sanitizer_fiber_ = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(next.sanitizer_fiber_, __tsan_switch_to_fiber_no_sync);
#endif
  arrive(context::jump_fcontext(target, &message));
}

void Fiber::start(context::transfer_t transfer) {
  races::look_away();
  arrive(transfer).entry_();
}

Fiber& Fiber::arrive(context::transfer_t transfer) {
  const auto [from, to] = *static_cast<Switch*>(transfer.data);
  from->context_ = transfer.fctx;
#ifdef ENCORE_ASAN
  __sanitizer_finish_switch_fiber(to->sanitizer_state_, &from->stack_, &from->stack_bytes_);
#endif
  return *to;
}

}  // namespace encore::cuda_host
