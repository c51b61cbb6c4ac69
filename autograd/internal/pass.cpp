#include <algorithm>
#include <memory_resource>
#include <mutex>
#include <queue>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include <encore/autograd/grad_mode.h>
#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/interception.h>
#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/internal/keep/lifetimes.h>
#include <encore/autograd/internal/keep/pool.h>
#include <encore/autograd/internal/observation.h>
#include <encore/autograd/internal/pass.h>
#include <encore/autograd/internal/plan/course.h>
#include <encore/autograd/internal/strays.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/offload/plan.h>
#include <encore/core/internal/thread_state.h>

namespace encore::internal {
namespace {

/// Stands for a differentiable tensor: the address of its `Output`, or of a leaf's data.
using Address = const void*;

Address address_of(const Edge& edge) {
  return edge.source ? static_cast<Address>(&edge.source->outputs[edge.index])
                     : &data_of(edge.leaf);
}

/// Adds in place where nothing else can see it. The bits are the same either way.
void accumulate(Tensor& total, Tensor part) {
  if (!total.defined()) {
    total = std::move(part);
    return;
  }
  if (!is_sole_owner(total)) std::swap(total, part);
  if (is_sole_owner(total)) {
    data_of(total).storage->mark_written();  // a backward may pass on a value that the tape knows
    map_into(total, Formula::add, {total, part});
  } else {
    total = map_like(total, Formula::add, {total, part});
  }
}

/// The one place where gradients are checked, whoever made them.
Tensor checked(std::string_view maker, Tensor grad, const Shape& shape, DType dtype,
               Device device) {
  if (grad.shape() != shape || grad.device() != device || !is_floating(grad.dtype())) {
    fail(maker, ": a gradient of ", grad.dtype(), " ", grad.shape(), " on ", grad.device(),
         " does not fit a tensor of ", dtype, " ", shape, " on ", device);
  }
  if (grad.dtype() != dtype) return copy_as(grad, dtype);
  return data_of(grad).autograd ? grad.detach() : std::move(grad);
}

/// Takes the list by value, because a hook may add or remove hooks.
Tensor run_hooks(Hooks hooks, Tensor grad) {  // NOLINT(performance-unnecessary-value-param)
  for (const std::shared_ptr<GradHook>& slot : hooks) {
    const GradHook hook = *slot;
    if (Tensor replacement = hook ? hook(grad) : Tensor(); replacement.defined()) {
      grad = checked("gradient hook", std::move(replacement), grad.shape(), grad.dtype(),
                     grad.device());
    }
  }
  return grad;
}

void add_to_leaf(const Tensor& leaf, Gradient part) {
  const std::lock_guard lock(mutex_of(leaf));
  if (!leaf.requires_grad()) return;
  if (part.rows && (part.values.dtype() != leaf.dtype() || part.values.device() != leaf.device()))
    part.dense(leaf.shape());
  if (!part.rows) {
    part.values =
        checked("backward", std::move(part.values), leaf.shape(), leaf.dtype(), leaf.device());
  }
  gradient_of(leaf).add(leaf.shape(), std::move(part));
}

/// What a node's backward reads, or a replay of it would, and the gradients that it adds to.
void plan_stage(Plan& plan, const Node& node) {
  for (const Edge& edge : node.inputs) {
    if (!edge.leaf.defined()) continue;
    const std::lock_guard lock(mutex_of(edge.leaf));
    plan.add(gradient_of(edge.leaf).values);
  }
  const PoolLock lock(node.recipe ? node.recipe->pool : nullptr);
  const auto add = [&](const auto& saved) {
    if (saved.value && saved.value->held) plan.add(*saved.value->held);
  };
  std::ranges::for_each(node.inputs, add);
  std::ranges::for_each(node.outputs, add);
  plan.end_stage();
}

class Pass final : GradientTotals {
 public:
  Pass(const Tensors* targets, bool retain_tape) : targets_(targets), retain_tape_(retain_tape) {}

  Tensors run(const Edge& root, Tensor seed) {
    find_tasks(root);
    try {
      for (const Task& task : tasks_)
        lifetimes_.expect(task.node, task.node->op->reads(task.needs));
      join_course();
      Plan plan(*root.device);
      for (size_t i = 0; plan && i < tasks_.size(); ++i) plan_stage(plan, *tasks_[i].node);
      if (is_wanted(root)) deliver("backward", root, std::move(seed));
      for (Task& task : tasks_) {
        differentiate(task);
        plan.pass_stage();
      }
      if (course_) course_->end_pass(/*is_whole=*/targets_ == nullptr && !retain_tape_);
      if (!retain_tape_) end_step();
      strays_.warn_once();
      return results();
    } catch (...) {
      end_step();
      for (const Task& task : tasks_) {
        if (task.node) task.node->use_up();
      }
      throw;
    }
  }

 private:
  /// A node whose backward is to run, and the inputs whose gradients are wanted from it.
  struct Task {
    std::shared_ptr<Node> node;
    Needs needs;
  };

  /// A gradient on its way.
  struct Sum {
    Gradient grad;
    /// How many edges have yet to deliver.
    int64_t pending = 0;
  };

  void join_course() {
    const auto has_recipe = [](const Task& task) { return task.node->recipe != nullptr; };
    const auto latest = std::ranges::find_if(tasks_, has_recipe);
    if (latest != tasks_.end()) course_ = latest->node->recipe->course;
    if (course_ && !course_->begin_pass()) course_.reset();
  }

  bool is_wanted(const Edge& edge) const {
    if (!edge.needs_grad) return false;
    return targets_ == nullptr || found_.contains(address_of(edge)) ||
           on_the_way_.contains(edge.source.get());
  }

  /// The nodes behind `root` that could lead to a target, in falling order of sequence.
  std::vector<std::shared_ptr<Node>> reachable(const Edge& root) {
    uint64_t earliest = targets_ != nullptr ? UINT64_MAX : 0;
    for (const Tensor& target : targets_ != nullptr ? *targets_ : Tensors()) {
      const Edge edge(target);
      found_.emplace(address_of(edge), Tensor());
      earliest = std::min(earliest, edge.source ? edge.source->sequence + 1 : 0);
    }
    // The latest comes first, so all the edges to one node come together.
    std::priority_queue<std::pair<uint64_t, const Edge*>> ahead;
    const auto visit = [&](std::span<const Edge> edges) {
      for (const Edge& edge : edges) {
        if (!edge.needs_grad || !edge.source || edge.source->sequence < earliest) continue;
        if (edge.source->is_used()) fail_tape_used();
        ahead.emplace(edge.source->sequence, &edge);
      }
    };
    std::vector<std::shared_ptr<Node>> nodes;
    for (visit({&root, 1}); !ahead.empty();) {
      const std::shared_ptr<Node>& node = ahead.top().second->source;
      ahead.pop();
      if (nodes.empty() || nodes.back() != node) visit(nodes.emplace_back(node)->inputs);
    }
    return nodes;
  }

  void find_tasks(const Edge& root) {
    const auto expect = [&](const Edge& edge) {
      const bool wanted = is_wanted(edge);
      if (wanted) ++sums_[address_of(edge)].pending;
      if (targets_ == nullptr && edge.leaf.defined()) strays_.note(edge.leaf);
      return wanted;
    };
    std::vector<std::shared_ptr<Node>> nodes = reachable(root);
    std::ranges::reverse(nodes);
    sums_.reserve(nodes.size());
    tasks_.reserve(nodes.size());
    for (std::shared_ptr<Node>& node : nodes) {
      Needs needs;
      for (const Edge& edge : node->inputs) needs.push_back(expect(edge));
      if (needs.count() == 0) continue;
      if (targets_ != nullptr) on_the_way_.insert(node.get());
      tasks_.push_back({std::move(node), std::move(needs)});
    }
    expect(root);
    std::ranges::reverse(tasks_);
  }

  /// Adds one edge's share, which may be undefined, and finishes the gradient if it was the last.
  void deliver(std::string_view maker, const Edge& edge, Tensor grad) {
    const Address address = address_of(edge);
    Sum& sum = sums_.at(address);
    if (grad.defined()) {
      const Layout& as = (grad.dtype() == edge.layout.dtype ? edge : behind_cast(edge)).layout;
      accumulate(sum.grad.dense(as.shape),
                 checked(maker, std::move(grad), as.shape, as.dtype, *edge.device));
    }
    if (--sum.pending > 0 || !sum.grad.defined()) return;
    const Hooks& hooks =
        edge.source ? edge.source->outputs[edge.index].hooks : data_of(edge.leaf).autograd->hooks;
    if (!hooks.empty()) sum.grad = {run_hooks(hooks, std::move(sum.grad.dense(edge.layout.shape)))};
    if (const auto target = found_.find(address); target != found_.end()) {
      target->second = sum.grad.values;
    } else if (!edge.source) {
      add_to_leaf(edge.leaf, std::move(sum.grad));
    }
  }

  const Edge& behind_cast(const Edge& edge) const override {
    if (!is_half(edge.layout.dtype) || !edge.source || edge.source->is_used()) return edge;
    const Node& maker = *edge.source;
    if (maker.op->kind() != Op::Kind::cast || !dynamic_cast<const PlainCast*>(maker.op.get()) ||
        maker.inputs[0].layout.dtype != DType::f32 || !maker.outputs[0].hooks.empty() ||
        found_.contains(address_of(edge))) {
      return edge;
    }
    const Sum& sum = sums_.at(address_of(edge));
    return sum.pending == 1 && !sum.grad.defined() ? maker.inputs[0] : edge;
  }

  bool add_in_place(const Edge& edge, const std::function<void(const Tensor&)>& add) override {
    if (thread_state().detect_anomaly) return false;  // it checks each gradient by itself
    const auto add_to = [&](const Tensor& total) {
      data_of(total).storage->mark_written();
      add(total);
      return true;
    };
    Sum& sum = sums_.at(address_of(edge));
    if (sum.grad.defined()) {
      const Tensor& total = sum.grad.dense(edge.layout.shape);
      return is_sole_owner(total) && add_to(total);
    }
    if (edge.source || targets_ != nullptr || sum.pending > 1) return false;
    const std::lock_guard lock(mutex_of(edge.leaf));
    AutogradData& data = *data_of(edge.leaf).autograd;
    if (!data.requires_grad || !data.hooks.empty() || !data.grad.defined()) return false;
    const Tensor& total = data.grad.dense(edge.layout.shape);
    return total.is_contiguous() && total.dtype() == edge.layout.dtype && add_to(total);
  }

  // It adds to the same total as `add_in_place` would, so the bits are those of a dense gradient.
  bool add_rows(const Edge& edge, const std::function<std::vector<int64_t>()>& ids,
                const Tensor& parts) override {
    const Shape& shape = edge.layout.shape;
    if (thread_state().detect_anomaly || edge.source || targets_ != nullptr || !is_tall(shape) ||
        edge.layout.dtype != compute_type(parts.dtype())) {
      return false;
    }
    const std::lock_guard lock(mutex_of(edge.leaf));
    AutogradData& data = *data_of(edge.leaf).autograd;
    if (!data.requires_grad || !data.hooks.empty()) return false;
    Sum& sum = sums_.at(address_of(edge));
    const bool is_last = !sum.grad.defined() && sum.pending == 1 && data.grad.defined();
    Gradient& total = is_last ? data.grad : sum.grad;
    if (!total.has_room_for_rows(shape, parts.size(0))) return false;
    total.add_rows(ids(), parts);
    return true;
  }

  /// The gradients of the task's inputs, from `values_`.
  Tensors input_grads(const Task& task, int64_t& flops) {
    const Node& node = *task.node;
    for (const Output& output : node.outputs) {
      const auto sum = sums_.find(&output);
      grads_.push_back(sum != sums_.end() ? std::move(sum->second.grad.values) : Tensor());
    }
    if (std::ranges::none_of(grads_, &Tensor::defined)) return {};
    std::atomic<int64_t> called = 0;
    const RestoreThreadState restore;
    thread_state().enter_op(&values_, &called);
    Tensors grads = node.op->backward(arguments(node, task.needs, grads_, values_));
    flops = node.states_flops ? node.op->backward_flops(node.flops, task.needs) : called.load();
    if (flops > 0) counters.backward_flops += flops;
    return grads;
  }

  void differentiate(Task& task) {
    Node& node = *task.node;
    if (node.is_used()) fail_tape_used();  // by a pass that a hook ran
    if (course_) course_->before_rebuild(node);
    lifetimes_.take(node, values_);
    if (course_) course_->before_backward();
    Observation* const observation = Observation::of_ops();
    if (observation != nullptr)
      observation->tell(&Observer::on_begin, Description(node).op(Phase::backward));
    int64_t flops = 0;
    Tensors grads = input_grads(task, flops);
    values_.clear();
    grads_.clear();
    if (course_) course_->after_backward();
    if (grads.size() > node.inputs.size()) {
      fail(node.op->name(), ": backward returned ", grads.size(), " gradients for ",
           node.inputs.size(), " inputs");
    }
    grads.resize(node.inputs.size());
    if (!retain_tape_) {
      node.release_values();
    } else if (node.recipe) {
      drop_rebuilt_outputs(*node.recipe);
    }
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!task.needs[i]) continue;
      if (thread_state().detect_anomaly)
        check_finite(*node.op, "the gradient of input", i, grads[i]);
      deliver(node.op->name(), node.inputs[i], std::move(grads[i]));
    }
    if (observation != nullptr)
      observation->tell(&Observer::on_end, Description(node).op(Phase::backward), flops);
    if (!retain_tape_) node.use_up();
    task.node.reset();
  }

  Tensors results() {
    sums_.clear();
    Tensors grads;
    for (const Tensor& target : targets_ != nullptr ? *targets_ : Tensors()) {
      Tensor& grad = found_.at(address_of(Edge(target)));
      if (grad.defined() && !is_sole_owner(grad)) grad = copy_as(grad, grad.dtype());
      grads.push_back(grad);
    }
    return grads;
  }

  const Tensors* targets_;
  bool retain_tape_;
  std::vector<Task> tasks_;
  Lifetimes lifetimes_;
  Strays strays_;
  std::shared_ptr<Course> course_;
  /// What the task under way reads and is given.
  Tensors values_, grads_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<Address, Sum> sums_{&arena_};
  // With targets: their gradients, and the nodes that lead to them.
  std::unordered_map<Address, Tensor> found_;
  std::unordered_set<const Node*> on_the_way_;
};

}  // namespace

Tensors run_backward(const Edge& root, Tensor seed, const Tensors* targets, bool retain_tape) {
  const NoGrad no_grad;
  return Pass(targets, retain_tape).run(root, std::move(seed));
}

}  // namespace encore::internal
