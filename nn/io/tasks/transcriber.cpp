#include <algorithm>
#include <cmath>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/io/audio/audio.h>
#include <encore/nn/io/audio/internal/clips.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/io/tasks/internal/blank.h>
#include <encore/nn/io/tasks/internal/finite.h>
#include <encore/nn/io/tasks/transcriber.h>

namespace encore::io {
namespace {

nn::LoadOptions with_ctc_head(nn::LoadOptions options) {
  options.head = nn::Head::ctc;
  return options;
}

nn::ModelOutput run(const std::vector<std::span<const float>>& clips,
                    const SpeechProcessor& processor, const nn::Model& model) {
  const NoGrad no_grad;
  nn::ModelOutput output = model(detail::batch_of_clips(clips, processor));
  detail::checked_outputs(output.logits);
  return output;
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
    : model_(nemo ? nemo->model(options) : io::load_model(folder, options)),
      processor_(nemo ? SpeechProcessor(*nemo) : SpeechProcessor(folder)),
      vocabulary_(nemo ? CtcVocabulary(*nemo) : CtcVocabulary(folder)) {
  if (!nemo) detail::agreed_blank(model_->config(), vocabulary_);
}

int64_t Transcriber::samples_in(double seconds) const {
  if (!(seconds >= 1)) fail("a window must be at least 1 second, got ", seconds);
  return std::llround(std::min(seconds, 1e9) * static_cast<double>(processor_.sample_rate()));
}

std::string Transcriber::transcribe(const AudioClip& audio, double window) const {
  constexpr int64_t far = 1 << 28;
  const int64_t frame = std::llround(static_cast<double>(processor_.samples_for(far)) /
                                     static_cast<double>(model_->frames(far)));
  // Windows start on whole frames, so that their frames follow on from each other.
  const int64_t context =
      std::max(samples_in(window) / 10, processor_.samples_for(model_->shortest_input())) / frame +
      1;
  const int64_t size = std::max(samples_in(window), (2 * context + 1) * frame);
  const int64_t hop = size / frame - 2 * context;

  AudioReader reader(audio, processor_.sample_rate());
  std::vector<float> samples = reader.read(size + 1);  // one more shows whether a window follows
  detail::check_long_enough(audio, std::ssize(samples), processor_, *model_);
  std::vector<int64_t> ids;
  for (int64_t skipped = 0;; skipped = context) {
    const bool is_last = std::ssize(samples) <= size;
    std::vector<float> clip(samples.begin(), samples.end() - (is_last ? 0 : 1));
    processor_.normalize(clip);
    std::vector<int64_t> best = detail::best_ids(run({clip}, processor_, *model_))[0];
    if (!is_last) best.resize(context + hop, best.back());
    ids.insert(ids.end(), best.begin() + std::min(skipped, std::ssize(best)), best.end());
    if (is_last) return vocabulary_.decode(ids);
    samples.erase(samples.begin(), samples.begin() + hop * frame);
    const std::vector<float> more = reader.read(hop * frame);
    samples.insert(samples.end(), more.begin(), more.end());
  }
}

std::vector<float> Transcriber::read(const AudioClip& audio) const {
  return *read_at_most(audio, HUGE_VAL);
}

std::optional<std::vector<float>> Transcriber::read_at_most(const AudioClip& audio,
                                                            double seconds) const {
  std::vector<float> samples =
      AudioReader(audio, processor_.sample_rate()).read(samples_in(seconds) + 1);
  if (std::ssize(samples) > samples_in(seconds)) return std::nullopt;
  detail::check_long_enough(audio, std::ssize(samples), processor_, *model_);
  processor_.normalize(samples);
  return samples;
}

std::vector<std::string> Transcriber::operator()(
    const std::vector<std::vector<float>>& clips) const {
  if (clips.empty()) return {};
  std::vector<std::string> texts;
  for (const std::vector<int64_t>& ids :
       detail::best_ids(run({clips.begin(), clips.end()}, processor_, *model_)))
    texts.push_back(vocabulary_.decode(ids));
  return texts;
}

}  // namespace encore::io
