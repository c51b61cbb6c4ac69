#include <encore/nn/io/audio/internal/clips.h>
#include <encore/ops/reduce.h>
#include <encore/ops/sequence.h>

namespace encore::io::detail {

void check_long_enough(const AudioClip& clip, int64_t samples, const SpeechProcessor& processor,
                       const nn::Model& model) {
  const int64_t fewest = processor.samples_for(model.shortest_input());
  if (samples >= fewest) return;
  fail(clip.offset > 0 || clip.duration ? "the segment of " : "", clip.file.string(), " has ",
       samples, " samples at ", processor.sample_rate(), " Hz, but the model needs at least ",
       fewest, ": leave it out, or add silence");
}

nn::ModelInput batch_of_clips(const std::vector<std::span<const float>>& clips,
                              const SpeechProcessor& processor, Device device) {
  Tensors rows;
  rows.reserve(clips.size());
  for (const std::span<const float> clip : clips) rows.push_back(processor.features(clip, device));
  const Padded audio = pad_rows(rows);
  return {.values = audio.values, .lengths = audio.lengths};
}

Targets best_ids(const nn::ModelOutput& output) {
  const std::vector<int64_t> best = argmax(output.logits, -1).to_vector<int64_t>();
  Targets rows;
  for (const int64_t length : output.lengths) {
    const auto first = best.begin() + std::ssize(rows) * output.logits.size(1);
    rows.emplace_back(first, first + length);
  }
  return rows;
}

}  // namespace encore::io::detail
