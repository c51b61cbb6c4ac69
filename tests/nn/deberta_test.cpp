// DeBERTa and SEW-D, which share an encoder.

#include <cmath>

#include <encore/nn/models/internal/disentangled_settings.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

std::unique_ptr<nn::Model> load_case(const std::string& name, const nn::LoadOptions& options = {}) {
  return nn::load_model(data_path("reference/cases/" + name), options);
}

/// The published strides and kernels, at a small width.
std::unique_ptr<nn::Model> small_sew_d() {
  auto model = nn::make_model(nn::Config::parse(R"({
    "model_type": "sew-d", "architectures": ["SEWDForCTC"], "vocab_size": 7, "hidden_size": 8,
    "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 12,
    "conv_dim": [4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 6], "num_conv_pos_embeddings": 5,
    "num_conv_pos_embedding_groups": 2, "initializer_range": 0.3})"));
  model->eval();
  return model;
}

nn::StudyResult dry_run(const nn::Config& config, int64_t length) {
  const auto model = nn::make_model(config, {.device = meta()});
  const nn::ModelInput input = model->random_input(1, length, 0);
  return nn::study(*model, [&] { return (*model)(input).loss; });
}

TEST_CASE("deberta-v3-small's memory is linear in the length") {
  const nn::Config config = nn::builtin_config("deberta-v3-small").value();
  const nn::StudyResult usual = dry_run(config, 2048);
  const nn::StudyResult longer = dry_run(config, 20480);
  constexpr double saved_by_pytorch = 5.4e9;
  CHECK(static_cast<double>(usual.saved_bytes) <= 0.15 * saved_by_pytorch);
  CHECK(2 * (longer.peak_bytes - longer.parameter_bytes) <=
        21 * (usual.peak_bytes - usual.parameter_bytes));
}

TEST_CASE("an embedding's gradient takes one table, tied or not, and none if it has one") {
  for (const char* head : {"SequenceClassification", "MaskedLM"}) {
    const auto model = nn::make_model(nn::builtin_config("deberta-v3-small")
                                          .value()
                                          .with("num_hidden_layers=0")
                                          .with(message("architectures=DebertaV2For", head)),
                                      {.device = meta()});
    const nn::ModelInput input = model->random_input(1, 4, 0);
    constexpr int64_t table = int64_t{128100} * 768 * 4;
    const int64_t start = memory_stats(meta()).live_bytes;
    reset_peak_memory(meta());
    backward((*model)(input).loss);
    CHECK(memory_stats(meta()).peak_bytes - start < table * 11 / 10);
    if (model->head() == nn::Head::masked_lm) continue;
    backward((*model)(input).loss);
    CHECK(memory_stats(meta()).peak_bytes - start < table * 11 / 10);
  }
}

TEST_CASE("log buckets are exact near by, round up, and end at the table's ends") {
  // Of 8 buckets, 4 + ceil(3 * log(d / 4) / log(13 / 4)) beyond distance 4.
  const std::vector<int64_t> buckets{0, 1, 2, 3, 4, 5, 6, 6, 6, 7, 7, 7, 7, 7, 8, 8, 8};
  const std::vector<int64_t> rows = internal::PositionBuckets{8, 14}.rows(17);
  for (int64_t d = 0; d < 17; ++d) {
    CHECK(rows[16 - d] == std::min<int64_t>(8 + buckets[d], 15));
    CHECK(rows[16 + d] == 8 - buckets[d]);
  }
  CHECK(internal::PositionBuckets{8, 3}.rows(5).size() == 9);
  CHECK_ERROR((internal::PositionBuckets{8, 3}.rows(6)), "max_relative_positions");
}

TEST_CASE("MP1: DeBERTa with a masked token is finite under fp16 and bf16") {
  for (const char* name : {"deberta_classification", "deberta_v3_classification"}) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const auto model = load_case(name);
      const Autocast precision(dtype);
      const nn::ModelOutput output =
          (*model)({.values = tensor<int64_t>({5, 6, 7, 0}, {1, 4}),
                    .lengths = mask_lengths(tensor({1, 1, 1, 0}, {1, 4})),
                    .labels = tensor<int64_t>({1})});
      backward(output.loss);
      CHECK(all(isfinite(output.last_hidden_state)).item<bool>());
      for (const Tensor& parameter : model->parameters())
        CHECK(all(isfinite(parameter.grad())).item<bool>());
    }
  }
}

TEST_CASE("WF3: a LayerNorm's gamma and beta load, and a user's gamma_gate keeps its name") {
  struct Block : nn::Module {
    nn::LayerNorm norm{this, "LayerNorm", 1};
    nn::Parameter gate{this, "gamma_gate", zeros({1})};
  } block;
  const TemporaryFolder folder;
  save_safetensors(folder / "old.safetensors", {{"LayerNorm.gamma", full({1}, 2)},
                                                {"LayerNorm.beta", full({1}, 3)},
                                                {"gamma_gate", full({1}, 4)}});
  const nn::LoadReport report = nn::load_weights(block, folder / "old.safetensors");
  CHECK_VALUES(concat({block.norm.weight, block.norm.bias, block.gate}), 2, 3, 4);
  CHECK(report.stored_names.at("gamma_gate") == "gamma_gate");
}

TEST_CASE("MD1: SEW-D needs 720 samples, and says so") {
  const auto model = small_sew_d();
  CHECK((*model)({.values = randn({1, 720})}).logits.shape() == Shape{1, 2, 7});
  for (const int64_t samples : {0, 5, 719})
    CHECK_ERROR((*model)({.values = randn({1, samples})}), "at least 720");
  for (const int64_t samples : {-1, 0, 5, 719})
    CHECK_ERROR((*model)({.values = randn({2, 900}), .lengths = {900, samples}}), "at least 720");
}

TEST_CASE("MD3: SEW-D's rows of 12 and 13 frames give their solo logits") {
  const auto model = small_sew_d();
  const Lengths samples{4000, 4300};
  const Tensor audio = mask_by_length(randn({2, 8000}), samples, NAN);
  const nn::ModelOutput batch = (*model)({.values = audio, .lengths = samples});
  CHECK(batch.lengths == Lengths{12, 13});
  for (const int64_t row : {0, 1}) {
    const auto part = [&](const Tensor& x, int64_t length) {
      return slice(slice(x, 0, row, row + 1), 1, 0, length);
    };
    CHECK(relative_error(part(batch.logits, batch.lengths[row]),
                         (*model)({.values = part(audio, samples[row])}).logits) < 1e-4);
  }
}

TEST_CASE("an answer's loss leaves out padding, and answers beyond the row") {
  const auto model = load_case("deberta_v2_question_answering");
  const Tensor ids = randint(1, 47, {2, 9});
  const Tensor labels = tensor<int64_t>({1, 3, 6, 7}, {2, 2});
  const nn::ModelOutput batch = (*model)({.values = ids, .lengths = {5, 6}, .labels = labels});
  const nn::ModelOutput alone =
      (*model)({.values = slice(slice(ids, 0, 0, 1), 1, 0, 5), .labels = slice(labels, 0, 0, 1)});
  CHECK(relative_error(batch.loss, alone.loss) < 1e-5);
  CHECK(batch.loss_count == 1);
}

TEST_CASE("a sequence classifier's loss follows the problem type") {
  const Tensor ids = randint(1, 47, {2, 6});
  const Tensor shares = softmax(randn({2, 5}));
  const auto run = [&](const std::string& problem, const Tensor& labels) {
    return (*load_case("deberta_v3_classification", {.overrides = {"problem_type=" + problem}}))(
        {.values = ids, .labels = labels});
  };
  const Tensor logits = run("null", {}).logits;
  CHECK(relative_error(run("regression", shares).loss, mean(square(logits - shares))) < 1e-5);
  CHECK(relative_error(run("multi_label_classification", shares).loss,
                       mean(softplus(logits) - logits * shares)) < 1e-5);
  CHECK(relative_error(run("null", shares).loss, sum(log_softmax(logits) * shares) / -2) < 1e-5);
  CHECK(relative_error(run("null", tensor<int64_t>({-1, 3})).loss,
                       -select(select(log_softmax(logits), 0, 1), 0, 3)) < 1e-5);
  CHECK_ERROR(run("single_label_classification", shares), "[2, 5]");
  CHECK_ERROR(run("ranking", shares), "problem_type");
}

TEST_CASE("MD5: DeBERTa refuses bad ids, and what it does not implement") {
  const auto model = load_case("deberta_old_regression");
  for (const int64_t id : {-1, 47})
    CHECK_ERROR((*model)({.values = tensor<int64_t>({3, id}, {1, 2})}), message("index ", id));
  CHECK_ERROR((*model)({.values = zeros({1, 33}, DType::i64)}), "max_position_embeddings");
  CHECK_ERROR((*model)({.values = zeros({1, 0}, DType::i64)}), "no tokens");
  CHECK_ERROR(load_case("deberta_masked_lm", {.overrides = {"talking_head=true"}}), "talking_head");
  CHECK_ERROR(load_case("deberta_v2_token_classification", {.overrides = {"conv_kernel_size=2"}}),
              "odd");
}

}  // namespace
}  // namespace encore::test
