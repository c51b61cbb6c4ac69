#pragma once

#include <cstdint>
#include <functional>

namespace encore {

/// How many threads the CPU kernels use. At first, the cores that the process may use.
int thread_count();
/// Results may differ in their last bits from one count to another.
void set_thread_count(int count);

/// Runs `task(i)` for each `i` in `[0, count)` on the library's threads and the caller's, and
/// rethrows the first exception. Tasks inherit all of the caller's guards: grad mode, autocast, the
/// default device and generator, the policy or budget, open regions and observers. While the
/// threads are busy, as in a nested call, the caller runs every task itself.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

}  // namespace encore
