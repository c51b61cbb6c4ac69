#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <encore/core/tensor.h>
#include <encore/nn/init.h>

namespace encore::nn {

/// A parameter or buffer under its dotted name.
struct NamedTensor {
  std::string name;
  Tensor tensor;
  bool is_buffer = false;
  /// Empty if it was made from a given value.
  Init init{};
};

/// A tree of named parameters. A member joins its module by being given `this` and a name:
///
///     struct Block : nn::Module {
///       using Module::Module;  // lets a Block be given a parent in turn
///       nn::Linear up{this, "up", 64, 256};
///       nn::Parameter gain{this, "gain", ones({256})};
///     };
///
/// Modules neither copy nor move. Several threads may run one in eval mode with grad mode off.
class Module {
 public:
  Module() = default;
  /// With a null parent, it is the root of its own tree.
  Module(Module* parent, std::string name);
  virtual ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// Adopts a module that has no parent yet, without owning it.
  void add_module(std::string name, Module& child);
  /// The dotted name from the root, which has none.
  std::string path() const;
  /// Null for a root.
  Module* parent() const { return parent_; }
  /// In the order in which they joined.
  const std::vector<Module*>& children() const { return children_; }
  /// The module at that dotted name below this one, such as `encoder.layers.3`.
  Module& submodule(std::string_view path) const;

  /// Frozen ones too; a tied one once, under its first name.
  std::vector<NamedTensor> named_parameters() const;
  Tensors parameters() const;
  /// Every parameter and buffer, under every name that it has.
  std::vector<NamedTensor> state() const;
  int64_t parameter_count() const;

  /// A new module is in training mode.
  void train(bool training = true);
  void eval() { train(false); }
  /// False within an `EvalMode`.
  bool is_training() const;

  /// A frozen parameter needs no gradient, and loses the one that it has.
  void freeze();
  /// Freezes the parameters whose names have `parts` in them as whole dotted parts: `layers.1` is
  /// not in `layers.10.bias`. Matching nothing is an error.
  void freeze(std::string_view parts);
  void unfreeze();
  void zero_grad();

  /// Moves every parameter, gradient and buffer, or if that fails none. Handles stay valid. What
  /// leaves `meta()` is initialised.
  void to(Device device);
  /// Converts the float ones likewise.
  void to(DType dtype);

 private:
  friend class Parameter;
  friend class Buffer;

  Tensor add_tensor(NamedTensor entry);
  void check_new_name(const std::string& name) const;
  void collect(const std::string& prefix, std::vector<NamedTensor>& all) const;

  Module* parent_ = nullptr;
  std::string name_;
  std::vector<Module*> children_;
  std::vector<NamedTensor> tensors_;
  bool training_ = true;
};

/// Puts every module in eval mode for a scope, on this thread only. No module is changed, so each
/// has its own mode again afterwards.
class EvalMode {
 public:
  [[nodiscard]] EvalMode();
  ~EvalMode();
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;

 private:
  bool previous_;
};

/// Whether `parts` is a run of whole dotted parts of `name`.
bool has_dotted_parts(std::string_view name, std::string_view parts);

/// A module's trainable tensor. To change it, use `copy_from` under `NoGrad`.
class Parameter : public Tensor {
 public:
  /// An absent one, such as the bias of a layer that has none.
  Parameter() = default;
  /// Starts as a copy of `value`; but if that is a parameter itself, the two are tied.
  Parameter(Module* owner, std::string name, const Tensor& value);
  Parameter(Module* owner, std::string name, const Shape& shape, const Init& init);
  Parameter(const Parameter&) = default;

  // These would point the member at a new tensor, and leave the module with the old one.
  Parameter& operator=(const Parameter&) = delete;
  void operator+=(const auto&) = delete;
  void operator-=(const auto&) = delete;
  void operator*=(const auto&) = delete;
  void operator/=(const auto&) = delete;
};

/// A tensor that is saved and moved with its module, but not trained. To change it, use
/// `copy_from`.
class Buffer : public Tensor {
 public:
  Buffer(Module* owner, std::string name, const Tensor& value);
  Buffer(Module* owner, std::string name, const Shape& shape, const Init& init);
  Buffer(const Buffer&) = default;

  Buffer& operator=(const Buffer&) = delete;
  void operator+=(const auto&) = delete;
  void operator-=(const auto&) = delete;
  void operator*=(const auto&) = delete;
  void operator/=(const auto&) = delete;
};

}  // namespace encore::nn
