#pragma once

#include <encore/nn/models/model.h>
#include <encore/nn/weights/internal/weight_files.h>

// What only the weights can say of a text encoder. Both are a `Family::fit_to_weights`.

namespace encore::internal {

/// Whether a bare encoder has a pooler, and whether the head for masks is really tied.
nn::Config fit_bert_to_weights(const nn::Config& config, nn::Head head, StoredTensors& stored);
/// Which of DeBERTa's two heads for masks it has, and whether that is really tied.
nn::Config fit_deberta_to_weights(const nn::Config& config, nn::Head head, StoredTensors& stored);

}  // namespace encore::internal
