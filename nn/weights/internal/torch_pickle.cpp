#include <algorithm>
#include <array>

#include <encore/nn/internal/limits.h>
#include <encore/nn/weights/internal/torch_pickle.h>

namespace encore::internal {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view rebuild_v2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view rebuild_v3 = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view rebuild_parameter = "torch._utils._rebuild_parameter";
/// For one with attributes, which transformers gives those that it loads. They are not needed.
constexpr std::string_view rebuild_with_state = "torch._utils._rebuild_parameter_with_state";
constexpr std::string_view untyped_storage = "torch.storage.UntypedStorage";

/// Types that encore lacks are here too, so that a file loads as long as they are not read.
constexpr auto types = std::to_array<TorchType>({
    {"torch.bool", "torch.BoolStorage", 1, DType::boolean},
    {"torch.uint8", "torch.ByteStorage", 1, DType::u8},
    {"torch.uint8", untyped_storage, 1, DType::u8},
    {"torch.int32", "torch.IntStorage", 4, DType::i32},
    {"torch.int64", "torch.LongStorage", 8, DType::i64},
    {"torch.float16", "torch.HalfStorage", 2, DType::f16},
    {"torch.bfloat16", "torch.BFloat16Storage", 2, DType::bf16},
    {"torch.float32", "torch.FloatStorage", 4, DType::f32},
    {"torch.float64", "torch.DoubleStorage", 8, DType::f64},
    {"torch.int8", "torch.CharStorage", 1},
    {"torch.int16", "torch.ShortStorage", 2},
    {"torch.complex64", "torch.ComplexFloatStorage", 8},
    {"torch.complex128", "torch.ComplexDoubleStorage", 16},
    {"torch.uint16", "", 2},
    {"torch.uint32", "", 4},
    {"torch.uint64", "", 8},
    {"torch.float8_e4m3fn", "", 1},
    {"torch.float8_e5m2", "", 1},
});

const TorchType* find_type(std::string_view global) {
  const auto* type = std::ranges::find_if(types, [&](const TorchType& known) {
    return known.name == global || known.storage == global;
  });
  return type == types.end() ? nullptr : type;
}

const TorchType* type_of(const PickleValue& value) {
  const TorchType* type = value.kind == Kind::global ? find_type(value.text) : nullptr;
  if (type == nullptr) fail_damaged("a type is missing");
  return type;
}

Shape counts_of(const PickleValue& tuple) {
  Shape counts;
  for (const PickleValue* count : tuple.as_sequence()) counts.push_back(count->as_count());
  return counts;
}

bool is_call(const PickleValue& value, std::string_view function) {
  return value.kind == Kind::call && value.items[0]->text == function;
}

/// The arguments are the storage, offset, shape, strides, `requires_grad` and hooks; then the dtype
/// in version 3; then any flags.
TorchView view_of_call(const PickleValue& call) {
  const bool is_parameter = is_call(call, rebuild_parameter) || is_call(call, rebuild_with_state);
  const PickleValue& tensor = is_parameter ? call.items[1]->at(0) : call;
  const bool has_dtype = is_call(tensor, rebuild_v3);
  if (!has_dtype && !is_call(tensor, rebuild_v2)) fail_damaged("it is not a tensor");
  const PickleValue& arguments = *tensor.items[1];
  const size_t flags = has_dtype ? 7 : 6;
  if (arguments.items.size() > flags && !arguments.at(flags).items.empty()) {
    fail("it is a negated or conjugated view: save it after resolve_neg() and resolve_conj()");
  }
  const TorchStorage storage = storage_of(arguments.at(0));
  TorchView view{storage.key, has_dtype ? type_of(arguments.at(6)) : storage.type,
                 arguments.at(1).as_count(), counts_of(arguments.at(2)),
                 counts_of(arguments.at(3))};
  if (view.shape.rank() != view.strides.rank()) fail_damaged("its strides do not fit its shape");
  return view;
}

}  // namespace

bool is_torch_global(std::string_view name) {
  return name == rebuild_v2 || name == rebuild_v3 || name == rebuild_parameter ||
         name == rebuild_with_state || find_type(name) != nullptr;
}

// The id is ("storage", class, key, device, size). The non-zip form adds a window onto the storage,
// which has been None since PyTorch 0.4.
TorchStorage storage_of(const PickleValue& persistent) {
  if (persistent.kind != Kind::persistent) fail_damaged("a storage is missing");
  const PickleValue& id = *persistent.items[0];
  if (id.at(0).as_name() != "storage") fail_damaged("a reference is not to a storage");
  if (id.items.size() > 5 && id.at(5).kind != Kind::none) {
    fail("it holds a view of a storage, as early PyTorch wrote: save it with a current version");
  }
  return {id.at(2).as_name(), type_of(id.at(1))};
}

std::map<std::string, TorchView> state_dict_of(const PickleValue& root) {
  const PickleValue* wrapped = root.find("state_dict");
  const PickleValue& dict = wrapped != nullptr && wrapped->kind == Kind::dict ? *wrapped : root;
  std::map<std::string, TorchView> views;
  int64_t count = 0;
  for (size_t i = 0; dict.kind == Kind::dict && i < dict.items.size(); i += 2) {
    const PickleValue &key = *dict.items[i], &value = *dict.items[i + 1];
    if (value.kind != Kind::call) continue;
    if (key.kind != Kind::text) fail("a tensor's key is not a string: save the tensors by name");
    if (++count > limits::tensors)
      fail("it has over ", limits::tensors, " tensors: save it in shards");
    const std::string& name = key.as_name();
    try {
      views.insert_or_assign(name, view_of_call(value));
    } catch (const Error& error) {
      fail("tensor '", printable(name), "': ", error.what());
    }
  }
  if (dict.kind != Kind::dict || (views.empty() && !dict.items.empty())) {
    fail("it is not a dict of tensors, and has none under the key 'state_dict': save the ",
         "model's state_dict() alone");
  }
  return views;
}

}  // namespace encore::internal
