#include <algorithm>
#include <array>

#include <encore/cuda/libraries/conv_plan.h>
#include <encore/cuda/libraries/operand.h>

namespace encore::internal::gpu {
namespace {

/// The axes of cuDNN's image.
struct Image {
  ConvAxis rows, columns;
};

/// A convolution over time alone is an image one pixel high, the form in which cuDNN usually meets
/// it. That has the same layout as an image one pixel wide.
Image image_of(const ConvProblem& problem) {
  if (problem.width == ConvAxis{}) return {problem.width, problem.time};
  return {problem.time, problem.width};
}

/// A dense array of [count, rows, columns, channels].
CudnnDescriptor tensor_of(const ConvProblem& problem, int64_t id, const Shape& stored) {
  const Shape strides = dense_strides(stored);
  CudnnDescriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             float_type(problem.dtype, CUDNN_DATA_FLOAT, CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF));
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, {stored[0], stored[3], stored[1], stored[2]});
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, {strides[0], strides[3], strides[1], strides[2]});
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {full_alignment});
  tensor.finalize();
  return tensor;
}

CudnnDescriptor convolution_of(const ConvAxis& rows, const ConvAxis& columns) {
  CudnnDescriptor conv(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  conv.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  conv.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION);
  conv.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2});
  conv.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {rows.padding, columns.padding});
  conv.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {rows.padding, columns.padding});
  conv.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {rows.dilation, columns.dilation});
  conv.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {rows.stride, columns.stride});
  conv.finalize();
  return conv;
}

struct OperationNames {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t x, weight, y, convolution, alpha, beta;
};

/// In the order of `ConvResult`.
constexpr std::array<OperationNames, 3> operation_names{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

/// The operation graph, last, after all that it refers to.
std::vector<CudnnDescriptor> graph_of(const ConvProblem& p, const NameDevice& name_device) {
  const OperationNames& names = operation_names.at(static_cast<size_t>(p.result));
  std::vector<CudnnDescriptor> parts;
  CudnnDescriptor operation(names.type);
  const auto attach = [&](cudnnBackendAttributeName_t name, CudnnDescriptor part) {
    operation.set(name, parts.emplace_back(std::move(part)));
  };
  const auto [rows, columns] = image_of(p);
  const Shape x{1, rows.size, columns.size, p.in_channels};
  const Shape weight{p.out_channels, rows.taps, columns.taps, p.in_channels / p.groups};
  const Shape y{1, rows.out_size, columns.out_size, p.out_channels};
  attach(names.x, tensor_of(p, conv_x_id, x));
  attach(names.weight, tensor_of(p, conv_weight_id, weight));
  attach(names.y, tensor_of(p, conv_y_id, y));
  attach(names.convolution, convolution_of(rows, columns));
  operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F);
  operation.set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  operation.finalize();

  CudnnDescriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, parts.emplace_back(std::move(operation)));
  name_device(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, graph);
  graph.finalize();
  parts.push_back(std::move(graph));
  return parts;
}

/// Engine configurations, best first.
std::vector<CudnnDescriptor> candidates(const CudnnDescriptor& graph, cudnnBackendHeurMode_t mode,
                                        const NameDevice& name_device) {
  const CudnnDescriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  name_device(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, heuristics);
  std::vector<CudnnDescriptor> configs;
  if (!heuristics.finalize_if_supported()) return configs;

  int64_t count = 0;
  check(cudnn().cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                         CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr));
  if (count == 0) return configs;
  std::vector<cudnnBackendDescriptor_t> handles(count);
  for (auto& handle : handles) {
    handle = configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  }
  count = heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                          handles.data());
  configs.erase(configs.begin() + count, configs.end());
  return configs;
}

bool is_fit(const CudnnDescriptor& config, const ConvProblem& problem) {
  const CudnnDescriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.get();
  config.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const int64_t count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                    std::ssize(notes), notes.data());
  const bool uses_tensor_cores =
      std::count(notes.begin(), notes.begin() + count, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
  // Tensor cores take f32 as TF32.
  if (!problem.tf32 && uses_tensor_cores != is_half(problem.dtype)) return false;
  return std::none_of(notes.begin(), notes.begin() + count, [&](cudnnBackendNumericalNote_t note) {
    // Transforms spread a rounding error, or a NaN, over frames.
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD;
  });
}

std::optional<CudnnDescriptor> build(const CudnnDescriptor& config, const NameDevice& name_device) {
  CudnnDescriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  name_device(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, plan);
  if (!plan.finalize_if_supported()) return std::nullopt;
  return plan;
}

}  // namespace

std::optional<ConvPlan> plan_conv(const ConvProblem& problem, const NameDevice& name_device,
                                  int skipped, const WithRoom& with_room) {
  std::vector<CudnnDescriptor> parts = graph_of(problem, name_device);
  const auto attempt = [&](const std::function<void()>& step) {
    return succeeds([&] { with_room(step); });
  };
  int fit = 0;
  // Mode A has nothing for some grouped convolutions.
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<CudnnDescriptor> configs;
    attempt([&] { configs = candidates(parts.back(), mode, name_device); });
    for (CudnnDescriptor& config : configs) {
      if (!is_fit(config, problem) || fit++ < skipped) continue;
      std::optional<CudnnDescriptor> plan;
      if (!attempt([&] { plan = build(config, name_device); }) || !plan) continue;
      int64_t bytes = 0;
      plan->read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
      if (bytes > max_conv_workspace) continue;
      parts.push_back(std::move(config));
      return ConvPlan{std::move(parts), std::move(*plan), bytes, fit - 1};
    }
  }
  return std::nullopt;
}

}  // namespace encore::internal::gpu
