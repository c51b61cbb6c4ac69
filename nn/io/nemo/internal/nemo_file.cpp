#include <utility>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/weights/internal/weight_source.h>

namespace encore::io::detail {
namespace {

constexpr const char* config_name = "model_config.yaml";

/// Dotted parts as Parakeet spells them, and as NeMo does.
constexpr std::pair<std::string_view, std::string_view> spellings[]{
    {".subsampling.layers.", ".pre_encode.conv."},
    {".subsampling.linear.", ".pre_encode.out."},
    {".q_proj.", ".linear_q."},
    {".k_proj.", ".linear_k."},
    {".v_proj.", ".linear_v."},
    {".o_proj.", ".linear_out."},
    {".relative_k_proj.", ".linear_pos."},
    {".bias_u.", ".pos_bias_u."},
    {".bias_v.", ".pos_bias_v."},
    {".conv.norm.", ".conv.batch_norm."},
    {".ctc_head.", ".decoder.decoder_layers.0."},
};

std::string nemo_name(const std::string& name) {
  std::string dotted = message(".", name, ".");
  for (const auto& [ours, theirs] : spellings) dotted = replace_all(dotted, ours, theirs);
  return dotted.substr(1, dotted.size() - 2);
}

}  // namespace

bool is_nemo(const std::filesystem::path& path) {
  std::error_code ignored;
  return path.extension() == ".nemo" && !std::filesystem::is_directory(path, ignored);
}

NemoFile::NemoFile(const std::filesystem::path& path)
    : archive_(path), config_(archive_.read(config_name), archive_.source(config_name)) {}

LogMel NemoFile::log_mel() const {
  const internal::StoredTensors weights = archive_.weights();
  const auto stored = [&](const std::string& name) {
    const auto found = weights.find("preprocessor.featurizer." + name);
    if (found == weights.end()) return std::vector<float>();
    return found->second.read(cpu()).to(DType::f32).to_vector<float>();
  };
  return config_.log_mel(stored("window"), stored("fb"));
}

std::unique_ptr<nn::Model> NemoFile::model(const nn::LoadOptions& options,
                                           const internal::AdapterFolder* adapter) const {
  const auto open = [&] {
    internal::StoredTensors weights = archive_.weights();
    std::erase_if(weights,
                  [](const auto& entry) { return entry.first.starts_with("preprocessor."); });
    return weights;
  };
  return internal::load_model_from(config_.model(), {archive_.name(), open, nemo_name, adapter},
                                   options);
}

std::shared_ptr<const CtcDecoder> NemoFile::decoder() const {
  const std::string file = config_.tokenizer_file();
  auto decoder = file.empty() ? label_decoder(config_.values().texts("decoder.vocabulary"))
                              : sentencepiece_decoder(archive_.read(file), archive_.source(file));
  if (decoder->size() != config_.classes() + 1) {
    fail(archive_.name(), ": the decoder has ", config_.classes(), " classes, but ",
         file.empty() ? "decoder.vocabulary" : file, " has ", decoder->size() - 1,
         " tokens: save the model with the vocabulary that it was trained on");
  }
  if (!config_.values().text("decoding.strategy", "greedy").starts_with("greedy")) {
    warn(message(archive_.name(),
                 ": its decoding.strategy is not implemented, so a transcript is the best token of "
                 "each frame"));
  }
  return decoder;
}

Files NemoFile::as_files() const {
  decoder();  // for its check of the vocabulary
  const std::string file = config_.tokenizer_file();
  Files files =
      file.empty()
          ? parakeet_letter_files(config_.values().texts("decoder.vocabulary"))
          : parakeet_piece_files(SentencePiece(archive_.read(file), archive_.source(file)));
  files.merge(parakeet_processor_files(log_mel()));
  return files;
}

}  // namespace encore::io::detail
