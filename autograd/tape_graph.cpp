#include <encore/autograd/internal/ids.h>
#include <encore/autograd/internal/keep/budget.h>
#include <encore/autograd/observer.h>
#include <encore/autograd/policy.h>
#include <encore/autograd/tape_graph.h>

namespace encore {

TapeGraph record_graph(const std::function<void()>& step) {
  TapeGraph graph;
  Observer nobody;
  const Observing naming_modules(nobody);
  const Checkpointing roomy(Policy::budget(INT64_MAX));
  internal::end_step();
  internal::BudgetScope::current()->graph = &graph;
  step();
  if (graph.ops.empty()) {
    fail("there is no graph to record: the step must record some ops, under no policy of its own, ",
         "and then call backward without retaining the tape");
  }
  return graph;
}

}  // namespace encore
