// One vector for each clip, from float buffers of 16 kHz audio.
//
//   speech_embeddings [MODEL_FOLDER]
//
// Without a folder it uses a small Wav2Vec2 with random weights.

#include <cmath>
#include <iostream>
#include <numbers>
#include <vector>

#include <encore/encore.h>

using namespace encore;

std::vector<float> tone(double hertz, size_t samples) {
  std::vector<float> buffer(samples);
  for (size_t i = 0; i < samples; ++i) {
    buffer[i] = float(std::sin(2 * std::numbers::pi * hertz * double(i) / 16000));
  }
  return buffer;
}

/// [clips, width]: the mean of each clip's own frames.
Tensor embed(const nn::Model& model, const std::vector<std::vector<float>>& clips) {
  const NoGrad no_grad;
  Tensors rows;
  // Most Wav2Vec2 models expect each clip to have zero mean and unit variance.
  for (const std::vector<float>& clip : clips)
    rows.push_back(layer_norm(tensor(clip), {}, {}, 1e-7));
  const Padded audio = pad_rows(rows);
  const nn::ModelOutput output = model({.values = audio.values, .lengths = audio.lengths});
  return mean_by_length(output.last_hidden_state, output.lengths);
}

int main(int argc, char** argv) try {
  const auto small = nn::Config::parse(R"({"model_type": "wav2vec2", "hidden_size": 96,
                                           "num_hidden_layers": 2, "intermediate_size": 192})");
  const auto model =
      argc > 1 ? nn::load_model(argv[1], {.head = nn::Head::none}) : nn::make_model(small);
  model->eval();

  const std::vector<std::vector<float>> clips{tone(220, 16000), tone(880, 9000)};
  const Tensor embeddings = embed(*model, clips);
  std::cout << embeddings << "\n";

  const bool same = allclose(slice(embeddings, 0, 1), embed(*model, {clips[1]}), 1e-4, 1e-4);
  std::cout << "the padded clip gives " << (same ? "the same" : "ANOTHER") << " vector alone\n";
  return same ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
