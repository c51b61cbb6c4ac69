#include <sndfile.h>

#include <cmath>

#include <encore/autograd/observer.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/tasks/transcriber.h>
#include <encore/nn/weights/safetensors.h>
#include <encore/tests/support/tensors.h>

namespace encore::io {
namespace {

/// A model whose frames depend only on the samples near them, so windows must change nothing.
struct ShortSighted {
  ShortSighted() {
    const auto source = test::data_path("reference/cases/wav2vec2_large_ctc");
    TensorMap weights = load_safetensors(source / "model.safetensors", cpu());
    for (auto& [name, value] : weights) {
      if (name.ends_with("out_proj.weight")) value = zeros(value.shape(), value.dtype(), cpu());
    }
    save_safetensors(folder / "model.safetensors", weights);
    folder.write("config.json", internal::read_file(source / "config.json"));
    folder.write("preprocessor_config.json", R"({"do_normalize": false, "sampling_rate": 4000})");
    std::string ids = R"({"<pad>": 0)";
    for (int id = 1; id < 13; ++id) ids += message(", \"", static_cast<char>('a' + id), "\": ", id);
    folder.write("vocab.json", ids + "}");
  }

  std::filesystem::path clip(int samples) const {
    SF_INFO info{.samplerate = 11'025, .channels = 1, .format = SF_FORMAT_WAV | SF_FORMAT_PCM_16};
    SNDFILE* file = sf_open((folder / "clip.wav").c_str(), SFM_WRITE, &info);
    std::vector<double> chirp(samples);
    for (int i = 0; i < samples; ++i) chirp[i] = 0.5 * std::sin(0.4 * i * i / samples);
    sf_writef_double(file, chirp.data(), samples);
    sf_close(file);
    return folder / "clip.wav";
  }

  test::TemporaryFolder folder;
};

struct FlopCounter final : Observer {
  void on_end(const OpInfo& /*op*/, int64_t flops) override { total += flops; }
  int64_t total = 0;
};

TEST_CASE_FIXTURE(ShortSighted, "windows lose and double no frame, wherever the file ends") {
  const Transcriber transcriber(folder.path());
  for (const int samples : {11'025, 11'030, 19'800, 19'900, 40'000}) {
    const std::string whole = transcriber.transcribe(clip(samples));
    CHECK(whole.size() > 20);
    CHECK(transcriber.transcribe(clip(samples), 1) == whole);
  }
}

TEST_CASE_FIXTURE(ShortSighted, "the work grows in line with a recording's length") {
  const Transcriber transcriber(folder.path());
  const auto flops = [&](int seconds) {
    FlopCounter counter;
    const Observing observing(counter);
    transcriber.transcribe(clip(seconds * 11'025), 1);
    return static_cast<double>(counter.total);
  };
  CHECK(flops(40) / flops(10) == doctest::Approx(4).epsilon(0.05));
}

}  // namespace
}  // namespace encore::io
