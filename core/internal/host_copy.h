#pragma once

#include <cstdint>
#include <vector>

#include <encore/core/internal/kernel_args.h>
#include <encore/core/internal/map.h>

// Ops check indices on the host. So that they need not wait for a GPU, a small tensor of integers
// or bools there keeps its values on the host too, if they came from the host, were generated, or
// were mapped from such tensors. The copy is outside the ledger.

namespace encore::internal {

/// Fills a new dense tensor.
void upload_into(const Tensor& out, const void* host);

/// Each repeats, on the host's copies, a kernel that has just written `out`.
void follow_on_host(const Tensor& out, Operands operands, MapArgs args);
void follow_on_host(const Tensor& out, GenerateArgs args);

bool has_host_copy(const Tensor& x);
/// `x.to_vector<int64_t>()`, which waits for the device only if there is no copy.
std::vector<int64_t> indices_of(const Tensor& x);

}  // namespace encore::internal
