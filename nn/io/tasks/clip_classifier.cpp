#include <encore/autograd/grad_mode.h>
#include <encore/nn/io/audio/internal/clips.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/tasks/clip_classifier.h>
#include <encore/nn/io/tasks/internal/finite.h>
#include <encore/nn/io/tasks/internal/readouts.h>
#include <encore/ops/join.h>

namespace encore::io {

ClipClassifier::ClipClassifier(const std::filesystem::path& folder, nn::LoadOptions options)
    : processor_(folder) {
  options.head = nn::Head::classification;
  model_ = io::load_model(folder, options);
}

std::vector<float> ClipClassifier::read(const AudioClip& audio) const {
  std::vector<float> samples = processor_.read(audio);
  detail::check_long_enough(audio, std::ssize(samples), processor_, *model_);
  return samples;
}

std::vector<Prediction> ClipClassifier::operator()(
    const std::vector<std::vector<float>>& clips) const {
  if (clips.empty()) return {};
  const NoGrad no_grad;
  const std::vector<std::string> labels = model_->config().labels();
  const nn::ModelInput batch = detail::batch_of_clips({clips.begin(), clips.end()}, processor_);
  std::vector<Prediction> predictions;
  for (const Tensor& logits : unbind(detail::checked_outputs((*model_)(batch).logits)))
    predictions.push_back(detail::read_class(logits.to_vector(), labels, ""));
  return predictions;
}

}  // namespace encore::io
