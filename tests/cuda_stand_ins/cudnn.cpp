// The calls of the stand-in for cuDNN's graph API.

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>

#include <encore/tests/cuda_stand_ins/cudnn_descriptors.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

struct cudnnContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
};

namespace {

using namespace encore::cuda_host;

thread_local const char* last_reason = "";

template <class Action>
cudnnStatus_t status_of(Action action) {
  try {
    action();
    return CUDNN_STATUS_SUCCESS;
  } catch (const Refusal& refusal) {
    last_reason = refusal.reason;
    return refusal.status;
  }
}

Descriptor& descriptor_at(void* handle) {
  require(handle != nullptr, "a descriptor is null");
  return *static_cast<Descriptor*>(handle);
}

const Descriptor& finalized(void* handle) {
  require(descriptor_at(handle).is_final, "a descriptor is not finalized");
  return descriptor_at(handle);
}

size_t bytes_of(cudnnBackendAttributeType_t type) {
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_wide ? 8 : 4;
}

/// Fills in a descriptor that the caller made, as reading an attribute does.
void hand_out(void* handle, cudnnBackendDescriptorType_t type, const Descriptor& from,
              Engine engine) {
  require(descriptor_at(handle).type == type, "a result needs another type of descriptor");
  descriptor_at(handle) = {type, {}, true, from.convolution, from.ids, from.alignments, engine, {}};
}

/// Returns how many values there are.
int64_t read(const Descriptor& from, cudnnBackendAttributeName_t name,
             cudnnBackendAttributeType_t type, int64_t capacity, void* out) {
  const auto asks = [&](auto owner, auto attribute, auto attribute_type) {
    return from.type == owner && name == attribute && type == attribute_type;
  };
  auto* handles = static_cast<void**>(out);
  if (asks(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_RESULTS,
           CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
    for (int64_t i = 0; i < std::min(capacity, std::ssize(from.engines)); ++i) {
      hand_out(handles[i], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, from, from.engines[i]);
    }
    return std::ssize(from.engines);
  }
  require(capacity > 0 && out != nullptr, "there is no room for the attribute");
  if (asks(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE,
           CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
    hand_out(handles[0], CUDNN_BACKEND_ENGINE_DESCRIPTOR, from, from.engine);
    return 1;
  }
  if (asks(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
           CUDNN_TYPE_NUMERICAL_NOTE)) {
    if (from.engine.note) *static_cast<cudnnBackendNumericalNote_t*>(out) = *from.engine.note;
    return from.engine.note ? 1 : 0;
  }
  require(asks(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
               CUDNN_TYPE_INT64),
          "the stand-in does not serve this attribute", CUDNN_STATUS_NOT_SUPPORTED);
  *static_cast<int64_t*>(out) = from.engine.workspace_bytes;
  return 1;
}

void execute(cudaStream_t stream, const Descriptor& plan, const Descriptor& pack) {
  require(plan.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, "that is not a plan");
  const Convolution& conv = plan.convolution;
  const auto note = plan.engine.note;
  require(!note || note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE,
          "this engine would be inexact or not repeatable", CUDNN_STATUS_EXECUTION_FAILED);
  require(plan.engine.place >= pretence.failing_choices, "a planted fault",
          CUDNN_STATUS_EXECUTION_FAILED);
  require(has_room_to_load(), "a kernel could not be loaded", CUDNN_STATUS_EXECUTION_FAILED);
  count(&Calls::library_calls);
  if (note && !is_half(conv.operands[0].dtype)) count(&Calls::tf32_products);

  const auto& ids = pack.values(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3);
  const auto& pointers = pack.values(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3);
  std::array<void*, 3> data{};
  for (size_t i = 0; i < 3; ++i) {
    require(std::ranges::count(ids, plan.ids[i]) == 1 && std::ranges::count(plan.ids, ids[i]) == 1,
            "the tensors' ids are not matched one to one");
    data[i] = std::bit_cast<void*>(pointers[std::ranges::find(ids, plan.ids[i]) - ids.begin()]);
    require(conv.operands[i].fits(data[i], plan.alignments[i]),
            "a tensor is misaligned, or not within an allocation");
  }
  const int64_t bytes = plan.engine.workspace_bytes;
  auto* workspace = std::bit_cast<char*>(
      pack.values(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1)[0]);
  require(bytes == 0 || is_allocated(workspace, bytes), "the workspace is too small");
  if (pretence.skips_work) return;
  const auto work = [=] {
    std::fill_n(workspace, bytes, -1);
    conv.run(data);
  };
  require(enqueue_work(stream, work), "the handle's stream is not the current device's");
}

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (!has_room_to_load()) return CUDNN_STATUS_INTERNAL_ERROR;
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return "CUDNN_STATUS_SUCCESS";
  if (status == CUDNN_STATUS_BAD_PARAM) return "CUDNN_STATUS_BAD_PARAM";
  if (status == CUDNN_STATUS_NOT_SUPPORTED) return "CUDNN_STATUS_NOT_SUPPORTED";
  return "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char* message, size_t max_size) {
  std::snprintf(message, max_size, "%s", last_reason);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor{descriptorType};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return status_of([&] { delete &descriptor_at(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void* arrayOfElements) {
  return status_of([&] {
    require(!descriptor_at(descriptor).is_final, "the descriptor is already finalized");
    require(elementCount > 0 && arrayOfElements != nullptr, "an attribute has no values");
    const size_t bytes = bytes_of(attributeType);
    std::vector<int64_t> values(elementCount);
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&values[i], static_cast<const char*>(arrayOfElements) + i * bytes, bytes);
      if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR)
        finalized(std::bit_cast<void*>(values[i]));
    }
    descriptor_at(descriptor).attributes[attributeName] = {attributeType, values};
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return status_of([&] { descriptor_at(descriptor).finalize(); });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t* elementCount,
                                       void* arrayOfElements) {
  return status_of([&] {
    *elementCount = read(finalized(descriptor), attributeName, attributeType, requestedElementCount,
                         arrayOfElements);
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  return status_of(
      [&] { execute(handle->stream, finalized(executionPlan), finalized(variantPack)); });
}
