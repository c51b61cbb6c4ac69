#pragma once

#include <encore/nn/io/text/ctc_vocabulary.h>
#include <encore/nn/weights/config.h>

namespace encore::io::detail {

/// How many tokens a CTC model can write.
inline int64_t ctc_outputs(const nn::Config& config) {
  return config.integer("vocab_size",
                        config.text("model_type", "").starts_with("parakeet") ? 1025 : 32);
}

/// The loss takes its blank from the config, and decoding from the tokenizer. This gives the one
/// for both, and warns if the files disagree.
inline int64_t agreed_blank(const nn::Config& config, const CtcVocabulary& vocabulary) {
  const bool is_parakeet = config.text("model_type", "").starts_with("parakeet");
  const int64_t configured = config.integer("pad_token_id", is_parakeet ? 1024 : 0, 0);
  if (configured == vocabulary.blank()) return configured;
  const bool is_usable = vocabulary.blank() < ctc_outputs(config);
  warn(message("the CTC blank is ", configured, " by the config's pad_token_id, but ",
               vocabulary.blank(), " by the tokenizer's pad_token",
               is_usable ? ", which is used; if the model was trained with the config's, "
                         : ", which the model cannot write, so transcripts will show the blanks; ",
               "set pad_token in tokenizer_config.json to token ", configured,
               " of the vocabulary"));
  return is_usable ? vocabulary.blank() : configured;
}

}  // namespace encore::io::detail
