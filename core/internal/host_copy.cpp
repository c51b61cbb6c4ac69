#include <algorithm>

#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/tensor_data.h>

namespace encore::internal {
namespace {

std::vector<std::byte>& copy_of(const Tensor& x) { return data_of(x).storage->host_copy(); }

/// Whether writing `x` gives the whole of a storage that is worth a copy.
bool gets_copy(const Tensor& x) {
  constexpr int64_t most_bytes = 4 << 20;
  return !is_floating(x.dtype()) && x.device().kind() == Device::Kind::cuda &&
         x.bytes() <= most_bytes && x.bytes() == data_of(x).storage->bytes() && x.is_contiguous() &&
         !data_of(x).storage->is_foreign();
}

void* first_on_host(const Tensor& x) {
  return copy_of(x).data() + data_of(x).layout.offset * size_of(x.dtype());
}

}  // namespace

bool has_host_copy(const Tensor& x) { return !copy_of(x).empty(); }

void upload_into(const Tensor& out, const void* host) {
  backend_of(out).upload(flat_view(out, Access::write).data, host, out.bytes());
  const auto* bytes = static_cast<const std::byte*>(host);
  if (gets_copy(out)) copy_of(out).assign(bytes, bytes + out.bytes());
}

void follow_on_host(const Tensor& out, Operands operands, MapArgs args) {
  const auto is_known = [](const Operand& x) {
    return x.tensor == nullptr || has_host_copy(*x.tensor);
  };
  if (!gets_copy(out) || !std::ranges::all_of(operands, is_known)) {
    if (has_host_copy(out)) copy_of(out).clear();
    return;
  }
  copy_of(out).resize(out.bytes());
  args.out.data = first_on_host(out);
  MapArgs::Operand* slot = args.operands.data();
  for (const Operand& operand : operands) {
    if (operand.tensor != nullptr) slot->view.data = first_on_host(*operand.tensor);
    ++slot;
  }
  backend_of(cpu()).map(args);
}

void follow_on_host(const Tensor& out, GenerateArgs args) {
  if (!gets_copy(out)) return;
  copy_of(out).resize(out.bytes());
  args.out.data = first_on_host(out);
  backend_of(cpu()).generate(args);
}

std::vector<int64_t> indices_of(const Tensor& x) {
  if (!has_host_copy(x) || x.numel() == 0) return x.to_vector<int64_t>();
  std::vector<int64_t> values(x.numel());
  View from{first_on_host(x), x.dtype(), x.shape(), x.strides()};
  if (x.rank() == 0) from.shape = from.strides = {1};
  backend_of(cpu()).map({Formula::copy,
                         DType::i64,
                         {{{from}}},
                         {values.data(), DType::i64, from.shape, dense_strides(from.shape)}});
  return values;
}

}  // namespace encore::internal
