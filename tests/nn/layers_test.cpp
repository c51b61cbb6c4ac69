// The recurrent and transformer layers, against what tests/reference/make_layers.py recorded.

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

const Lengths lengths{37, 5, 33};

void check_against_pytorch(const std::string& name, nn::Module& layer,
                           const std::function<Tensors(const Tensor&)>& run) {
  CAPTURE(name);
  nn::load_weights(layer, data_path("reference/layers/" + name + ".weights.safetensors"));
  const TensorMap expected =
      load_safetensors(data_path("reference/layers/" + name + ".expected.safetensors"));
  const Tensor x = expected.at("x").to(default_device()).detach().set_requires_grad();
  Tensors losses;
  for (const Tensor& result : run(x)) {
    const Tensor& wanted = expected.at(message("result.", losses.size()));
    CHECK(result.shape() == wanted.shape());
    CHECK(relative_error(result, wanted) < 1e-5);
    losses.push_back(sum(sin(result)));
  }
  backward(sum(stack(losses)));
  CHECK(relative_error(x.grad(), expected.at("grad.x")) < 2e-5);
  for (const nn::NamedTensor& weight : layer.named_parameters())
    CHECK_MESSAGE(relative_error(weight.tensor.grad(), expected.at("grad." + weight.name)) < 2e-5,
                  weight.name);
}

TEST_CASE("an LSTM and a GRU load PyTorch's weights, and give its results and gradients") {
  nn::LSTM lstm(4, 3, {.num_layers = 2, .bidirectional = true});
  check_against_pytorch("lstm", lstm, [&](const Tensor& x) {
    const Tensor start = reshape(linspace(-1, 1, 36), {4, 3, 3});
    const auto [output, hidden, cell] =
        lstm(mask_by_length(x, lengths, NAN), {start, -2 * start, lengths});
    return Tensors{output, hidden, cell};
  });
  nn::LSTM bare(4, 3, {.bias = false});
  check_against_pytorch("lstm_no_bias", bare,
                        [&](const Tensor& x) { return Tensors{bare(x).output}; });
  nn::GRU gru(4, 3, {.num_layers = 2, .bidirectional = true});
  check_against_pytorch("gru", gru, [&](const Tensor& x) {
    const auto [output, hidden] = gru(x);
    return Tensors{output, hidden};
  });
}

TEST_CASE("TransformerEncoderLayer, ConvTranspose1d and rotary match PyTorch and transformers") {
  nn::TransformerEncoderLayer plain(4, 2, {.dim_feedforward = 6, .dropout = 0});
  check_against_pytorch("encoder", plain,
                        [&](const Tensor& x) { return Tensors{plain(x, {lengths})}; });
  nn::TransformerEncoderLayer first(4, 2,
                                    {.dim_feedforward = 6, .activation = gelu, .norm_first = true});
  first.eval();
  check_against_pytorch("encoder_norm_first", first,
                        [&](const Tensor& x) { return Tensors{first(x, {lengths})}; });
  nn::ConvTranspose1d up(4, 2, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2});
  check_against_pytorch("conv_transpose", up, [&](const Tensor& x) { return Tensors{up(x)}; });
  nn::Module none;
  check_against_pytorch("rotary", none, [](const Tensor& x) { return Tensors{rotary(x)}; });
}

template <class Layer>
nn::StudyResult study_of(Policy policy, std::optional<DType> precision) {
  manual_seed(0);
  Layer layer(8, 8, {.num_layers = 2, .dropout = 0.1});
  const Tensor x = randn({3, 200, 8});
  const auto loss = [&] {
    const Autocast mixed(precision);
    return mean(square(layer(x, {.lengths = {200, 0, 170}}).output));
  };
  return nn::study(layer, loss, {.policy = policy, .steps = 0});
}

TEST_CASE_TEMPLATE(
    "a budget redoes a recurrent layer's steps, with the same bits and an exact dry run", Layer,
    nn::LSTM, nn::GRU) {
  if (default_device() != cpu())
    return;  // thousands of launches, which the test devices make slowly
  for (const std::optional<DType> precision : {std::optional<DType>(), {DType::bf16}}) {
    const nn::StudyResult plain = study_of<Layer>(Policy::none, precision);
    const Policy budget = Policy::budget(plain.peak_bytes / 2);
    const nn::StudyResult tight = study_of<Layer>(budget, precision);
    CHECK(tight.peak_bytes <= plain.peak_bytes / 2);
    CHECK(tight.recomputed_flops <= 1.5 * static_cast<double>(tight.forward_flops));
    CHECK(tight.gradient_digest == plain.gradient_digest);
    const DefaultDevice there(meta());
    check_predicts(study_of<Layer>(budget, precision), tight);
  }
}

TEST_CASE("a recurrent layer keeps a half dtype, and says what does not fit") {
  nn::Module model;
  nn::GRU gru(&model, "gru", 4, 3, {.num_layers = 2});
  CHECK_ERROR(gru(ones({2, 4})), "GRU: expected [batch, time, 4]");
  CHECK_ERROR(gru(ones({2, 5, 4}), {.hidden = ones({2, 3})}), "which is [2, 2, 3] (in gru)");
  CHECK_ERROR(gru(ones({2, 5, 4}), {.cell = ones({2, 2, 3})}), "no cell state");
  CHECK_ERROR(gru(ones({2, 5, 4}), {.lengths = {6, 1}}), "row 0 has length 6");
  const Tensor x = randn({2, 5, 4}), expected = gru(x).output;
  model.to(DType::bf16);
  const Tensor narrow = gru(x.to(DType::bf16)).output;
  CHECK(narrow.dtype() == DType::bf16);
  CHECK(relative_error(narrow, expected) < 3e-2);
}

TEST_CASE("MultiheadAttention with grouped keys, a window and rotary positions is those ops") {
  const nn::MultiheadAttention layer(16, 4, {.key_heads = 2, .window = 1, .rotary_base = 50});
  const Tensor x = randn({2, 5, 16}), places = arange(5);
  const auto for_each_head = [](const Tensor& y) {
    return flatten(repeat_interleave(reshape(y, {2, 5, 2, 4}), 2, 2), 2);
  };
  const Tensor mixed =
      attention(rotary(layer.q_proj(x), {4, 50}), rotary(for_each_head(layer.k_proj(x)), {4, 50}),
                for_each_head(layer.v_proj(x)),
                {.heads = 4, .bias = where(abs(places - unsqueeze(places, 1)) <= 1, 0, -INFINITY)});
  CHECK(relative_error(layer(x), layer.out_proj(mixed)) < 1e-5);
  CHECK_ERROR(nn::MultiheadAttention(16, 4, {.key_heads = 3}), "3 key_heads do not divide 4");
}

}  // namespace
}  // namespace encore::test
