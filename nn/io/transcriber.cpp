#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/io/transcriber.h>
#include <encore/ops/reduce.h>
#include <encore/ops/sequence.h>

namespace encore::io {
namespace {

nn::LoadOptions with_ctc_head(nn::LoadOptions options) {
  options.head = nn::Head::ctc;
  return options;
}

}  // namespace

Transcriber::Transcriber(const std::filesystem::path& model_folder, nn::LoadOptions options)
    : model_(nn::load_model(model_folder, with_ctc_head(std::move(options)))),
      processor_(model_folder),
      vocabulary_(model_folder) {}

std::vector<float> Transcriber::read(const std::filesystem::path& audio_file) const {
  std::vector<float> samples = processor_.read(audio_file);
  if (std::ssize(samples) < model_->shortest_input()) {
    fail(audio_file.string(), " has ", samples.size(), " samples at ", processor_.sample_rate(),
         " Hz, but the model needs at least ", model_->shortest_input(),
         ": leave it out, or add silence");
  }
  return samples;
}

std::vector<std::string> Transcriber::operator()(
    const std::vector<std::vector<float>>& clips) const {
  if (clips.empty()) return {};
  const NoGrad no_grad;
  const Padded audio = pad_rows(clips, 0, model_->device());
  const nn::ModelOutput output = (*model_)({.values = audio.values, .lengths = audio.lengths});
  const std::vector<int64_t> best = argmax(output.logits, -1).to_vector<int64_t>();
  std::vector<std::string> texts;
  for (size_t row = 0; row < clips.size(); ++row) {
    texts.push_back(vocabulary_.decode(
        std::span(best).subspan(row * output.logits.size(1), output.lengths[row])));
  }
  return texts;
}

}  // namespace encore::io
