#include <encore/nn/generate/encoder_decoder.h>
#include <encore/nn/models/model.h>

namespace encore::nn {

const EncoderDecoder& as_encoder_decoder(const Model& model) {
  const auto* found = dynamic_cast<const EncoderDecoder*>(&model);
  if (found == nullptr) {
    model.config().reject("architectures",
                          "the model does not generate; use one with a decoder, such as T5");
  }
  return *found;
}

}  // namespace encore::nn
