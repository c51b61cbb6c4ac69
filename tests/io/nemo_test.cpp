// Other forms of a .nemo file, and bad ones, made by changing the reference's.

#include <archive.h>
#include <archive_entry.h>

#include <map>

#include <encore/nn/internal/files.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/tasks/transcriber.h>
#include <encore/tests/io/tar_writer.h>
#include <encore/tests/support/tensors.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using Members = std::map<std::string, std::string>;

fs::path original() { return test::data_path("reference/nemo/striding.nemo"); }

Members unpack(const fs::path& file) {
  const std::unique_ptr<archive, int (*)(archive*)> tar(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(tar.get());
  REQUIRE(archive_read_open_filename(tar.get(), file.c_str(), 4096) == ARCHIVE_OK);
  Members members;
  for (archive_entry* entry = nullptr; archive_read_next_header(tar.get(), &entry) == ARCHIVE_OK;) {
    if (archive_entry_filetype(entry) != AE_IFREG) continue;
    std::string& bytes = members[fs::path(archive_entry_pathname(entry)).filename()];
    bytes.resize(archive_entry_size(entry));
    archive_read_data(tar.get(), bytes.data(), bytes.size());
  }
  return members;
}

/// The reference's members, to change and pack again.
struct Repacker {
  test::TemporaryFolder folder;
  Members members = unpack(original());
  std::string& config = members.at("model_config.yaml");

  fs::path pack() const {
    fs::path file = folder / "changed.nemo";
    test::TarWriter tar(file);
    for (const auto& [name, bytes] : members) tar.add(name, bytes);
    return file;
  }

  void replace(const std::string& from, const std::string& to) {
    REQUIRE(config.find(from) != std::string::npos);
    config = detail::replace_all(config, from, to);
  }

  std::string tokenizer() const {
    for (const auto& member : members) {
      if (member.first.ends_with("_tokenizer.model")) return member.first;
    }
    return {};
  }

  void rename(const std::string& from, const std::string& to) {
    members[to] = members.at(from);
    members.erase(from);
  }
};

std::string text_of(const fs::path& model) {
  const Transcriber transcriber(model);
  return transcriber({transcriber.read(original().parent_path() / "a.wav")}).at(0);
}

TEST_CASE_FIXTURE(Repacker,
                  "an older .nemo file, gzipped and with plain names, gives the same text") {
  replace("nemo:" + tokenizer(), "/somewhere/else/tokenizer.model");
  rename(tokenizer(), "tokenizer.model");
  CHECK(text_of(pack()) == text_of(original()));
}

TEST_CASE_FIXTURE(Repacker, "no name in a .nemo file reaches outside it") {
  const fs::path outside = folder.write("outside.model", members.at(tokenizer()));
  members[folder / "escaped"] = "x";
  replace("nemo:" + tokenizer(), outside);
  CHECK_ERROR(text_of(pack()), "changed.nemo does not hold outside.model");
  CHECK(!fs::exists(folder / "escaped"));

  for (const bool hard : {false, true}) {
    {
      test::TarWriter tar(folder / "linked.nemo");
      for (const auto& [name, bytes] : members) tar.add(name, bytes);
      tar.add_link("outside.model", outside, hard);
    }
    CHECK_ERROR(text_of(folder / "linked.nemo"), "linked.nemo does not hold outside.model");
  }
}

TEST_CASE("NeMo's settings that are not implemented are errors that name the key") {
  const std::pair<std::string, std::string> settings[]{
      {"encoder", "self_attention_model: abs_pos"},
      {"encoder", "att_context_size: [70, 13]"},
      {"encoder", "att_context_size: [[70, 13], [-1, -1]]"},
      {"encoder", "conv_context_size: causal"},
      {"encoder", "causal_downsampling: true"},
      {"encoder", "subsampling: stacking"},
      {"encoder", "subsampling_factor: 6"},
      {"encoder", "conv_norm_type: group_norm4"},
      {"encoder", "untie_biases: false"},
      {"encoder", "feat_out: 7"},
      {"encoder", "reduction: pooling"},
      {"encoder", "newly_invented: 1"},
      {"encoder", "xscaling: 3"},
      {"decoder", "add_blank: false"},
      {"preprocessor", "frame_splicing: 3"},
      {"preprocessor", "exact_pad: true"},
      {"preprocessor", "normalize: {fixed_mean: 0}"},
      {"tokenizer", "custom_tokenizer: {_target_: Other}"}};
  for (const auto& [section, line] : settings) {
    Repacker model;
    model.replace(message("\n", section, ":\n"), message("\n", section, ":\n  ", line, "\n"));
    const std::string key = message(section, ".", line.substr(0, line.find(':')));
    CHECK_ERROR(text_of(model.pack()), "changed.nemo: model_config.yaml: " + key);
  }
}

TEST_CASE("ST4: NeMo's settings for training leave inference alone, and training warns of them") {
  const TensorMap expected =
      load_safetensors(original().parent_path() / "striding.a.safetensors", cpu());
  const std::pair<std::string, std::string> settings[]{
      {"encoder", "stochastic_depth_drop_prob: 0.5"},
      {"encoder", "att_context_size: [[-1, -1], [70, 13]]"},
      {"preprocessor", "dither: 1.0e-05"},
      {"preprocessor", "nb_augmentation_prob: 0.5"},
      {"spec_augment", "time_masks: 10"},
      {"interctc", "loss_weights: [0.3]"}};
  for (const auto& [section, line] : settings) {
    Repacker archive;
    const std::string heading = message("\n", section, ":\n");
    if (archive.config.find(heading) == std::string::npos) archive.config += heading;
    archive.replace(heading, message(heading, "  ", line, "\n"));
    const test::Warnings warnings;
    const auto model = io::load_model(archive.pack());
    const nn::ModelInput input{.values = unsqueeze(expected.at("features"), 0)};
    CHECK(test::relative_error((*model)(input).logits, expected.at("logits")) <= 1e-4);
    CHECK(text_of(archive.pack()) == text_of(original()));
    CHECK(test::Warnings::all().empty());

    model->train();
    for (int step = 0; step < 2; ++step) (*model)(input);
    REQUIRE(test::Warnings::all().size() == 1);
    const std::string key = message(section, ".", line.substr(0, line.find(':')));
    CHECK(test::Warnings::all()[0].find(key) != std::string::npos);
  }
}

TEST_CASE_FIXTURE(Repacker, "NeMo's settings that change no transcript are not refused") {
  replace("\nencoder:\n",
          "\nctc_reduction: none\nencoder:\n  att_context_style: chunked_limited\n");
  CHECK(text_of(pack()) == text_of(original()));
}

TEST_CASE_FIXTURE(Repacker, "a .nemo file that asks for a beam search gets a warning") {
  replace("strategy: greedy_batch", "strategy: flashlight");
  const test::Warnings warnings;
  text_of(pack());
  REQUIRE(test::Warnings::all().size() == 1);
  CHECK(test::Warnings::all()[0].find("decoding.strategy") != std::string::npos);
}

TEST_CASE_FIXTURE(Repacker, "a bad .nemo file is an error that names it and the cause") {
  std::string cause;
  SUBCASE("a transducer") {
    replace("ConvASRDecoder", "RNNTDecoder");
    cause = ": model_config.yaml: decoder._target_";
  }
  SUBCASE("WordPiece") {
    replace("type: bpe", "type: wpe");
    cause = ": model_config.yaml: tokenizer.type";
  }
  SUBCASE("weights of another size") {
    replace("d_model: 12", "d_model: 16");
    cause = ": model_weights.ckpt: tensor 'encoder.pre_encode.";
  }
  SUBCASE("filters of another size") {
    replace("n_fft: 512", "n_fft: 1024");
    cause = ": model_config.yaml: preprocessor: the settings need";
  }
  SUBCASE("no weights") {
    members.erase("model_weights.ckpt");
    cause = " does not hold model_weights.ckpt";
  }
  SUBCASE("broken weights") {
    members["model_weights.ckpt"].resize(1000);
    cause = ": model_weights.ckpt";
  }
  SUBCASE("a broken tokenizer") {
    members[tokenizer()] = "nonsense";
    cause = message(": ", tokenizer(), " is not a SentencePiece model");
  }
  SUBCASE("broken YAML") {
    config = "a: 1\nb: [}";
    cause = ": model_config.yaml, line 2";
  }
  CHECK_ERROR(text_of(pack()), "changed.nemo" + cause);
}

TEST_CASE("a .nemo file that is absent, cut short or no archive is an error") {
  const test::TemporaryFolder folder;
  CHECK_ERROR(io::load_model(folder / "absent.nemo"), "absent.nemo");
  CHECK_ERROR(io::load_model(folder.write("empty.nemo", "")), "empty.nemo");
  CHECK_ERROR(io::load_model(folder.write("page.nemo", "a page")), "page.nemo is not a whole tar");
  const std::string half = internal::read_file(original()).substr(0, fs::file_size(original()) / 2);
  CHECK_ERROR(io::load_model(folder.write("half.nemo", half)), "half.nemo is not a whole tar");
}

TEST_CASE("a .nemo model takes overrides, freezes by NeMo's names, and loads without data") {
  nn::LoadReport report;
  const auto model = io::load_model(
      original(),
      {.device = meta(), .overrides = {"encoder_config.dropout=0.5"}, .report = &report});
  CHECK(model->config().number("encoder_config.dropout", 0) == 0.5);
  nn::freeze_by_stored_names(*model, {"pre_encode"}, report);
  for (const nn::NamedTensor& parameter : model->named_parameters()) {
    CHECK(parameter.tensor.requires_grad() != parameter.name.starts_with("encoder.subsampling."));
  }
}

}  // namespace
}  // namespace encore::io
