#pragma once

// What ThreadSanitizer is told, so that it takes a block's fibers for threads that only barriers
// order. In other builds none of this does anything.

#if defined(__SANITIZE_THREAD__)
#define ENCORE_TSAN
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define ENCORE_TSAN
#endif
#endif

#ifdef ENCORE_TSAN
#include <sanitizer/tsan_interface.h>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void AnnotateIgnoreReadsBegin(const char* file, int line);
void AnnotateIgnoreReadsEnd(const char* file, int line);
}
// NOLINTEND(readability-identifier-naming)
#endif

namespace encore::cuda_host::races {

#ifdef ENCORE_TSAN
constexpr bool are_watched = true;
/// What this fiber has done so far comes before what one does after a later `acquire`.
inline void release(void* place) { __tsan_release(place); }
inline void acquire(void* place) { __tsan_acquire(place); }
/// Hides this fiber's reads and writes alike. The calls nest.
inline void look_away() { AnnotateIgnoreReadsBegin(__FILE__, __LINE__); }
inline void look_again() { AnnotateIgnoreReadsEnd(__FILE__, __LINE__); }
#else
constexpr bool are_watched = false;
inline void release(void* /*place*/) {}
inline void acquire(void* /*place*/) {}
inline void look_away() {}
inline void look_again() {}
#endif

/// For the scheduler's own work, which all the fibers share.
struct Unwatched {
  Unwatched() { look_away(); }
  ~Unwatched() { look_again(); }
  Unwatched(const Unwatched&) = delete;
  Unwatched& operator=(const Unwatched&) = delete;
};

}  // namespace encore::cuda_host::races
