#pragma once

#include <cstdint>

namespace encore::test {

/// The fewest times that steps of a chain are run, forward included, to visit its states from the
/// last to the first with that many in memory, the first included (Griewank and Walther, 2000).
inline int64_t revolve_advances(int64_t states, int64_t snapshots) {
  int64_t repeats = 0, reach = 1;  // (snapshots + repeats) over repeats
  for (; reach < states; reach = reach * (snapshots + repeats) / repeats) ++repeats;
  return repeats * states - reach * repeats / (snapshots + 1);
}

}  // namespace encore::test
