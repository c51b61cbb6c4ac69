// What the reference cases and the common suite do not show of the BERT family.

#include <encore/nn/models/bert.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

const auto cases = [] { return data_path("reference/cases"); };

TEST_CASE("BERT: the built-in sizes are the published ones") {
  for (const auto& [name, count] :
       {std::pair("bert-base", 109'483'778), {"minilm-l6", 22'713'986}}) {
    const int64_t found =
        nn::make_model(nn::builtin_config(name).value_or(nn::Config()), {.device = meta()})
            ->parameter_count();
    const int64_t expected = count;
    CHECK(found == expected);
  }
}

TEST_CASE("BERT: a pooler is kept where the weights have one, and is never silently random") {
  const Warnings warnings;
  const nn::ModelInput input{.values = randint(0, 31, {2, 5})};
  const auto pooled = nn::load_model(cases() / "bert_classification", {.head = nn::Head::none});
  const TensorMap stored = load_safetensors(cases() / "bert_classification/model.safetensors");
  const nn::ModelOutput output = (*pooled)(input);
  const Tensor expected =
      tanh(linear(select(output.last_hidden_state, 1, 0), stored.at("bert.pooler.dense.weight"),
                  stored.at("bert.pooler.dense.bias")));
  CHECK(relative_error(output.pooler_output, expected) < 1e-5);
  const auto bare = nn::load_model(cases() / "bert_masked_lm", {.head = nn::Head::none});
  CHECK_FALSE((*bare)(input).pooler_output.defined());

  nn::LoadReport report;
  const nn::LoadOptions classifier{
      .head = nn::Head::classification, .report = &report, .new_head = true};
  auto model = nn::load_model(cases() / "bert_classification", classifier);
  CHECK(nn::head_modules(*model, report) == std::vector<std::string>{"classifier"});
  model = nn::load_model(cases() / "bert_masked_lm", classifier);
  CHECK(nn::head_modules(*model, report) == std::vector<std::string>{"bert.pooler", "classifier"});
  CHECK_ERROR(nn::load_model(cases() / "bert_masked_lm", {.head = nn::Head::classification}),
              "has no trained head");
}

TEST_CASE("BERT: what is not implemented, and a row beyond the positions, are errors") {
  for (const std::string assignment :
       {"position_embedding_type=relative_key", "is_decoder=true", "num_attention_heads=5"}) {
    CHECK_ERROR(nn::load_model(cases() / "bert_classification", {.overrides = {assignment}}),
                assignment.substr(0, assignment.find('=')) + " is ");
  }
  const auto roberta = nn::load_model(cases() / "roberta_token_classification");
  CHECK((*roberta)({.values = randint(2, 31, {1, 14})}).logits.shape() == Shape{1, 14, 4});
  CHECK_ERROR((*roberta)({.values = randint(2, 31, {1, 15})}), "positions for only 14");
}

}  // namespace
}  // namespace encore::test
