#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/internal/settings.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/io/text/ctc_vocabulary.h>
#include <encore/nn/io/text/internal/ctc_decoders.h>

namespace encore::io {
namespace {

std::shared_ptr<const detail::CtcDecoder> read_decoder(const std::filesystem::path& path) {
  if (detail::is_nemo(path)) return detail::NemoFile(path).decoder();
  return detail::has_parakeet_tokenizer(path) ? detail::parakeet_decoder(path)
                                              : detail::wav2vec2_decoder(path);
}

}  // namespace

CtcVocabulary::CtcVocabulary(const std::filesystem::path& folder_or_nemo)
    : decoder_(
          read_decoder(detail::ModelFiles(folder_or_nemo).with(detail::file_groups::tokenizer))) {}

CtcVocabulary::CtcVocabulary(const detail::NemoFile& file) : decoder_(file.decoder()) {}

int64_t CtcVocabulary::size() const { return decoder_->size(); }

int64_t CtcVocabulary::blank() const { return decoder_->blank_id(); }

std::string CtcVocabulary::decode(std::span<const int64_t> frame_ids) const {
  return decoder_->decode(frame_ids);
}

}  // namespace encore::io
