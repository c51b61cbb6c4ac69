#pragma once

#include <encore/core/error.h>

namespace encore::internal {

/// A shape's elements or bytes are beyond 64 bits.
struct SizeOverflow : Error {
  using Error::Error;
};

}  // namespace encore::internal
