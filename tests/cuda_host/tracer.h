#pragma once

#include <initializer_list>
#include <map>
#include <string>

#include <encore/core/internal/backend.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore::test {

/// Passes every call on to the CUDA back end, and adds up its launches and the bytes that it must
/// move: each operand once, or twice if it is added to. What products, convolutions and attention
/// read and write is left out, as is working space. Nor does an input count that the same launch
/// has made.
class Tracer final : public internal::Backend {
 public:
  struct Cost {
    int64_t launches = 0, bytes = 0;
  };
  std::map<std::string, Cost> costs;

  Tracer() : Backend(Device::Kind::cuda, "traced"), inner_(internal::backend_of(cuda())) {}

  std::string description() const override { return inner_.description(); }
  void* allocate(int64_t bytes) override { return inner_.allocate(bytes); }
  void release(void* pointer, int64_t bytes) override { inner_.release(pointer, bytes); }
  void upload(void* device, const void* host, int64_t bytes) override {
    pass("upload", {}, [&] { inner_.upload(device, host, bytes); });
  }
  void download(void* host, const void* device, int64_t bytes) override {
    pass("download", {}, [&] { inner_.download(host, device, bytes); });
  }
  void synchronize() override {
    pass("synchronize", {}, [&] { inner_.synchronize(); });
  }
  int64_t scratch_bytes() const override { return inner_.scratch_bytes(); }

#define ENCORE_PASS(kernel, Args, ...)                       \
  void kernel(const internal::Args& a) override {            \
    pass(#kernel, {__VA_ARGS__}, [&] { inner_.kernel(a); }); \
  }
  ENCORE_PASS(map, MapArgs, a.operands[0].view, a.operands[1].view, a.operands[2].view,
              a.operands[3].view, a.out)
  ENCORE_PASS(generate, GenerateArgs, a.out)
  ENCORE_PASS(reduce, ReduceArgs, a.x, a.out)
  ENCORE_PASS(gather, IndexArgs, a.picked, a.picked)
  ENCORE_PASS(scatter_add, IndexArgs, a.picked, a.picked, a.picked)
  ENCORE_PASS(matmul, MatmulArgs, a.accumulate ? a.out : View{})
  ENCORE_PASS(conv, ConvArgs)
  ENCORE_PASS(conv_input_grad, ConvArgs)
  ENCORE_PASS(conv_weight_grad, ConvArgs)
  ENCORE_PASS(softmax, SoftmaxArgs, a.x, a.y)
  ENCORE_PASS(softmax_grad, SoftmaxArgs, a.y, a.dy, a.dx)
  ENCORE_PASS(layer_norm, NormArgs, a.x, a.y)
  ENCORE_PASS(layer_norm_grad, NormArgs, a.x, a.dy, a.adds_to_dx ? a.dx : View{}, a.dx)
  ENCORE_PASS(group_norm, NormArgs, a.x, a.x, a.y)
  ENCORE_PASS(group_norm_grad, NormArgs, a.x, a.x, a.dy, a.dy, a.dx)
  ENCORE_PASS(dropout, DropoutArgs, a.x, a.at, a.residual, a.out)
  ENCORE_PASS(attention, AttentionArgs)
  ENCORE_PASS(attention_grad, AttentionArgs)
  ENCORE_PASS(cached_attention, CachedAttentionArgs)
  ENCORE_PASS(scan, ScanArgs, a.x, a.out)
  ENCORE_PASS(sort, SortArgs, a.x, a.columns)
  ENCORE_PASS(rotary, RotaryArgs, a.x, a.out)
  ENCORE_PASS(cell, CellArgs)
  ENCORE_PASS(choose, ChooseArgs, a.scores)
  ENCORE_PASS(cross_entropy, CrossEntropyArgs, a.logits)
  ENCORE_PASS(cross_entropy_grad, CrossEntropyArgs, a.logits, a.dlogits)
  ENCORE_PASS(ctc, CtcArgs, a.log_probs)
  ENCORE_PASS(ctc_grad, CtcArgs, a.log_probs, a.workspace, a.workspace, a.dlogits)
  // The optimizer is no part of forward and backward.
  ENCORE_PASS(sum_squares, SquaresArgs)
  ENCORE_PASS(scale, ScaleArgs)
  ENCORE_PASS(adamw, AdamWArgs)
#undef ENCORE_PASS

  void cast_each(const internal::CastArgs& args) override {
    pass("cast_each", {}, [&] { inner_.cast_each(args); });
    for (const auto& [from, to] : args.pairs)
      costs["cast_each"].bytes += bytes_of(from) + bytes_of(to);
  }

 private:
  using View = internal::View;

  static int64_t bytes_of(const View& x) {
    int64_t bytes = x ? size_of(x.dtype) : 0;
    for (int dim = 0; dim < x.shape.rank(); ++dim) bytes *= x.strides[dim] == 0 ? 1 : x.shape[dim];
    return bytes;
  }

  /// The first view is the call's main input, and the last its result.
  template <class Call>
  void pass(const std::string& kernel, std::initializer_list<View> views, const Call& call) {
    const cuda_host::Calls before = cuda_host::calls();
    call();
    const cuda_host::Calls made = cuda_host::calls_since(before);
    const int64_t launches = made.launches + made.library_calls;
    // A call that joins the held one is held in its turn, or else launches no more than that one.
    const int64_t held_launches = holder_ == "group_norm" ? 3 : 1;
    const bool reads_held = held_ != nullptr && views.size() > 1 && views.begin()->data == held_;
    const bool may_be_held = kernel == "dropout" || kernel == "layer_norm_grad" ||
                             kernel == "group_norm" || (kernel == "map" && holder_ != "group_norm");
    const bool is_joined = reads_held && launches == (may_be_held ? 0 : held_launches);
    const int64_t of_held = held_ != nullptr && !is_joined ? held_launches : 0;
    costs[holder_].launches += of_held;
    costs[kernel].launches += launches - of_held;
    for (const View& view : views) costs[kernel].bytes += bytes_of(view);
    if (is_joined) costs[kernel].bytes -= bytes_of(*views.begin());
    held_ = launches == of_held && views.size() > 1 ? std::rbegin(views)->data : nullptr;
    holder_ = kernel;
  }

  Backend& inner_;
  /// The result of a call that has not been launched yet.
  const void* held_ = nullptr;
  std::string holder_ = "map";
};

}  // namespace encore::test
