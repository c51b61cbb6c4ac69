#include <algorithm>
#include <unordered_set>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/internal/node.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/thread_state.h>
#include <encore/nn/internal/replace.h>
#include <encore/nn/internal/strays.h>
#include <encore/nn/module.h>

namespace encore::nn {
namespace {

std::vector<NamedTensor> without_repeats(std::vector<NamedTensor> entries) {
  std::unordered_set<const void*> seen;
  std::erase_if(entries, [&](const NamedTensor& entry) {
    return !seen.insert(&internal::data_of(entry.tensor)).second;
  });
  return entries;
}

/// Makes all the new values before it replaces any.
template <class Convert>
void convert_all(const Module& module, const Convert& convert) {
  const NoGrad no_grad;
  const std::vector<NamedTensor> entries = without_repeats(module.state());
  std::vector<std::pair<Tensor, Tensor>> converted;
  for (const NamedTensor& entry : entries) {
    const Tensor value = convert(entry);
    const Tensor grad = entry.tensor.grad();
    const bool movable = grad.defined() && (grad.device() != meta() || value.device() == meta());
    converted.emplace_back(value, movable ? grad.to(value.dtype()).to(value.device()) : Tensor());
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    internal::replace_value(entries[i].tensor, converted[i].first);
    if (!entries[i].is_buffer) entries[i].tensor.set_grad(converted[i].second);
  }
}

void freeze_one(const Tensor& parameter) {
  parameter.set_requires_grad(false);
  parameter.set_grad({});
}

Tensor first_value(const Shape& shape, const Init& init) {
  if (!init)
    fail("a parameter or buffer of shape ", shape,
         " needs an initialiser, such as init::constant(0)");
  const NoGrad no_grad;
  const Tensor value = init(shape, default_device());
  if (value.shape() != shape) fail("an initialiser gave shape ", value.shape(), " for ", shape);
  return internal::is_sole_owner(value) ? value.detach() : internal::copy_as(value, value.dtype());
}

Tensor as_parameter(const Tensor& value) {
  value.set_requires_grad();
  internal::data_of(value).autograd->is_parameter = true;
  return value;
}

/// Lets observers name the module whose weight an op reads. A tied weight keeps its first owner.
struct PathOf {
  std::string operator()() const { return module->path(); }
  const Module* module;
};

Module& owner_of(Module* owner, const std::string& name) {
  if (owner == nullptr) fail("'", name, "' needs a module to belong to: pass this");
  return *owner;
}

}  // namespace

Module::Module(Module* parent, std::string name) {
  if (parent != nullptr) parent->add_module(std::move(name), *this);
}

Module::~Module() {
  if (parent_ != nullptr) std::erase(parent_->children_, this);
  for (Module* child : children_) child->parent_ = nullptr;
  for (const NamedTensor& entry : tensors_) {
    internal::AutogradData* data = internal::data_of(entry.tensor).autograd.get();
    const PathOf* owner = data != nullptr ? data->module_name.target<PathOf>() : nullptr;
    if (owner != nullptr && owner->module == this) data->module_name = nullptr;
  }
}

void Module::check_new_name(const std::string& name) const {
  if (name.empty()) fail("a member of a module needs a name");
  if (std::ranges::count(children_, name, &Module::name_) +
          std::ranges::count(tensors_, name, &NamedTensor::name) >
      0) {
    fail("a module has two members named '", name, "'");
  }
}

void Module::add_module(std::string name, Module& child) {
  check_new_name(name);
  if (child.parent_ != nullptr) fail("the module '", child.path(), "' already has a parent");
  for (const Module* above = this; above != nullptr; above = above->parent_) {
    if (above == &child) fail("the module '", name, "' would contain itself");
  }
  children_.push_back(&child);
  child.parent_ = this;
  child.name_ = std::move(name);
  child.train(training_);
}

Tensor Module::add_tensor(NamedTensor entry) {
  check_new_name(entry.name);
  if (!entry.is_buffer && !internal::data_of(entry.tensor).autograd->module_name)
    internal::data_of(entry.tensor).autograd->module_name = PathOf{this};
  return tensors_.emplace_back(std::move(entry)).tensor;
}

std::string Module::path() const {
  if (parent_ == nullptr) return "";
  return parent_->parent_ == nullptr ? name_ : parent_->path() + "." + name_;
}

Module& Module::submodule(std::string_view path) const {
  const Module* above = this;
  for (std::string_view rest = path;;) {
    Module* next = nullptr;  // a name may have dots of its own, so the longest that fits is taken
    for (Module* child : above->children_) {
      if (rest == child->name_) return *child;
      if (rest.starts_with(child->name_ + ".") && (!next || child->name_ > next->name_))
        next = child;
    }
    if (next == nullptr) {
      std::string names;
      for (const Module* child : above->children_)
        names += (names.empty() ? "" : ", ") + child->name_;
      fail("there is no module '", path, "': ", above == this ? "the top" : above->path(), " has ",
           names.empty() ? "no modules" : names);
    }
    rest.remove_prefix(next->name_.size() + 1);
    above = next;
  }
}

void Module::collect(const std::string& prefix, std::vector<NamedTensor>& all) const {
  for (const NamedTensor& entry : tensors_) all.emplace_back(entry).name.insert(0, prefix);
  for (const Module* child : children_) child->collect(prefix + child->name_ + ".", all);
}

std::vector<NamedTensor> Module::state() const {
  std::vector<NamedTensor> all;
  collect("", all);
  return all;
}

std::vector<NamedTensor> Module::named_parameters() const {
  std::vector<NamedTensor> all = without_repeats(state());
  std::erase_if(all, [](const NamedTensor& entry) { return entry.is_buffer; });
  return all;
}

Tensors Module::parameters() const {
  Tensors all;
  for (const NamedTensor& entry : named_parameters()) all.push_back(entry.tensor);
  return all;
}

int64_t Module::parameter_count() const {
  int64_t count = 0;
  for (const Tensor& parameter : parameters()) count += parameter.numel();
  return count;
}

void Module::train(bool training) {
  training_ = training;
  for (Module* child : children_) child->train(training);
}

bool Module::is_training() const { return training_ && !internal::thread_state().evaluating; }

EvalMode::EvalMode() : previous_(std::exchange(internal::thread_state().evaluating, true)) {}
EvalMode::~EvalMode() { internal::thread_state().evaluating = previous_; }

// These change the module, though through handles that would allow them to be const.
// NOLINTBEGIN(readability-make-member-function-const)

void Module::freeze() { std::ranges::for_each(parameters(), freeze_one); }

void Module::freeze(std::string_view parts) {
  bool found = false;
  for (const NamedTensor& entry : state()) {
    if (entry.is_buffer || !has_dotted_parts(entry.name, parts)) continue;
    freeze_one(entry.tensor);
    found = true;
  }
  if (!found) fail("cannot freeze '", parts, "': no parameter's name has those whole dotted parts");
}

void Module::unfreeze() {
  for (const Tensor& parameter : parameters()) parameter.set_requires_grad();
}

void Module::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

void Module::to(Device device) {
  convert_all(*this, [&](const NamedTensor& entry) {
    const Tensor& old = entry.tensor;
    if (old.device() != meta() || device == meta()) return old.to(device);
    if (!entry.init)
      fail("'", entry.name, "' is on meta and has no initialiser, so it has no value to move");
    const DefaultDevice there(device);
    return first_value(old.shape(), entry.init).to(old.dtype());
  });
}

void Module::to(DType dtype) {
  if (!is_floating(dtype)) fail("a module's parameters cannot be ", dtype);
  convert_all(*this, [&](const NamedTensor& entry) {
    return is_floating(entry.tensor.dtype()) ? entry.tensor.to(dtype) : entry.tensor;
  });
}

// NOLINTEND(readability-make-member-function-const)

bool has_dotted_parts(std::string_view name, std::string_view parts) {
  if (parts.ends_with('.')) parts.remove_suffix(1);
  return message(".", name, ".").find(message(".", parts, ".")) != std::string::npos;
}

Parameter::Parameter(Module* owner, std::string name, const Tensor& value) {
  const bool tied = internal::is_parameter(value);
  Module& module = owner_of(owner, name);
  Tensor::operator=(module.add_tensor(
      {std::move(name), tied ? value : as_parameter(internal::copy_as(value, value.dtype()))}));
}

Parameter::Parameter(Module* owner, std::string name, const Shape& shape, const Init& init) {
  Module& module = owner_of(owner, name);
  Tensor::operator=(
      module.add_tensor({std::move(name), as_parameter(first_value(shape, init)), false, init}));
}

Buffer::Buffer(Module* owner, std::string name, const Tensor& value) {
  Module& module = owner_of(owner, name);
  Tensor::operator=(
      module.add_tensor({std::move(name), internal::copy_as(value, value.dtype()), true}));
}

Buffer::Buffer(Module* owner, std::string name, const Shape& shape, const Init& init) {
  Module& module = owner_of(owner, name);
  Tensor::operator=(module.add_tensor({std::move(name), first_value(shape, init), true, init}));
}

}  // namespace encore::nn

void encore::internal::watch_for_strays(const Tensors& parameters, bool warns) {
  const auto was_warned = std::make_shared<std::atomic<bool>>(!warns);
  std::unordered_set<const nn::Module*> roots;
  for (const Tensor& parameter : parameters) {
    AutogradData* data = data_of(parameter).autograd.get();
    if (data == nullptr) continue;
    data->model_was_warned = was_warned;
    const nn::PathOf* owner = data->module_name.target<nn::PathOf>();
    if (owner == nullptr) continue;
    const nn::Module* root = owner->module;
    while (root->parent() != nullptr) root = root->parent();
    if (!roots.insert(root).second) continue;
    for (const Tensor& other : root->parameters())
      data_of(other).autograd->model_was_warned = was_warned;
  }
}
