#include <algorithm>
#include <array>

#include <encore/core/error.h>
#include <encore/cuda/joiner.h>
#include <encore/cuda/kernels.h>
#include <encore/cuda/libraries/operand.h>

namespace encore::internal::gpu {
namespace {

/// For dense views.
bool has_same_elements(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape.numel() == b.shape.numel();
}

bool is_same(const View& a, const View& b) { return has_same_elements(a, b) && a.shape == b.shape; }

bool is_float_line(const View& x) { return x && x.strides == Shape{1} && is_floating(x.dtype); }

/// The gradient of an activation as a dropout that keeps all. It always takes that kernel, since
/// another might round differently.
std::optional<DropoutArgs> as_dropout(const MapArgs& args) {
#define ENCORE_ROW(name) Formula::name##_grad,
  constexpr std::array gradients{ENCORE_DROPOUT_ACTIVATIONS(ENCORE_ROW)};
#undef ENCORE_ROW
  if (std::ranges::count(gradients, args.formula) == 0) return std::nullopt;
  const View &grad = args.operands[0].view, &at = args.operands[1].view;
  if (!is_float_line(grad) || !is_float_line(at) || !is_float_line(args.out)) return std::nullopt;
  const auto row = [](const View& x) { return dense_view(x.data, x.dtype, {1, x.shape[0]}); };
  return DropoutArgs{row(grad), {}, row(args.out), {}, args.formula, row(at)};
}

// The allocator retains a held call's memory. A lease would also keep it on the ledger, which a dry
// run could not predict.
NormArgs without_leases(NormArgs a) {
  for (View* view : {&a.x, &a.weight, &a.bias, &a.y, &a.dy, &a.dx, &a.dweight, &a.dbias})
    view->lease.reset();
  return a;
}
DropoutArgs without_leases(DropoutArgs a) {
  for (View* view : {&a.x, &a.residual, &a.out, &a.at}) view->lease.reset();
  return a;
}

}  // namespace

template <class Launch>
void Joiner::release(const Launch& launch) {
  const auto forget = [&] {
    norm_grad_.reset();
    dropout_.reset();
    group_norm_.reset();
    allocator_.free_retained();
  };
  try {
    launch();
  } catch (const OutOfMemory&) {
    throw;  // nothing has run, and the held call's caller has long returned: it stays held
  } catch (...) {
    forget();
    throw;
  }
  forget();
}

void Joiner::flush_with(const View& next) {
  if (!norm_grad_ && !dropout_ && !group_norm_) return;
  release([&] {
    const Context::Loan loan(context_);
    if (group_norm_) return gpu::group_norm(context_, *group_norm_, next);
    if (norm_grad_) return gpu::layer_norm_grad(context_, *norm_grad_, dropout_, next);
    gpu::dropout(context_, *dropout_, next);
  });
}

void Joiner::map(const MapArgs& args) {
  if (const std::optional<DropoutArgs> same = as_dropout(args)) return dropout(*same);
  const View& x = args.operands[0].view;
  if (group_norm_ && args.formula == Formula::gelu && is_float_line(x) && is_float_line(args.out) &&
      has_same_elements(x, group_norm_->y) && alignment_of(args.out.data) == full_alignment) {
    return flush_with(args.out);
  }
  flush();
  gpu::map(context_, args);
}

void Joiner::group_norm(const NormArgs& args) {
  flush();
  if (args.x.dtype == DType::f64) return gpu::group_norm(context_, args, {});  // which refuses it
  allocator_.retain(
      std::array<const void*, 4>{args.x.data, args.weight.data, args.bias.data, args.y.data});
  lengths_.assign(args.lengths.begin(), args.lengths.end());
  group_norm_ = without_leases(args);
  group_norm_->lengths = lengths_;
}

void Joiner::dropout(const DropoutArgs& args) {
  const bool can_wait = is_packed(args);
  const bool follows_norm = can_wait && norm_grad_ && !dropout_ && args.formula == Formula::copy &&
                            !args.residual && is_same(args.x, norm_grad_->dx);
  if (!follows_norm) flush();
  if (!can_wait) return gpu::dropout(context_, args, {});
  allocator_.retain(
      std::array<const void*, 4>{args.x.data, args.at.data, args.residual.data, args.out.data});
  dropout_ = without_leases(args);
}

void Joiner::layer_norm(const NormArgs& args) {
  if (dropout_ && !norm_grad_ && dropout_->formula == Formula::copy &&
      is_same(dropout_->out, args.x) && holds_whole_rows(args)) {
    return release([&] { gpu::layer_norm(context_, args, dropout_); });
  }
  flush();
  gpu::layer_norm(context_, args, std::nullopt);
}

void Joiner::layer_norm_grad(const NormArgs& args) {
  flush();
  if (!args.dx || !holds_whole_rows(args))
    return gpu::layer_norm_grad(context_, args, std::nullopt, {});
  allocator_.retain(std::array<const void*, 6>{args.x.data, args.weight.data, args.dy.data,
                                               args.dx.data, args.dweight.data, args.dbias.data});
  norm_grad_ = without_leases(args);
}

void Joiner::reduce(const ReduceArgs& args) {
  const View made = dropout_ ? dropout_->out : norm_grad_ ? norm_grad_->dx : View{};
  const bool fits_norm = !norm_grad_ || made.shape[1] == args.x.shape[2];
  if (has_same_elements(made, args.x) && fits_norm && args.x.shape[0] == 1 && args.divisor == 1 &&
      sums_packs_of_columns(args)) {
    return flush_with(args.out);
  }
  flush();
  gpu::reduce(context_, args);
}

}  // namespace encore::internal::gpu
