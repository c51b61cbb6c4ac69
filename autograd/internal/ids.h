#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <encore/autograd/internal/node.h>
#include <encore/autograd/observer.h>

// The ids that `ValueInfo` describes, and what rules and observers are told of a node.

namespace encore::internal {

/// A scope calls this before it takes effect. The outermost one gives its thread ids, which start
/// again from 0 if it `begins_step`.
void open_numbering(bool begins_step);
/// A backward pass is over, so the next op begins a step.
void end_step();
/// Gives a new node and its outputs their ids, if some scope could ask for them.
void number(Node& node, const Tensors& inputs, const Tensors& outputs);

/// Of the value whose bytes an input of `reader` has. -1 if that is from outside its step.
int64_t id_of(const Edge& input, const Node& reader);

/// Holds the lists that a `ValueInfo` or an `OpInfo` points to.
class Description {
 public:
  /// `outputs` are the node's, if they are at hand.
  explicit Description(const Node& node, const Tensors& outputs = {});
  Description(const Description&) = delete;
  Description& operator=(const Description&) = delete;

  const ValueInfo& output(size_t index) const { return outputs_[index]; }
  OpInfo op(Phase phase, std::string_view needed_by = {}) const {
    return {phase, node_.op->name(), text_of(node_.label), needed_by, node_.id, inputs_, outputs_};
  }

 private:
  const Node& node_;
  SmallVector<int64_t> inputs_;
  SmallVector<ValueInfo> outputs_;
};

}  // namespace encore::internal
