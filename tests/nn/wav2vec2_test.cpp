#include <cmath>
#include <thread>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

/// The published strides and kernels, and all of the default dropout, at a small width.
nn::Config small(bool large_layout) {
  const auto config = nn::Config::parse(R"({
    "model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"], "vocab_size": 7,
    "hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 4, "intermediate_size": 32,
    "conv_dim": [4, 4, 4, 4, 4, 4, 8], "num_conv_pos_embeddings": 6, "num_conv_pos_embedding_groups": 2,
    "initializer_range": 0.3, "feat_proj_dropout": 0.1, "layerdrop": 0, "mask_time_length": 2})");
  return large_layout ? config.with("feat_extract_norm=layer").with("do_stable_layer_norm=true")
                      : config;
}

nn::StudyResult measure(nn::Model& model, const nn::ModelInput& input, Policy policy) {
  return nn::study(model, [&] { return model(input).loss; },
                   {.policy = policy, .steps = 0, .other_leaves = {input.values}});
}

TEST_CASE("rows of nearly one length share the feature encoder, and get what they would alone") {
  for (const bool large_layout : {false, true}) {
    const auto model = nn::make_model(small(large_layout));
    model->eval();
    model->freeze();
    Lengths lengths;
    for (int64_t row = 0; row < 24; ++row) lengths.push_back(row == 5 ? 500 : 1000 + row * 37 % 90);
    const Tensor audio = mask_by_length(randn({24, 1100}), lengths, NAN);
    struct Convolutions : Observer {
      int count = 0;
      void on_begin(const OpInfo& info) override { count += info.op == "conv1d" ? 1 : 0; }
    } convolutions;
    const nn::ModelOutput all = [&] {
      const Observing observing(convolutions);
      return (*model)({.values = audio, .lengths = lengths});
    }();
    // Seven for each pair and for the short row, at most, and the positional one.
    CHECK(convolutions.count <= 7 * 13 + 1);
    for (int64_t row = 0; row < 24; ++row) {
      const Tensor own = slice(slice(audio, 0, row, row + 1), 1, 0, lengths[row]);
      const Tensor logits = slice(slice(all.logits, 0, row, row + 1), 1, 0, all.lengths[row]);
      CHECK(relative_error(logits, (*model)({.values = own}).logits) < 1e-4);
    }
  }
}

TEST_CASE("a frozen feature encoder makes no node, keeps nothing and is never recomputed") {
  const DefaultDevice dry(meta());
  const nn::Config base = nn::builtin_config("wav2vec2-base").value();
  const auto model = nn::make_model(base);
  model->freeze("feature_extractor");
  const nn::ModelInput input = model->random_input(2, 80000, 60);
  const nn::StudyResult none = measure(*model, input, Policy::none);
  const nn::StudyResult layers = measure(*model, input, Policy::layers);
  // Per layer: four projections and the first feed-forward product, and attention.
  constexpr int64_t frames = 249;
  CHECK(layers.recomputed_flops ==
        12 * (2 * frames) * 768 * (int64_t{2} * (4 * 768 + 3072) + 4 * frames));

  // One convolution of the same span makes the same frames. It is all the same to the tape.
  const int64_t others = memory_stats(meta()).live_bytes;
  const auto shallow = nn::make_model(
      base.with("conv_dim=[512]").with("conv_kernel=[400]").with("conv_stride=[320]"));
  shallow->freeze("feature_extractor");
  const nn::StudyResult same = measure(*shallow, input, Policy::none);
  CHECK(same.tape_nodes == none.tape_nodes);
  CHECK(same.saved_bytes - others + input.values.bytes() == none.saved_bytes);

  input.values.set_requires_grad();
  const nn::StudyResult forced = measure(*model, input, Policy::layers);
  CHECK(forced.tape_nodes > layers.tape_nodes);
  CHECK(forced.recomputed_flops > layers.recomputed_flops);
}

TEST_CASE("under bf16, wav2vec2-base saves at most 0.6 of its activation bytes") {
  const DefaultDevice dry(meta());
  const auto model = nn::make_model(nn::builtin_config("wav2vec2-base").value());
  model->freeze("feature_extractor");
  const nn::ModelInput input = model->random_input(2, 80000, 60);
  const int64_t wide = measure(*model, input, Policy::none).saved_bytes;
  const Autocast guard(DType::bf16);
  const nn::StudyResult low = measure(*model, input, Policy::none);
  CHECK(10 * (low.saved_bytes - low.weight_cast_bytes) <= 6 * wide);
}

TEST_CASE("the wide first layer does not grow with the batch") {
  const DefaultDevice dry(meta());
  const auto model = nn::make_model(nn::builtin_config("wav2vec2-base").value());
  const auto peak = [&](int64_t batch) {
    const nn::ModelInput input{.values = randn({batch, 80000})};
    return nn::study(*model, [&] { return (*model)(input).logits; }, {.backward = false})
        .peak_bytes;
  };
  constexpr int64_t first_layer_of_a_row = int64_t{15999} * 512 * 4;
  CHECK(peak(5) - peak(1) < first_layer_of_a_row / 4);
}

TEST_CASE("an unfrozen feature encoder is checkpointed, and learns from constant audio") {
  const auto model = nn::make_model(small(false));
  const nn::ModelInput input = model->random_input(1, 4000, 2);
  const int64_t unfrozen = measure(*model, input, Policy::layers).saved_bytes;
  {
    const Checkpointing policy(Policy::layers);
    backward((*model)(input).loss);
  }
  CHECK_FALSE(input.values.requires_grad());
  for (const nn::NamedTensor& parameter : model->named_parameters()) {
    if (nn::has_dotted_parts(parameter.name, "feature_extractor"))
      CHECK(any(parameter.tensor.grad()).item<bool>());
  }
  model->freeze("feature_extractor");
  CHECK(measure(*model, input, Policy::layers).saved_bytes == unfrozen);
}

TEST_CASE("MD1: audio shorter than one frame is an error that states the minimum") {
  const auto model = nn::make_model(small(false));
  CHECK((*model)({.values = randn({1, 400})}).logits.shape() == Shape{1, 1, 7});
  for (const int64_t samples : {0, 5, 399})
    CHECK_ERROR((*model)({.values = randn({1, samples})}), "at least 400");
  for (const int64_t samples : {-1, 0, 5, 399}) {
    CHECK_ERROR(
        (*model)({.values = randn({2, 900}), .lengths = {900, samples}}),
        message("row 1 of the audio has ", samples, " samples, but the model needs at least 400"));
  }
  CHECK_ERROR((*model)({.values = randn({1, 900}), .lengths = {901}}), "length 901");
}

TEST_CASE("MD2: SpecAugment's spans stay inside each row, however short") {
  const nn::SpanOptions spans{.probability = 0.05, .span = 10, .least_spans = 2};
  std::vector<bool> ever(50);
  for (int turn = 0; turn < 200; ++turn) {
    const Tensor mask = nn::draw_span_mask({9, 10, 50}, 60, spans, cpu());
    REQUIRE_FALSE(any(mask & !length_mask({9, 10, 50}, 60, cpu())).item<bool>());
    const std::vector<int64_t> counts = sum(mask, 1).to_vector<int64_t>();
    REQUIRE((counts[0] == 0 && counts[1] == 10 && counts[2] > 10 && counts[2] <= 20));
    const std::vector<bool> row = select(mask, 0, 2).to_vector<bool>();
    for (size_t i = 0; i < ever.size(); ++i) ever[i] = ever[i] || row[i];
  }
  CHECK(ever == std::vector(50, true));

  const auto model = nn::make_model(small(false).with("mask_time_length=10"));
  for (Lengths lengths : {Lengths{9}, Lengths{10}, Lengths{50}, Lengths{9, 10, 50}}) {
    for (int64_t& length : lengths) length = 320 * length + 80;
    const Tensor audio = randn({std::ssize(lengths), lengths.back()});
    const Tensor loss =
        (*model)({.values = audio, .lengths = lengths, .targets = Targets(lengths.size(), {1, 2})})
            .loss;
    backward(loss);
    CHECK(std::isfinite(loss.item()));
  }
}

TEST_CASE("MD3: padded rows give their solo logits and gradients, whatever the padding holds") {
  for (const bool large : {false, true}) {
    manual_seed(0);
    const auto model = nn::make_model(small(large));
    model->eval();
    const auto take_gradients = [&] {
      Tensors all;
      for (const Tensor& parameter : model->parameters()) {
        if (parameter.grad().defined()) all.push_back(flatten(parameter.grad()));
      }
      model->zero_grad();
      return concat(all);
    };
    const Tensors clips{randn({4000}), randn({4300})};
    Tensors alone;
    for (const Tensor& clip : clips) {
      const nn::ModelOutput output = (*model)({.values = unsqueeze(clip, 0), .targets = {{1, 2}}});
      backward(output.loss);
      alone.push_back(select(output.logits, 0, 0));
    }
    const Tensor gradients = take_gradients();
    for (const double filler : {0.0, 1e30, double{NAN}}) {
      const Padded audio = pad_rows(clips, filler, 8000);
      const nn::ModelOutput output =
          (*model)({.values = audio.values, .lengths = audio.lengths, .targets = {{1, 2}, {1, 2}}});
      CHECK(output.lengths == Lengths{12, 13});
      for (const int row : {0, 1}) {
        CHECK(relative_error(slice(select(output.logits, 0, row), 0, 0, output.lengths[row]),
                             alone[row]) < 1e-4);
      }
      backward(output.loss);
      CHECK(relative_error(take_gradients(), gradients) < 1e-4);
    }
  }
}

TEST_CASE("MD4, MD5: the model reports rows that cannot fit, and refuses bad labels") {
  const Warnings warnings;
  const auto model = nn::make_model(small(false));
  const Tensor audio = randn({2, 720});
  const nn::ModelOutput output = (*model)({.values = audio, .targets = {{1, 2}, {1, 1}}});
  CHECK(output.infeasible_rows == std::vector<int64_t>{1});
  CHECK(std::isfinite(output.loss.item()));
  CHECK(Warnings::all().size() == 1);
  CHECK_ERROR((*model)({.values = audio, .targets = {{1}, {0}}}), "row 1 has the label 0");
  CHECK_ERROR((*model)({.values = audio, .targets = {{7}, {1}}}), "row 0 has the label 7");
}

TEST_CASE("layerdrop skips layers in training only") {
  const auto model = nn::make_model(small(false).with("layerdrop=1"));
  const nn::ModelInput input{.values = randn({1, 1000}), .output_hidden_states = true};
  const Tensors skipped = (*model)(input).hidden_states;
  CHECK(same_bits(skipped.front(), skipped.back()));
  model->eval();
  const Tensors run = (*model)(input).hidden_states;
  CHECK_FALSE(same_bits(run.front(), run.back()));
}

TEST_CASE("several threads run one model in eval mode") {
  const auto model = nn::make_model(small(true));
  model->eval();
  const nn::ModelInput input{.values = randn({1, 2000})};
  const Tensor expected = (*model)(input).logits;
  Tensors results(3);
  {
    std::vector<std::jthread> threads;
    for (Tensor& result : results) {
      threads.emplace_back([&] {
        const NoGrad no_grad;
        result = (*model)(input).logits;
      });
    }
  }
  for (const Tensor& result : results) CHECK(same_bits(result, expected));
}

}  // namespace
}  // namespace encore::test
