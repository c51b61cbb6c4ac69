#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace encore::internal {

class Backend;

/// Carves blocks out of large segments of a back end's memory: best fit, with freed neighbours
/// merged, so that steps of changing shapes reuse the same pages. Not thread-safe.
class BlockCache {
 public:
  explicit BlockCache(Backend& backend) : backend_(backend) {}

  /// Null when the back end has no more memory. The least alignment is what cuBLAS assumes.
  void* take(int64_t bytes, int64_t alignment = 256);
  void give_back(void* pointer);
  void release_unused_segments();
  /// On the host, gives the system the holes between blocks, until no more than that is reserved.
  /// This breaks up huge pages, so it is for a limit that would otherwise be passed.
  void shrink_to(int64_t bytes);
  int64_t reserved_bytes() const { return reserved_; }

 private:
  struct Block {
    int64_t bytes;
    char* segment;
    bool in_use;
  };
  using Blocks = std::map<char*, Block>;

  bool add_segment(int64_t bytes);
  bool replace_segments(int64_t bytes);

  // The host's blocks are in no segment. Where none is large enough, the idle pages inside free
  // ones are mapped side by side, so that holes neither add to resident memory nor cost page
  // faults.
  bool is_host() const;
  bool gather_pages(int64_t bytes);
  bool map_untouched(int64_t least);
  void unmap_untouched();
  /// The largest first.
  std::vector<char*> large_free_blocks(int64_t least) const;
  /// Takes up to `most` bytes of whole pages out of a free block.
  std::span<char> cut_out_pages(char* pointer, int64_t most, int64_t page);
  void merge_with_next(Blocks::iterator block);

  Backend& backend_;
  Blocks blocks_;
  std::set<std::pair<int64_t, char*>> free_by_size_;
  /// Mapped for the host's next blocks. It takes no memory, and is used only where idle pages lack.
  std::span<char> untouched_;
  int64_t reserved_ = 0;
};

}  // namespace encore::internal
