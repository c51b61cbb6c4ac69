// Times the steps of one model on rows of given lengths, for real_batches.py. The argument is a
// JSON object with `folder`, `frozen`, `threads`, `lengths` and `target_lengths`. For each line of
// input, it runs that kind of step and prints its seconds:
//
//   infer   one forward in eval mode
//   train   forward and backward
//   whole   the same, then clipping and AdamW
//
// With ` full` after the kind, every row has the length of the longest.

#include <algorithm>
#include <chrono>
#include <iostream>

#include <encore/encore.h>

using namespace encore;

int main(int argc, char** argv) {
  const nn::Config job = nn::Config::parse(argc > 1 ? argv[1] : "{}");
  set_thread_count(static_cast<int>(job.integer("threads", 2)));
  const auto model = nn::make_model(nn::Config::read(job.text("folder", ".") + "/config.json"));
  for (const std::string& name : job.texts("frozen")) model->freeze(name);
  nn::AdamW optimizer(nn::decay_groups(*model), {.lr = 1e-6});

  const Lengths lengths = job.integers("lengths", {1});
  const Lengths targets = job.integers("target_lengths", {0});
  const nn::ModelInput full = model->random_input(std::ssize(lengths), std::ranges::max(lengths),
                                                  std::ranges::max(targets));
  nn::ModelInput ragged = full;
  ragged.lengths = lengths;
  for (size_t row = 0; row < ragged.targets.size(); ++row)
    ragged.targets[row].resize(targets.at(row));

  for (std::string kind; std::getline(std::cin, kind);) {
    const bool trains = !kind.starts_with("infer");
    nn::ModelInput input = kind.ends_with(" full") ? full : ragged;
    if (!trains && model->head() != nn::Head::generation)
      input = {.values = input.values, .lengths = input.lengths};
    input.output_logits = !trains;
    model->train(trains);
    const GradMode mode(trains);

    const auto start = std::chrono::steady_clock::now();
    const Tensor loss = (*model)(input).loss;
    if (trains) backward(loss);
    if (kind.starts_with("whole")) {
      nn::clip_grad_norm(model->parameters(), 1);
      optimizer.step();
    }
    optimizer.zero_grad();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::cout << taken.count() << std::endl;
  }
}
