#pragma once

#include <cudnn.h>

#include <map>
#include <optional>
#include <vector>

#include <encore/tests/cuda_stand_ins/convolution.h>

// The descriptors of the stand-in for cuDNN, which serves graphs of one convolution over images one
// pixel high.

namespace encore::cuda_host {

/// Thrown inside the stand-in, and returned from its calls.
struct Refusal {
  cudnnStatus_t status;
  const char* reason;
};

inline void require(bool condition, const char* reason,
                    cudnnStatus_t status = CUDNN_STATUS_BAD_PARAM) {
  if (!condition) throw Refusal{status, reason};
}

struct Engine {
  std::optional<cudnnBackendNumericalNote_t> note;
  int64_t workspace_bytes = 0;
  bool is_supported = true;
  /// Among those that the back end would take.
  int place = 0;
};

struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    /// Each widened with zeros.
    std::vector<int64_t> values;
  };
  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes;
  bool is_final = false;

  // What finalizing finds, for the types that have it.
  Convolution convolution{};
  std::array<int64_t, 3> ids{}, alignments{};
  Engine engine;
  std::vector<Engine> engines;

  /// Refuses an attribute that is unset, or was set with another type or count.
  const std::vector<int64_t>& values(cudnnBackendAttributeName_t name,
                                     cudnnBackendAttributeType_t value_type, size_t count) const;
  void finalize();
};

}  // namespace encore::cuda_host
