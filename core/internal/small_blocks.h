#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

// An op makes a dozen small objects, which backward frees all at once. `malloc` keeps only a few of
// each size ready, so each thread keeps its own, up to a bound.

namespace encore::internal {

class SmallBlocks {
 public:
  static void* take(size_t bytes) {
    if (bytes > largest) return ::operator new(bytes);
    Block*& first = kept().first[(bytes + unit - 1) / unit];
    if (first == nullptr) return take_new(rounded(bytes));
    kept().room += rounded(bytes);
    return std::exchange(first, first->next);
  }

  static void give_back(void* block, size_t bytes) {
    if (bytes > largest || kept().room < rounded(bytes)) return ::operator delete(block);
    kept().room -= rounded(bytes);
    Block*& first = kept().first[(bytes + unit - 1) / unit];
    first = new (block) Block{first};
  }

 private:
  static constexpr size_t unit = 32, largest = 1024;
  struct Block {
    Block* next;
  };
  struct Kept {
    std::array<Block*, largest / unit + 1> first{};
    /// Zero until the thread has arranged to free them, and again when it has.
    size_t room = 0;
  };

  static size_t rounded(size_t bytes) { return (bytes + unit - 1) / unit * unit; }
  static Kept& kept() {
    static thread_local constinit Kept own;
    return own;
  }
  static void* take_new(size_t bytes);
};

template <class T>
struct SmallAllocator {
  using value_type = T;

  SmallAllocator() = default;
  template <class Other>
  SmallAllocator(const SmallAllocator<Other>& /*other*/) {}
  T* allocate(size_t count) { return static_cast<T*>(SmallBlocks::take(bytes_of(count))); }
  void deallocate(T* block, size_t count) { SmallBlocks::give_back(block, bytes_of(count)); }
  bool operator==(const SmallAllocator&) const = default;

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): `T` may be a pointer
  static size_t bytes_of(size_t count) { return count * sizeof(T); }
};

template <class T>
using SmallVector = std::vector<T, SmallAllocator<T>>;

template <class T, class... Arguments>
std::shared_ptr<T> make_small(Arguments&&... arguments) {
  return std::allocate_shared<T>(SmallAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace encore::internal
