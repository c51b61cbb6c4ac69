#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/io/internal/nemo_file.h>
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

Transcriber::Transcriber(const std::filesystem::path& folder_or_nemo, nn::LoadOptions options)
    : Transcriber(folder_or_nemo,
                  detail::is_nemo(folder_or_nemo)
                      ? std::make_unique<detail::NemoFile>(folder_or_nemo)
                      : nullptr,
                  with_ctc_head(std::move(options))) {}

Transcriber::Transcriber(const std::filesystem::path& folder,
                         const std::unique_ptr<detail::NemoFile>& nemo,
                         const nn::LoadOptions& options)
    : model_(nemo ? nemo->model(options) : nn::load_model(folder, options)),
      processor_(nemo ? SpeechProcessor(*nemo) : SpeechProcessor(folder)),
      vocabulary_(nemo ? CtcVocabulary(*nemo) : CtcVocabulary(folder)) {}

std::vector<float> Transcriber::read(const std::filesystem::path& audio_file) const {
  std::vector<float> samples = processor_.read(audio_file);
  const int64_t fewest = processor_.samples_for(model_->shortest_input());
  if (std::ssize(samples) < fewest) {
    fail(audio_file.string(), " has ", samples.size(), " samples at ", processor_.sample_rate(),
         " Hz, but the model needs at least ", fewest, ": leave it out, or add silence");
  }
  return samples;
}

std::vector<std::string> Transcriber::operator()(
    const std::vector<std::vector<float>>& clips) const {
  if (clips.empty()) return {};
  const NoGrad no_grad;
  Tensors rows;
  rows.reserve(clips.size());
  for (const std::vector<float>& clip : clips) rows.push_back(processor_.features(clip, cpu()));
  const Padded audio = pad_rows(rows);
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
