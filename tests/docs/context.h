#pragma once

// What the manual's fragments take for granted. A page's blocks are compiled in a namespace of its
// name, as extract.py describes. They are never linked, so nothing here needs a definition.

#include <filesystem>
#include <iostream>

#include <encore/encore.h>
#include <encore/nn/io/hub/hub.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/tables/manifest.h>
#include <encore/nn/io/tasks/embedder.h>
#include <encore/nn/io/tasks/fine_tuning.h>
#include <encore/nn/io/tasks/predictor.h>
#include <encore/nn/io/tasks/text_generator.h>
#include <encore/nn/io/tasks/transcriber.h>

namespace pages {

using namespace encore;

struct MyModel : nn::Module {
  Tensor operator()(const Tensor& x, const Lengths& lengths = {}) const;
};
Tensor loss_of(const MyModel& model);

extern MyModel model;
extern nn::AdamW optimizer;
extern Tensor x, ids, loss;
extern Lengths lengths;
extern std::filesystem::path folder;

namespace guide_page {
extern std::vector<float> samples;
extern Tensor hidden, weight;
}  // namespace guide_page

namespace checkpointing_page {
extern Tensor mask;
Tensor block(const Tensor& x, const Tensor& mask);
}  // namespace checkpointing_page

namespace mixed_precision_page {
Tensor front_end(const Tensor& x);
extern int step;
}  // namespace mixed_precision_page

namespace training_page {
struct AnyRows {
  template <class Row>
  operator std::vector<Row>() const {
    return {};
  }
};
AnyRows my_rows(const char* part);
}  // namespace training_page

namespace generation_page {
extern nn::T5ForConditionalGeneration model;
void show(const std::vector<int64_t>& tokens, double score);
}  // namespace generation_page

namespace models_page {
extern Tensor audio;
extern Targets targets;
}  // namespace models_page

namespace text_page {
extern std::unique_ptr<nn::Model> model;
}  // namespace text_page

namespace weights_page {
extern nn::Module block;
}  // namespace weights_page

}  // namespace pages
