#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>

namespace encore::internal {
namespace {

/// Leaves as few dimensions as the views' strides allow, and at least one.
void merge_dimensions(std::span<View* const> views) {
  const Shape& shape = views.front()->shape;
  for (int dim = shape.rank() - 1; dim >= 0; --dim) {
    if (shape[dim] != 1) continue;
    for (View* view : views) {
      view->shape.erase(dim);
      view->strides.erase(dim);
    }
  }
  for (int dim = shape.rank() - 2; dim >= 0; --dim) {
    bool adjacent = true;
    for (const View* view : views) {
      adjacent = adjacent && view->strides[dim] == view->strides[dim + 1] * shape[dim + 1];
    }
    if (!adjacent) continue;
    for (View* view : views) {
      view->shape[dim + 1] *= view->shape[dim];
      view->shape.erase(dim);
      view->strides.erase(dim);
    }
  }
  if (shape.rank() > 0) return;
  for (View* view : views) {
    view->shape.push_back(1);
    view->strides.push_back(1);
  }
}

}  // namespace

void map_into(const Tensor& out, Formula formula, Operands operands, DType compute) {
  const Layout& layout = data_of(out).layout;
  if (layout.shape.product(0, layout.shape.rank()) == 0) return;
  MapArgs args;
  args.formula = formula;
  args.compute = compute;
  point_at(args.out, out, Access::write);
  std::array<View*, max_operands + 1> views{&args.out};
  size_t view_count = 1;
  MapArgs::Operand* slot = args.operands.data();
  for (const Operand& operand : operands) {
    slot->constant = operand.constant;
    if (operand.tensor != nullptr) {
      const Tensor& x = *operand.tensor;
      data_of(x).layout.shape == layout.shape
          ? point_at(slot->view, x, Access::read)
          : point_at(slot->view, broadcast_view(x, layout.shape), Access::read);
      views.at(view_count++) = &slot->view;
    }
    ++slot;
  }
  merge_dimensions(std::span(views).first(view_count));
  backend_of(out).map(args);
  if (!is_floating(layout.dtype)) follow_on_host(out, operands, args);
}

void map_into(const Tensor& out, Formula formula, Operands operands) {
  DType widest = out.dtype();
  for (const Operand& operand : operands) {
    if (operand.tensor != nullptr) widest = promote(widest, operand.tensor->dtype());
  }
  map_into(out, formula, operands, compute_type(widest));
}

Tensor map_like(const Tensor& like, Formula formula, Operands operands) {
  Tensor out = empty_like(like);
  map_into(out, formula, operands);
  return out;
}

Tensor copy_as(const Tensor& x, DType dtype) {
  Tensor out = empty(x.shape(), dtype, x.device());
  map_into(out, Formula::copy, {x});
  return out;
}

Tensor dense(const Tensor& x, DType dtype) {
  return !x.defined() || (x.is_contiguous() && x.dtype() == dtype) ? x : copy_as(x, dtype);
}

Tensor dense(const Tensor& x) { return x.defined() ? dense(x, x.dtype()) : x; }

Tensor transfer(const Tensor& x, Device device) {
  Tensor out = empty(x.shape(), x.dtype(), device);
  if (x.numel() == 0) return out;
  if (device == meta()) {
    upload_into(out, nullptr);  // offloading sees the same use as on a real device
    return out;
  }
  const bool through_host = x.device() != cpu() && device != cpu();
  const Tensor source = through_host ? transfer(x, cpu()) : dense(x);
  if (source.device() == cpu()) {
    upload_into(out, flat_view(source, Access::read).data);
  } else {
    download(source, flat_view(out, Access::write).data);
  }
  return out;
}

void fill(const Tensor& out, double value) {
  map_into(out, Formula::copy, {out.dtype() == DType::boolean && value != 0 ? 1.0 : value});
}

Tensor filled(const Shape& shape, double value, DType dtype, Device device) {
  Tensor out = empty(shape, dtype, device);
  fill(out, value);
  return out;
}

}  // namespace encore::internal
