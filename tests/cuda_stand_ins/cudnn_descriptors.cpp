#include <algorithm>
#include <bit>

#include <encore/tests/cuda_stand_ins/cudnn_descriptors.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore::cuda_host {
namespace {

using Name = cudnnBackendAttributeName_t;

void require_supported(bool condition, const char* reason) {
  require(condition, reason, CUDNN_STATUS_NOT_SUPPORTED);
}

int64_t value(const Descriptor& of, Name name,
              cudnnBackendAttributeType_t type = CUDNN_TYPE_INT64) {
  return of.values(name, type, 1)[0];
}

const Descriptor& part(const Descriptor& of, Name name) {
  return *std::bit_cast<const Descriptor*>(value(of, name, CUDNN_TYPE_BACKEND_DESCRIPTOR));
}

Elements elements_of(const Descriptor& tensor) {
  const auto& sizes = tensor.values(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4);
  const auto& strides = tensor.values(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4);
  require(std::ranges::min(sizes) > 0 && std::ranges::min(strides) > 0,
          "a size or a stride is not positive");
  const int64_t type = value(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE);
  const DType half = type == CUDNN_DATA_HALF ? DType::f16 : DType::bf16;
  require_supported(
      type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16,
      "a tensor is not of f32, f16 or bf16");
  const DType dtype = type == CUDNN_DATA_FLOAT ? DType::f32 : half;
  const int64_t alignment = value(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  require(alignment > 0 && alignment % size_of(dtype) == 0, "an alignment is below an element's");
  return {dtype,
          {sizes[0], sizes[2], sizes[3], sizes[1]},
          {strides[0], strides[2], strides[3], strides[1]}};
}

/// `names` are of x, the weight, y, the convolution, alpha and beta.
void finalize_operation(Descriptor& operation, Convolution::Operand result,
                        const std::array<Name, 6>& names) {
  Convolution& conv = operation.convolution;
  conv.result = result;
  for (size_t i = 0; i < 3; ++i) {
    const Descriptor& tensor = part(operation, names[i]);
    conv.operands[i] = elements_of(tensor);
    operation.ids[i] = value(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID);
    operation.alignments[i] = value(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  }
  const Descriptor& settings = part(operation, names[3]);
  for (size_t axis = 0; axis < 2; ++axis) {
    const auto setting = [&](Name name) {
      return settings.values(name, CUDNN_TYPE_INT64, 2)[axis];
    };
    conv.axes[axis] = {setting(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                       setting(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                       setting(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                       setting(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)};
  }
  require(conv.flaw() == nullptr, conv.flaw());
  require_supported(value(settings, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) == 2 &&
                        value(settings, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE) ==
                            CUDNN_DATA_FLOAT &&
                        value(settings, CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                              CUDNN_TYPE_CONVOLUTION_MODE) == CUDNN_CROSS_CORRELATION,
                    "only cross-correlation in two dimensions, summed in float, is served");
  require_supported(value(operation, names[4], CUDNN_TYPE_FLOAT) == std::bit_cast<int32_t>(1.0F) &&
                        value(operation, names[5], CUDNN_TYPE_FLOAT) == 0,
                    "only an alpha of 1 and a beta of 0 are served");
}

/// As in the real library, the first choices are ones that the back end must pass over, and some
/// grouped convolutions get nothing from mode A, and no tensor cores.
std::vector<Engine> engines_for(const Convolution& conv, int64_t mode) {
  const Elements& x = conv.operands[Convolution::x];
  const bool grouped = x.sizes[3] != conv.operands[Convolution::weight].sizes[3];
  if (mode == CUDNN_HEUR_MODE_A && grouped) return {};
  if (grouped) return {{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}, {std::nullopt, 512}};
  const int place = mode == CUDNN_HEUR_MODE_A ? 0 : 1;
  return {{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC},
          {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS},
          {std::nullopt, 0, false},
          {std::nullopt, int64_t{6} << 30},
          {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0, true, place},
          {std::nullopt, 512, true, place}};
}

void inherit(Descriptor& to, const Descriptor& from, cudnnBackendDescriptorType_t type) {
  require(from.type == type, "an attribute is the wrong type of descriptor");
  to.convolution = from.convolution;
  to.ids = from.ids;
  to.alignments = from.alignments;
  to.engine = from.engine;
}

}  // namespace

const std::vector<int64_t>& Descriptor::values(Name name, cudnnBackendAttributeType_t value_type,
                                               size_t count) const {
  const auto found = attributes.find(name);
  require(found != attributes.end(), "a required attribute is not set");
  require(found->second.type == value_type && found->second.values.size() == count,
          "an attribute has the wrong type or count");
  return found->second.values;
}

void Descriptor::finalize() {
  require(!is_final, "the descriptor is already finalized");
  switch (type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
      elements_of(*this);
      break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      finalize_operation(
          *this, Convolution::y,
          {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA});
      break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      finalize_operation(*this, Convolution::x,
                         {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA});
      break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      finalize_operation(*this, Convolution::weight,
                         {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA});
      break;
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: {
      require(value(*this, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE) != 0, "no handle");
      const Descriptor& operation = part(*this, CUDNN_ATTR_OPERATIONGRAPH_OPS);
      require(operation.convolution.axes[0].stride > 0,
              "the graph's operation is not a convolution");
      inherit(*this, operation, operation.type);
      break;
    }
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      inherit(*this, part(*this, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH),
              CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
      if (value(*this, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE) == CUDNN_HEUR_MODE_A)
        count(&Calls::cudnn_plans);
      engines =
          engines_for(convolution, value(*this, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE));
      break;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      require(value(*this, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE) != 0, "no handle");
      inherit(*this, part(*this, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG),
              CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
      require_supported(engine.is_supported, "the engine does not serve this graph");
      break;
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
      break;  // checked where they are used
    default:
      require_supported(false, "the stand-in does not serve this type of descriptor");
  }
  is_final = true;
}

}  // namespace encore::cuda_host
