#pragma once

#include <cstdint>

// Host memory in huge pages, straight from the system. Addresses and sizes are whole pages.

namespace encore::internal {

constexpr int64_t host_page = int64_t{2} << 20;

/// Null if there is no room.
char* map_pages(int64_t bytes);
void unmap_pages(char* pages, int64_t bytes);
/// Puts the memory behind `from` behind `to`, without copying or clearing it, and unmaps `from`.
/// False if `to` was lost, and must be unmapped.
bool move_pages(char* from, char* to, int64_t bytes);

}  // namespace encore::internal
