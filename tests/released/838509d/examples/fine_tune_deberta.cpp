// Fine-tunes DeBERTa in a loop of your own, from the parts that `Trainer` is made of:
//
//     fine_tune_deberta microsoft/deberta-v3-small tuned

#include <iostream>

#include <encore/encore.h>
#include <encore/nn/io/hub.h>
#include <encore/nn/io/tokenizer.h>

using namespace encore;

struct Review {
  const char* text;
  int64_t label;
};

constexpr Review reviews[]{{"A quiet, lovely film.", 1}, {"Two hours that I want back.", 0},
                           {"I would see it again.", 1}, {"The plot goes nowhere.", 0},
                           {"Warm and very funny.", 1},  {"Dull from start to end.", 0}};

void fine_tune(const std::filesystem::path& source, const std::filesystem::path& out) {
  constexpr int64_t steps = 30;
  constexpr double rate = 1e-4;
  const io::Tokenizer tokenizer(source);
  const auto model = nn::load_model(source, {.head = nn::Head::classification,
                                             .device = parse_device("auto"),
                                             .overrides = {R"(id2label={"0": "bad", "1": "good"})",
                                                           R"(label2id={"bad": 0, "good": 1})"},
                                             .new_head = true});
  model->train();
  nn::AdamW optimizer(nn::decay_groups(*model), {.lr = rate});
  const nn::Schedule schedule = nn::schedule::linear(5, steps);
  nn::BatchOrder order(std::ssize(reviews), {.batch = 3});

  for (int64_t step = 1; step <= steps; ++step) {
    std::vector<io::Encoding> rows;
    std::vector<int64_t> labels;
    for (const int64_t index : order.batch(step)) {
      rows.push_back(tokenizer.encode(reviews[index].text, {.max_length = 128}));
      labels.push_back(reviews[index].label);
    }
    nn::ModelInput input = tokenizer.batch(rows);
    input.labels = tensor(labels);

    const Checkpointing policy(Policy::cheap);
    const Tensor loss = (*model)(input).loss;
    backward(loss);
    nn::clip_grad_norm(model->parameters(), 1);
    optimizer.set_learning_rate(rate * schedule(step));
    optimizer.step();
    optimizer.zero_grad();
    if (step % 10 == 0) std::cout << "step " << step << ": loss " << loss.item() << "\n";
  }

  nn::replace_folder(out, [&](const std::filesystem::path& staged) {
    nn::save_model(*model, staged);
    for (const auto& file : tokenizer.files())
      std::filesystem::copy_file(file, staged / file.filename());
  });
}

int main(int argc, char** argv) {
  try {
    if (argc != 3) fail("usage: fine_tune_deberta MODEL OUT");
    fine_tune(io::resolve_model(argv[1]), argv[2]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
