// Lets Python call the ops by name. Arguments are JSON, in which a tensor is a number in a table,
// and tensors pass in and out through DLPack.

#include <dlpack/dlpack.h>

#include <map>
#include <tuple>

#include <encore/encore.h>
#include <nlohmann/json.hpp>

using Json = nlohmann::json;

namespace {

encore::Tensors& table() {
  static encore::Tensors tensors;
  return tensors;
}

}  // namespace

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(Json& json, const std::optional<T>& value) {
    json = value ? Json(*value) : Json();
  }
  static void from_json(const Json& json, std::optional<T>& value) {
    value = json.is_null() ? std::nullopt : std::optional(json.get<T>());
  }
};

template <>
struct nlohmann::adl_serializer<encore::TensorOrNumber> {
  static encore::TensorOrNumber from_json(const Json& json) {
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number_integer()) return json.get<int64_t>();
    if (json.contains("tensor")) return table().at(json.at("tensor"));
    return std::stod(json.at("float").get<std::string>());
  }
};

/// JSON's own numbers cannot be infinite.
template <>
struct nlohmann::adl_serializer<double> {
  static void to_json(Json& json, double value) { json = {{"float", encore::message(value)}}; }
  static void from_json(const Json& json, double& value) {
    value = json.get<encore::TensorOrNumber>().number;
  }
};

template <>
struct nlohmann::adl_serializer<encore::Device> {
  static encore::Device from_json(const Json& json) {
    return encore::parse_device(json.get<std::string>());
  }
};

namespace encore {

void to_json(Json& json, const Tensor& x) {
  json = x.defined() ? Json{{"tensor", table().size()}} : Json();
  table().push_back(x);
}
void from_json(const Json& json, Tensor& x) {
  x = json.is_null() ? Tensor() : table().at(json.at("tensor"));
}
void from_json(const Json& json, Shape& shape) { shape = Shape(json.get<std::vector<int64_t>>()); }
void from_json(const Json& json, Dims& dims) { from_json(json, dims.list); }
void to_json(Json& json, const Sorted& x) { json = Tensors{x.values, x.indices}; }
void to_json(Json& json, const BatchNormResult& x) { json = x.output; }

#define OPTIONS NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT
OPTIONS(AttentionOptions, heads, causal, scale, bias, key_heads)
OPTIONS(ConvOptions, stride, padding, dilation, groups)
OPTIONS(Conv2dOptions, stride, padding, dilation, groups)
OPTIONS(ConvTransposeOptions, stride, padding, output_padding, dilation, groups)
OPTIONS(ConvTranspose2dOptions, stride, padding, output_padding, dilation, groups)
OPTIONS(PoolOptions, stride, padding, dilation, ceil_mode, count_include_pad)
OPTIONS(Pool2dOptions, stride, padding, dilation, ceil_mode, count_include_pad)
OPTIONS(InterpolateOptions, size, scale_factor, mode, align_corners)
OPTIONS(CrossEntropyOptions, weight, ignore_index, reduction, label_smoothing)
OPTIONS(CtcOptions, lengths, blank, reduction, warn_infeasible)

namespace {

using Call = std::function<Json(const Json&)>;
using In = const Tensor&;
using Operand = const TensorOrNumber&;

template <class Result, class... Parameters>
Call callable(Result (*function)(Parameters...)) {
  return [function](const Json& arguments) {
    if (arguments.size() != sizeof...(Parameters))
      throw std::logic_error("wrong count of arguments");
    return Json(std::apply(function, arguments.get<std::tuple<std::decay_t<Parameters>...>>()));
  };
}

/// For a function that is overloaded.
template <class Result, class... Parameters>
Call taking(std::type_identity_t<Result (*)(Parameters...)> function) {
  return callable(function);
}

#define OP(name) \
  { #name, callable(encore::name) }
#define OVERLOAD(name, ...) \
  { #name, taking < Tensor, __VA_ARGS__>(encore::name) }
#define OPERATOR(name, sign) \
  { #name, taking < Tensor, Operand, Operand>(operator sign) }

const std::map<std::string, Call>& calls() {
  static const std::map<std::string, Call> all{
      OPERATOR(add, +),
      OPERATOR(sub, -),
      OPERATOR(mul, *),
      OPERATOR(div, /),
      OPERATOR(remainder, %),
      OPERATOR(eq, ==),
      OPERATOR(ne, !=),
      OPERATOR(lt, <),
      OPERATOR(le, <=),
      OPERATOR(gt, >),
      OPERATOR(ge, >=),
      {"neg", taking<Tensor, In>(operator-)},
      {"both", callable(operator&)},
      {"either", callable(operator|)},
      {"negation", callable(operator!)},
      OP(floor_divide),
      OP(pow),
      OP(maximum),
      OP(minimum),
      OVERLOAD(clamp, In, Operand, Operand),
      OP(abs),
      OP(sign),
      OP(floor),
      OP(ceil),
      OP(round),
      OP(square),
      OP(sqrt),
      OP(rsqrt),
      OP(exp),
      OP(expm1),
      OP(log),
      OP(log1p),
      OP(sin),
      OP(cos),
      OP(erf),
      OP(isnan),
      OP(isfinite),
      OP(where),
      OP(masked_fill),
      OP(allclose),
      OP(relu),
      OP(leaky_relu),
      OP(elu),
      OP(gelu),
      OP(gelu_tanh),
      OP(silu),
      OP(sigmoid),
      OP(tanh),
      OP(softplus),
      OP(glu),
      OP(softmax),
      OP(log_softmax),
      OP(sum),
      OP(mean),
      OP(variance),
      OP(standard_deviation),
      OP(prod),
      OP(cumsum),
      OP(logsumexp),
      OP(max),
      OP(min),
      OP(argmax),
      OP(argmin),
      OP(any),
      OP(all),
      OP(norm),
      OP(normalize),
      OP(cosine_similarity),
      OP(sort),
      OP(argsort),
      OP(topk),
      OP(multinomial),
      OP(reshape),
      OP(flatten),
      OP(squeeze),
      OP(unsqueeze),
      OP(transpose),
      OP(permute),
      OP(expand),
      OP(slice),
      OP(select),
      OP(clone),
      OP(contiguous),
      OP(concat),
      OP(stack),
      OP(chunk),
      OP(unbind),
      {"split", taking<Tensors, In, int64_t, int>(split)},
      {"split_sizes", taking<Tensors, In, const std::vector<int64_t>&, int>(split)},
      OVERLOAD(pad, In, int, int64_t, int64_t, double),
      {"pad_by_mode", taking<Tensor, In, int, int64_t, int64_t, PadMode>(pad)},
      OP(tril),
      OP(triu),
      OP(flip),
      OP(roll),
      OP(repeat),
      OVERLOAD(repeat_interleave, In, int64_t, std::optional<int>),
      {"repeat_each", taking<Tensor, In, In, std::optional<int>>(repeat_interleave)},
      OP(gather),
      OP(index_select),
      OP(embedding),
      OP(one_hot),
      OP(scatter),
      OP(scatter_add),
      OP(index_add),
      OP(matmul),
      OP(linear),
      OVERLOAD(einsum, std::string_view, const Tensors&),
      OP(attention),
      OP(conv1d),
      OP(conv2d),
      OP(conv_transpose1d),
      OP(conv_transpose2d),
      OP(avg_pool1d),
      OP(avg_pool2d),
      OP(max_pool1d),
      OP(max_pool2d),
      OP(interpolate),
      OP(layer_norm),
      OP(rms_norm),
      OP(group_norm),
      OP(batch_norm),
      OP(batch_norm_with),
      OVERLOAD(dropout, In, double),
      OP(mse_loss),
      OP(l1_loss),
      OP(smooth_l1_loss),
      OP(kl_div),
      OP(binary_cross_entropy_with_logits),
      OP(nll_loss),
      OP(linear_cross_entropy),
      OP(ctc_loss),
      OVERLOAD(cross_entropy, In, In, const CrossEntropyOptions&),
      OP(full),
      OP(zeros),
      OP(ones),
      OP(zeros_like),
      OP(ones_like),
      OP(scalar),
      OP(eye),
      OP(linspace),
      OP(rand),
      OP(randn),
      OP(randint),
      OVERLOAD(arange, double, double, double, DType, Device),
      {"to", callable(+[](In x, DType dtype) { return x.to(dtype); })},
      {"shape", callable(+[](In x) { return std::vector(x.shape().begin(), x.shape().end()); })},
      {"dtype", callable(+[](In x) { return x.dtype(); })},
      {"requires_grad", callable(+[](In x) { return x.requires_grad(); })},
      {"set_requires_grad", callable(+[](In x) { return x.set_requires_grad(); })},
      {"grad", callable(+[](In output, const Tensors& inputs, In seed) {
         return grad(output, inputs, {.seed = seed, .retain_tape = true});
       })}};
  return all;
}

}  // namespace
}  // namespace encore

extern "C" {

/// The reply has the `result`, or the library's `error`, or the `fault` of a wrong call.
const char* encore_call(const char* name, const char* arguments) {
  static std::string reply;
  try {
    reply = Json{{"result", encore::calls().at(name)(Json::parse(arguments))}}.dump();
  } catch (const encore::Error& error) {
    reply = Json{{"error", error.what()}}.dump();
  } catch (const std::exception& error) {
    reply = Json{{"fault", error.what()}}.dump();
  }
  return reply.c_str();
}

size_t encore_import(DLManagedTensor* managed) {
  table().push_back(encore::from_dlpack(managed));
  return table().size() - 1;
}

DLManagedTensor* encore_export(size_t number) {
  return encore::to_dlpack<DLManagedTensor>(table().at(number));
}

void encore_forget_tensors() { table().clear(); }
}
