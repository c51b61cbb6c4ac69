// T5 beyond its reference cases: its files, its range in fp16, and generating with it.

#include <cmath>

#include <encore/nn/generate/generator.h>
#include <encore/nn/models/t5.h>
#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<int64_t>;

fs::path case_folder(const std::string& name) { return data_path("reference/cases") / name; }

nn::ModelInput example() {
  return {.values = tensor<int64_t>({5, 9, 0, 0, 0, 7, 3, 20, 11, 1}, {2, 5}),
          .lengths = {2, 5},
          .targets = {{4, 8, 1}, {6, 1}}};
}

Tensor parameter(const nn::Module& model, const std::string& name) {
  const std::vector<nn::NamedTensor> all = model.named_parameters();
  const auto found = std::ranges::find(all, name, &nn::NamedTensor::name);
  return found != all.end() ? found->tensor : Tensor();
}

/// The original T5's case, with its config and weights changed.
std::unique_ptr<nn::Model> load_changed(const std::vector<std::string>& settings,
                                        const std::function<void(TensorMap&)>& change) {
  const TemporaryFolder folder;
  nn::Config config = nn::Config::read(case_folder("t5_loss") / "config.json");
  for (const std::string& setting : settings) config = config.with(setting);
  folder.write("config.json", config.to_json());
  TensorMap weights = load_safetensors(case_folder("t5_loss") / "model.safetensors", cpu());
  change(weights);
  save_safetensors(folder / "model.safetensors", weights);
  return nn::load_model(folder.path());
}

TEST_CASE("WF2 a tied file loads, updates its embedding once a step, and saves and reloads") {
  const std::unique_ptr<nn::Model> model = nn::load_model(case_folder("t5_loss"));
  const Tensor shared = parameter(*model, "shared.weight");
  const Tensor before = clone(shared.detach());
  nn::AdamW optimizer(model->parameters(), {.lr = 0.01, .weight_decay = 0});
  backward((*model)(example()).loss);
  optimizer.step();
  // Adam's first step moves a weight by the learning rate.
  CHECK(max(abs(shared - before)).item() == doctest::Approx(0.01).epsilon(1e-4));

  const TemporaryFolder folder;
  folder.write("config.json", model->config().to_json());
  nn::save_weights(*model, folder / "model.safetensors");
  const TensorMap saved = load_safetensors(folder / "model.safetensors", cpu());
  CHECK((saved.contains("shared.weight") && !saved.contains("lm_head.weight")));
  CHECK(same_bits((*nn::load_model(folder.path()))(example()).logits, (*model)(example()).logits));
}

TEST_CASE("WF2 the embedding is found under any of its names, and a different head is kept") {
  const Warnings warnings;
  const auto logits = [](const std::unique_ptr<nn::Model>& model) {
    return (*model)(example()).logits;
  };
  const Tensor plain = logits(nn::load_model(case_folder("t5_loss")));
  const std::vector<std::string> names{"shared.weight", "encoder.embed_tokens.weight",
                                       "decoder.embed_tokens.weight", "lm_head.weight"};
  for (const std::vector<std::string>& kept : {names, {names[2]}, {names[3]}}) {
    const std::unique_ptr<nn::Model> model = load_changed({}, [&](TensorMap& weights) {
      const Tensor table = weights.extract("shared.weight").mapped();
      for (const std::string& name : kept) weights[name] = table;
      weights["decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"] = table;
    });
    CHECK(!parameter(*model, "lm_head.weight").defined());
    CHECK(same_bits(logits(model), plain));
  }

  const auto keep = [](TensorMap&) {};
  const auto add_head = [](TensorMap& weights) {
    weights["lm_head.weight"] = weights.at("shared.weight") * -2;
  };
  const double root = std::sqrt(18.0);
  CHECK(relative_error(logits(load_changed({"scale_decoder_outputs=false"}, keep)), plain * root) <
        1e-5);
  // Without a `scale_decoder_outputs`, untied weights mean no scaling.
  const std::vector<std::string> untied{"tie_word_embeddings=false", "scale_decoder_outputs=null"};
  CHECK(relative_error(logits(load_changed(untied, add_head)), plain * -2 * root) < 1e-5);
  const std::unique_ptr<nn::Model> own = load_changed({}, add_head);
  CHECK(relative_error(logits(own), plain * -2) < 1e-5);
  CHECK(nn::make_model(own->config())->parameter_count() == own->parameter_count());
  CHECK(Warnings::all().empty());
  CHECK_ERROR(load_changed({"tie_word_embeddings=false"}, keep), "lm_head.weight");
}

TEST_CASE("MP6 feed-forward outputs beyond fp16's range leave the loss within 2%") {
  for (const char* name : {"t5_loss", "t5_v1_1_loss"}) {
    const std::unique_ptr<nn::Model> model = nn::load_model(case_folder(name));
    for (const char* weight : {"encoder.block.0.layer.1.DenseReluDense.wo.weight",
                               "decoder.block.0.layer.2.DenseReluDense.wo.weight"}) {
      const NoGrad no_grad;
      parameter(*model, weight).copy_from(parameter(*model, weight) * 2e5);
    }
    nn::ModelInput input = example();
    input.output_hidden_states = true;
    const nn::ModelOutput wide = (*model)(input);
    CHECK(max(abs(wide.hidden_states[1])).item() > 1e5);
    CHECK(max(abs(wide.decoder_hidden_states[1])).item() > 1e5);
    const nn::SequenceGenerator generate(nn::as_encoder_decoder(*model), {.max_new_tokens = 2});
    const double score = generate(input.values, input.lengths)[0][0].score;

    const Autocast half(DType::f16);
    const Tensor loss = (*model)(input).loss;
    CHECK(relative_error(loss, wide.loss) < 0.02);
    backward(loss);
    for (const Tensor& each : model->parameters()) CHECK(std::isfinite(sum(each.grad()).item()));
    CHECK(relative_error({generate(input.values, input.lengths)[0][0].score}, Values{score}) <
          0.02);
  }
}

TEST_CASE("T5 refuses what it cannot take, and names it") {
  const std::unique_ptr<nn::Model> model = nn::load_model(case_folder("t5_loss"));
  const Tensor ids = tensor<int64_t>({3, 4}, {1, 2});
  CHECK_ERROR((*model)({.values = ids + 25}), "29");
  CHECK_ERROR((*model)({.values = ids, .targets = {{2, -1}}}), "token -1");
  CHECK_ERROR((*model)({.values = ids, .targets = {{2}, {2}}}), "2 targets");
  CHECK_ERROR((*model)({.values = ids, .lengths = {0}}), "at least 1");
  CHECK_ERROR((*model)({.values = zeros({1, 2})}), "integer token ids");
  const auto make = [&](const std::string& setting) {
    return nn::make_model(model->config(), {.device = meta(), .overrides = {setting}});
  };
  CHECK_ERROR(make("eos_token_id=29"), "eos_token_id is 29");
  CHECK_ERROR(make("feed_forward_proj=gated-magic"), "feed_forward_proj");
  CHECK_ERROR(make("relative_attention_max_distance=6"), "more than half");
  CHECK_ERROR(nn::as_encoder_decoder(*make(R"(architectures=["T5EncoderModel"])")), "not generate");
}

TEST_CASE("T5's encoder can be a member of a model of one's own") {
  nn::Module owner;
  const nn::T5EncoderModel encoder(&owner, "text",
                                   nn::Config::read(case_folder("t5_loss") / "config.json"));
  CHECK(parameter(owner, "text.shared.weight").size(1) == encoder.width());
  CHECK(encoder({.values = example().values}).last_hidden_state.size(2) == encoder.width());
}

TEST_CASE("BS1 a row's beams are those that it has alone, and score as teacher forcing does") {
  const std::unique_ptr<nn::Model> model = nn::load_model(case_folder("t5_v1_1_beam"));
  const nn::ModelInput input = example();
  for (const double penalty : {0, 1, 2}) {
    const nn::SequenceGenerator generate(
        nn::as_encoder_decoder(*model),
        {.max_new_tokens = 6, .beams = 3, .results = 3, .length_penalty = penalty});
    const auto together = generate(input.values, input.lengths);
    for (int64_t row = 0; row < 2; ++row) {
      const Tensor ids = slice(slice(input.values, 0, row, row + 1), 1, 0, input.lengths[row]);
      const std::vector<nn::Hypothesis> alone = generate(ids)[0];
      REQUIRE((alone.size() == 3 && together[row].size() == 3));
      for (size_t i = 0; i < 3; ++i) {
        CHECK((together[row][i].tokens == alone[i].tokens));
        CHECK(together[row][i].score == doctest::Approx(alone[i].score).epsilon(1e-5));
      }
      const auto length = static_cast<double>(alone[2].tokens.size());
      const double loss = (*model)({.values = ids, .targets = {alone[2].tokens}}).loss.item();
      CHECK(alone[2].score == doctest::Approx(-loss * length / std::pow(length, penalty)));
    }
  }
}

/// Small enough to run a thousand times, with dropout.
std::unique_ptr<nn::Model> smallest() {
  manual_seed(3);
  return nn::make_model(nn::Config::parse(R"({"model_type": "t5", "vocab_size": 24, "d_model": 8,
    "d_kv": 4, "num_heads": 2, "d_ff": 8, "num_layers": 1, "dropout_rate": 0.3})"),
                        {.head = nn::Head::generation});
}

const std::vector<nn::GenerationOptions> each_search{{.max_new_tokens = 2},
                                                     {.max_new_tokens = 2, .beams = 2},
                                                     {.max_new_tokens = 2, .sample = true}};

void check_flat(int calls) {
  const std::unique_ptr<nn::Model> model = smallest();
  const nn::ModelInput input = example();
  const auto call_often = [&](const nn::GenerationOptions& options) {
    const nn::SequenceGenerator generate(nn::as_encoder_decoder(*model), options);
    const int64_t bytes = live_bytes();
    const int64_t nodes = tape_stats().created_nodes;
    const double first = generate(input.values, input.lengths)[0][0].score;
    int changed = 0;
    for (int call = 1; call < calls; ++call) {
      const double score = generate(input.values, input.lengths)[0][0].score;
      changed += live_bytes() != bytes || (!options.sample && score != first) ? 1 : 0;
    }
    CHECK(changed == 0);
    CHECK(tape_stats().created_nodes == nodes);
    CHECK((grad_enabled() && model->is_training() && model->parameters()[0].requires_grad()));
  };
  for (const nn::GenerationOptions& options : each_search) call_often(options);
  const Checkpointing policy(Policy::layers);
  checkpoint([&] {
    call_often(each_search[1]);
    return (*model)(input).loss;
  });
}

TEST_CASE("calls in grad mode and training mode make no node, and leave no byte") { check_flat(3); }
TEST_CASE("nor do a thousand of them" * doctest::test_suite("deep")) { check_flat(1000); }

TEST_CASE("generating within and between training steps changes no weight") {
  const auto train = [](Policy policy, std::optional<DType> dtype, bool generating) {
    const std::unique_ptr<nn::Model> model = smallest();
    const nn::ModelInput input = example();
    nn::AdamW optimizer(model->parameters(), {.lr = 0.01});
    const auto maybe_generate = [&](const nn::GenerationOptions& options) {
      if (generating) nn::SequenceGenerator(nn::as_encoder_decoder(*model), options)(input.values);
    };
    const Checkpointing scope(policy);
    const Autocast precision(dtype);
    for (int step = 0; step < 2; ++step) {
      const Tensor loss = checkpoint([&] {
        maybe_generate(each_search[2]);
        return (*model)(input).loss;
      });
      maybe_generate(each_search[0]);
      backward(loss);
      optimizer.step();
      optimizer.zero_grad();
      maybe_generate(each_search[1]);
    }
    Tensors flat;
    for (const Tensor& each : model->parameters()) flat.push_back(flatten(each.detach()));
    return concat(flat);
  };
  CHECK(same_bits(train(Policy::none, {}, true), train(Policy::none, {}, false)));
  CHECK(same_bits(train(Policy::layers, DType::bf16, true),
                  train(Policy::layers, DType::bf16, false)));
}

TEST_CASE("in bf16 inference, a large head is never cast whole") {
  const auto model = nn::make_model(nn::Config::parse(R"({"model_type": "t5", "vocab_size": 140000,
      "architectures": ["T5ForConditionalGeneration"], "d_model": 32, "d_kv": 4, "num_heads": 2,
      "d_ff": 8, "num_layers": 1})"),
                                    {.device = cpu()});
  model->eval();
  const DefaultDevice here(cpu());
  const Autocast low(DType::bf16);
  const Tensor expected = (*model)(example()).logits.detach();
  const int64_t before = live_bytes();
  reset_peak_memory(cpu());
  const NoGrad off;
  const Tensor logits = (*model)(example()).logits;
  CHECK(memory_stats(cpu()).peak_bytes - before < 140000 * 32 * 2);
  CHECK(same_bits(logits, expected));
}

TEST_CASE("beams share the encoder's keys and values") {
  const std::unique_ptr<nn::Model> model = smallest();
  const auto held = [&](int64_t beams, int64_t length) {
    int64_t bytes = 0;
    const nn::SequenceGenerator generate(
        nn::as_encoder_decoder(*model), {.max_new_tokens = 2, .min_new_tokens = 2, .beams = beams});
    const Tensor ids = full({1, length}, 5, DType::i64);
    generate(ids, {}, [&](const nn::GeneratedToken&) { bytes = live_bytes() - ids.bytes(); });
    return bytes;
  };
  // Thirty more tokens, each with a key and a value of eight floats.
  for (const int64_t beams : {1, 4}) CHECK(held(beams, 40) - held(beams, 10) == 30 * 2 * 8 * 4);
}

}  // namespace
}  // namespace encore::test
