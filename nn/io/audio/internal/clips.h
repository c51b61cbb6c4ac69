#pragma once

#include <span>
#include <vector>

#include <encore/nn/io/audio/speech_processor.h>
#include <encore/nn/models/model.h>

/// Between clips and a CTC model, for transcribing and for training.
namespace encore::io::detail {

void check_long_enough(const AudioClip& clip, int64_t samples, const SpeechProcessor& processor,
                       const nn::Model& model);

/// The padded features of normalised clips, on the CPU.
nn::ModelInput batch_of_clips(const std::vector<std::span<const float>>& clips,
                              const SpeechProcessor& processor, Device device = cpu());

/// The best token of each frame of each row, without the padding.
Targets best_ids(const nn::ModelOutput& output);

}  // namespace encore::io::detail
