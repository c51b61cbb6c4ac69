#include <algorithm>

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/internal/interception.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/internal/thread_state.h>
#include <encore/nn/dtype_trace.h>

namespace encore::nn {
namespace {

std::string owner_of(const std::string& parameter) {
  const size_t end = std::min(parameter.rfind('.'), parameter.find(".parametrizations."));
  return end == std::string::npos ? "" : parameter.substr(0, end);
}

class Tracer final : public internal::ForwardTap {
 public:
  /// Of a parameter or buffer, or of what is made from them alone.
  struct Owner {
    std::string module;
    /// False if no parameter went into it. Updating statistics is not what a module computes.
    bool trained;
  };

  void add_weight(const Tensor& weight, const Owner& owner) {
    owners_[internal::data_of(weight).storage] = owner;
  }

  void on_op(const Op& op, const Tensors& inputs, const Tensors& outputs) override {
    Tensor weight;
    Tensor input;
    std::optional<Owner> owner;
    for (const Tensor& x : inputs) {
      if (!x.defined()) continue;
      if (const auto found = owners_.find(internal::data_of(x).storage); found == owners_.end()) {
        if (!input.defined()) input = x;
      } else if (!owner || !owner->trained) {
        weight = x;
        owner = found->second;
      }
    }
    const std::string change =
        op.kind() == Op::Kind::cast ? message(inputs[0].dtype(), " to ", outputs[0].dtype()) : "";
    if (owner && !input.defined()) {
      for (const Tensor& output : outputs) add_weight(output, *owner);
      if (!change.empty()) note_cast(row(owner->module), "weight: " + change);
    } else if (!change.empty()) {
      if (is_floating(inputs[0].dtype())) casts_[internal::data_of(outputs[0]).storage] = change;
    } else if (owner && owner->trained) {
      note_op(owner->module, input, weight, outputs[0]);
      note_input_casts("input", inputs);
    } else {
      note_input_casts(op.name(), inputs);
    }
  }

  std::vector<ModuleDtypes> rows() const {
    std::vector<ModuleDtypes> ran = rows_;
    std::erase_if(ran, [](const ModuleDtypes& each) { return !each.output; });
    return ran;
  }

 private:
  template <class T>
  using ByStorage = std::map<std::weak_ptr<internal::Storage>, T, std::owner_less<>>;

  /// A new row comes after its ancestors' rows.
  ModuleDtypes& row(const std::string& module) {
    if (!positions_.contains(module)) {
      if (const std::string parent = owner_of(module); !parent.empty()) row(parent);
      positions_[module] = rows_.size();
      rows_.push_back({module});
    }
    return rows_[positions_.at(module)];
  }

  static void note_cast(ModuleDtypes& to, const std::string& text) {
    if (std::ranges::count(to.casts, text) == 0) to.casts.push_back(text);
  }

  void note_op(std::string module, const Tensor& input, const Tensor& weight,
               const Tensor& output) {
    latest_ = module;
    if (!row(module).weight) row(module).weight = weight.dtype();
    do {
      ModuleDtypes& each = row(module);
      if (!each.output && is_floating(input.dtype())) each.input = input.dtype();
      each.output = output.dtype();
      module = owner_of(module);
    } while (!module.empty());
  }

  void note_input_casts(std::string_view reader, const Tensors& inputs) {
    for (const Tensor& input : inputs) {
      const auto cast =
          input.defined() ? casts_.find(internal::data_of(input).storage) : casts_.end();
      if (cast == casts_.end() || !latest_) continue;
      note_cast(row(*latest_), message(reader, ": ", cast->second));
      casts_.erase(cast);
    }
  }

  ByStorage<Owner> owners_;
  /// Casts of activations that nothing has read yet.
  ByStorage<std::string> casts_;
  std::vector<ModuleDtypes> rows_;
  std::map<std::string, size_t> positions_;
  std::optional<std::string> latest_;
};

}  // namespace

std::vector<ModuleDtypes> trace_dtypes(const Module& root, const std::function<void()>& forward,
                                       const std::map<std::string, std::string>& names) {
  Tracer tracer;
  const std::vector<NamedTensor> state = root.state();
  // Backwards, so that a tied weight ends up under its first name.
  std::for_each(state.rbegin(), state.rend(), [&](const NamedTensor& entry) {
    const auto other = names.find(entry.name);
    tracer.add_weight(entry.tensor, {owner_of(other != names.end() ? other->second : entry.name),
                                     !entry.is_buffer});
  });
  const internal::RestoreThreadState restore;
  internal::thread_state().tap = &tracer;
  const NoGrad no_grad;
  forward();
  return tracer.rows();
}

}  // namespace encore::nn
