#pragma once

#include <concepts>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <encore/autograd/policy.h>
#include <encore/nn/module.h>

namespace encore::nn {

/// A stack of modules whose count is known at run time, named `0`, `1` and so on.
///
/// A range-for loop over it is where the `layers` and `sqrt` policies act: each turn of the loop,
/// or each group of turns, is a checkpoint region. Indexing makes no region.
///
///     for (auto& layer : layers) x = layer(x);
template <class Layer>
class List : public Module {
 public:
  using Module::Module;

  /// `count` layers, each made from `arguments`.
  template <class... Arguments>
  List(Module* parent, std::string name, int64_t count, const Arguments&... arguments)
      : Module(parent, std::move(name)) {
    if (count < 0) fail("a list cannot have ", count, " layers");
    for (int64_t i = 0; i < count; ++i) emplace_back(arguments...);
  }

  /// The layer's constructor may take a parent and a name before `arguments`, or not.
  template <std::derived_from<Layer> Made = Layer, class... Arguments>
  Made& emplace_back(Arguments&&... arguments) {
    std::unique_ptr<Made> layer;
    if constexpr (std::constructible_from<Made, Module*, std::string, Arguments...>) {
      layer = std::make_unique<Made>(this, std::to_string(size()),
                                     std::forward<Arguments>(arguments)...);
    } else {
      layer = std::make_unique<Made>(std::forward<Arguments>(arguments)...);
      add_module(std::to_string(size()), *layer);
    }
    return static_cast<Made&>(*layers_.emplace_back(std::move(layer)));
  }

  int64_t size() const { return std::ssize(layers_); }
  Layer& operator[](int64_t index) { return at(index); }
  const Layer& operator[](int64_t index) const { return at(index); }

  /// Only for range-for loops.
  template <class Item>
  class Walk {
   public:
    explicit Walk(const List& list)
        : list_(list), group_(current_policy().group_size(list.size())) {}

    Item& operator*() {
      if (group_ > 0 && !region_) region_ = std::make_unique<CheckpointRegion>();
      return list_.at(index_);
    }
    Walk& operator++() {
      ++index_;
      if (group_ > 0 && (index_ % group_ == 0 || index_ == list_.size())) region_.reset();
      return *this;
    }
    bool operator==(std::default_sentinel_t) const { return index_ == list_.size(); }

   private:
    const List& list_;
    int64_t group_, index_ = 0;
    std::unique_ptr<CheckpointRegion> region_;
  };

  Walk<Layer> begin() { return Walk<Layer>(*this); }
  Walk<const Layer> begin() const { return Walk<const Layer>(*this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  Layer& at(int64_t index) const {
    if (index < 0 || index >= size()) fail("a list of ", size(), " layers has no layer ", index);
    return *layers_[static_cast<size_t>(index)];
  }

  std::vector<std::unique_ptr<Layer>> layers_;
};

}  // namespace encore::nn
