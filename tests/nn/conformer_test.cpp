#include <cmath>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

nn::Config small(const std::string& subsampling = "dw_striding") {
  return nn::Config::parse(R"({
    "model_type": "parakeet_ctc", "architectures": ["ParakeetForCTC"], "vocab_size": 7, "pad_token_id": 6,
    "encoder_config": {
      "hidden_size": 12, "num_attention_heads": 2, "num_hidden_layers": 3, "intermediate_size": 16,
      "conv_kernel_size": 5, "num_mel_bins": 10, "subsampling_factor": 4, "subsampling_conv_channels": 3,
      "initializer_range": 0.3, "layerdrop": 0, "residual_dropout": 0.1, "dropout_positions": 0.1}})")
      .with("subsampling=" + subsampling);
}

Tensor flat_buffers(const nn::Module& module) {
  Tensors all;
  for (const nn::NamedTensor& entry : module.state()) {
    if (entry.is_buffer) all.push_back(flatten(entry.tensor));
  }
  return concat(all);
}

TEST_CASE("CK3: a checkpointed BatchNorm updates its statistics once") {
  const nn::BatchNorm norm(1);
  const Tensor loss = checkpoint([&] { return sum(exp(norm(tensor({1, 3}, {2, 1})))); });
  CHECK_VALUES(flat_buffers(norm), 0.2, 1.1, 1);
  const TapeStats before = tape_stats();
  backward(loss);
  CHECK((tape_stats() - before).replayed_nodes > 0);
  CHECK_VALUES(flat_buffers(norm), 0.2, 1.1, 1);
  CHECK_ERROR(norm(ones({1, 1})), "at least 2 frames");
}

TEST_CASE("MD3: training-mode BatchNorm ignores padding") {
  nn::BatchNorm norm(1, {.epsilon = 0});
  const Tensor x = tensor({1, NAN, 3, NAN}, {2, 2, 1});
  CHECK_VALUES(norm(x, {1, 1}), -1, 0, 1, 0);
  CHECK_VALUES(flat_buffers(norm), 0.2, 1.1, 1);
  norm.eval();
  CHECK_VALUES(norm(tensor({1.3}, {1, 1})), std::sqrt(1.1));
  CHECK_VALUES(flat_buffers(norm), 0.2, 1.1, 1);
}

TEST_CASE("MD3: a Conformer's padded rows give their solo logits, whatever the padding holds") {
  for (const char* subsampling : {"dw_striding", "striding"}) {
    manual_seed(0);
    const auto model = nn::make_model(small(subsampling));
    const Tensors clips{randn({41, 10}), randn({43, 10}), randn({1, 10})};
    const auto run = [&](double filler, int64_t time) {
      const Padded features = pad_rows(clips, filler, time);
      return (*model)(
          {.values = features.values, .lengths = features.lengths, .targets = {{1}, {2, 3}, {}}});
    };
    model->eval();
    for (const double filler : {0.0, 1e30, double{NAN}}) {
      const nn::ModelOutput output = run(filler, 80);
      CHECK(output.lengths == Lengths{11, 11, 1});
      for (const int row : {0, 1, 2}) {
        const Tensor alone = (*model)({.values = unsqueeze(clips[row], 0)}).logits;
        CHECK(relative_error(slice(select(output.logits, 0, row), 0, 0, output.lengths[row]),
                             squeeze(alone, 0)) < 1e-4);
      }
    }
  }
}

TEST_CASE("MD3: in training, more padding changes neither gradients nor statistics") {
  nn::Config config = small();
  for (const char* key : {"dropout", "dropout_positions", "activation_dropout", "attention_dropout",
                          "residual_dropout"}) {
    config = config.with(message(key, "=0"));
  }
  const auto train = [&](double filler, int64_t time) {
    manual_seed(0);
    const auto model = nn::make_model(config);
    const Padded features = pad_rows({randn({41, 10}), randn({22, 10})}, filler, time);
    const Tensor loss =
        (*model)({.values = features.values, .lengths = features.lengths, .targets = {{1}, {2, 3}}})
            .loss;
    Tensors grads = grad(loss, model->parameters());
    for (Tensor& each : grads) each = flatten(each);
    return std::pair(concat(grads), flat_buffers(*model));
  };
  const auto tight = train(0, 0);
  const auto loose = train(NAN, 90);
  CHECK(relative_error(loose.first, tight.first) < 1e-4);
  CHECK(relative_error(loose.second, tight.second) < 1e-4);
}

TEST_CASE(
    "a Conformer's policies agree, statistics included, and dry runs are exact, in each "
    "precision") {
  for (const std::optional<DType> dtype : {std::optional<DType>(), {DType::bf16}, {DType::f16}}) {
    const auto run = [&](Device device, Policy policy) {
      manual_seed(0);
      const auto model = nn::make_model(small(dtype == DType::f16 ? "striding" : "dw_striding"),
                                        {.device = device});
      nn::ModelInput input = model->random_input(2, 37, 2);
      input.lengths = {37, 20};
      const Autocast precision(dtype);
      const nn::StudyResult result =
          nn::study(*model, [&] { return (*model)(input).loss; }, {.policy = policy, .steps = 0});
      return std::pair(result,
                       device == meta() ? std::vector<float>() : flat_buffers(*model).to_vector());
    };
    const auto plain = run(default_device(), Policy::none);
    for (const Policy policy : all_policies) {
      const auto other = run(default_device(), policy);
      CHECK(other.first.gradient_digest == plain.first.gradient_digest);
      CHECK(other.second == plain.second);
      CHECK((other.first.saved_bytes < plain.first.saved_bytes) == (policy != Policy::none));
      check_predicts(run(meta(), policy).first, other.first);
    }
  }
}

TEST_CASE("under bf16 the subsampling runs in f32, even on bf16 input, unless its island is off") {
  for (const bool island : {true, false}) {
    const auto model = nn::make_model(island ? small() : small().with("fp32_subsampling=false"));
    for (const DType given : {DType::f32, DType::bf16}) {
      model->train(given == DType::f32);
      const Tensor features = randn({2, 20, 10}, given);
      const Autocast guard(DType::bf16);
      int subsampling = 0;
      int blocks = 0;
      for (const nn::ModuleDtypes& row :
           nn::trace_dtypes(*model, [&] { (*model)({.values = features}); })) {
        CAPTURE(row.module);
        const bool front = row.module.starts_with("encoder.subsampling");
        if (!front && !row.module.starts_with("encoder.layers")) continue;
        const DType expected = front && island ? DType::f32 : DType::bf16;
        CHECK(row.input == expected);
        CHECK(row.output == expected);
        if (!row.weight) continue;
        CHECK(row.weight == (row.module.find("norm") != std::string::npos ? DType::f32 : expected));
        ++(front ? subsampling : blocks);
      }
      CHECK(subsampling == 4);
      CHECK(blocks == 3 * 19);
    }
  }
}

TEST_CASE("the trace follows a user's own module, and says where casts happen") {
  struct Own : nn::Module {
    nn::Embedding tokens{this, "tokens", 3, 4};
    nn::Linear head{this, "head", 4, 2};
  } own;
  const Autocast guard(DType::f16);
  const std::vector<nn::ModuleDtypes> rows =
      nn::trace_dtypes(own, [&] { exp(own.head(own.tokens(arange(3)))); });
  REQUIRE(rows.size() == 2);
  CHECK((rows[0].module == "tokens" && !rows[0].input && rows[0].output == DType::f32));
  CHECK(rows[1].casts ==
        std::vector<std::string>{"weight: f32 to f16", "input: f32 to f16", "exp: f16 to f32"});
}

TEST_CASE("a Conformer refuses what it does not implement, and input that does not fit") {
  for (const std::string setting :
       {"subsampling=vggnet", "conv_kernel_size=4", "num_key_value_heads=1", "subsampling_factor=6",
        "conv_norm=group"}) {
    CHECK_ERROR(nn::make_model(small().with(setting)), setting.substr(0, setting.find('=')));
  }
  const auto model = nn::make_model(small());
  CHECK_ERROR((*model)({.values = ones({1, 10, 20})}), "[batch, frames, 10]");
  CHECK_ERROR((*model)({.values = ones({2, 9, 10}), .lengths = {9, 0}}),
              "row 1 of the features has 0 frames");
}

}  // namespace
}  // namespace encore::test
