#include <sndfile.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include <encore/nn/internal/files.h>
#include <encore/nn/io/audio.h>
#include <encore/nn/io/speech_processor.h>
#include <encore/tests/support/support.h>

namespace encore::io {
namespace {

using Samples = std::vector<float>;

constexpr int pcm = 1, ieee_float = 3, extensible = 0xFFFE;

std::string little_endian(std::initializer_list<int64_t> values, int bytes) {
  std::string text;
  for (const int64_t value : values) {
    for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  }
  return text;
}

std::string chunk(const std::string& name, const std::string& body) {
  return name + little_endian({std::ssize(body)}, 4) + body + std::string(body.size() % 2, '\0');
}

std::string format(int tag, int64_t bits, int64_t channels = 1, int64_t rate = 16'000) {
  std::string body = little_endian({tag, channels}, 2) +
                     little_endian({rate, rate * channels * bits / 8}, 4) +
                     little_endian({channels * bits / 8, bits}, 2);
  if (tag == extensible) {  // the size of the rest, valid bits, speakers, and the GUID of PCM
    body += little_endian({22, bits}, 2) +
            little_endian({4, pcm, 0x00100000, 0xAA000080, 0x719B3800}, 4);
  }
  return chunk("fmt ", body);
}

std::string float_data(const Samples& samples) {
  std::string body;
  for (const float sample : samples) body += little_endian({std::bit_cast<int32_t>(sample)}, 4);
  return chunk("data", body);
}

Samples read_wav(const std::string& chunks) {
  const test::TemporaryFolder folder;
  return read_audio(folder.write("clip.wav", chunk("RIFF", "WAVE" + chunks)), 16'000);
}

/// One second, at half of full scale.
Samples tone(double hertz, int rate) {
  Samples samples(rate);
  for (int i = 0; i < rate; ++i) {
    samples[i] = static_cast<float>(0.5 * std::sin(2 * std::numbers::pi * hertz * i / rate));
  }
  return samples;
}

/// Leaves out the ends, where the filter rings.
float largest_difference(const Samples& a, const Samples& b) {
  REQUIRE(a.size() == b.size());
  float largest = 0;
  for (size_t i = 400; i + 400 < a.size(); ++i) largest = std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

void write_tone(const std::filesystem::path& path, int container_and_codec) {
  SF_INFO info{.samplerate = 48'000, .channels = 1, .format = container_and_codec};
  SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
  REQUIRE(file != nullptr);
  sf_writef_float(file, tone(1000, 48'000).data(), 48'000);
  sf_close(file);
}

TEST_CASE("AU1 channels are averaged") {
  CHECK(read_wav(format(ieee_float, 32, 2) + float_data({0, 0.5, 0, 0.5})) == Samples{0.25, 0.25});
  CHECK(read_wav(format(ieee_float, 32, 3) + float_data({0, 0.5, 1})) == Samples{0.5});
}

TEST_CASE("AU2 other sample rates keep the pitch and do not alias") {
  for (const int rate : {8'000, 44'100}) {
    const Samples read = read_wav(format(ieee_float, 32, 1, rate) + float_data(tone(1000, rate)));
    CHECK(largest_difference(read, tone(1000, 16'000)) < 1e-3);
  }
  const Samples high = resample(tone(10'000, 44'100), 44'100, 16'000);
  CHECK(largest_difference(high, Samples(16'000)) < 0.5 / 100);
  CHECK(resample({}, 8'000, 16'000).empty());
  CHECK_ERROR(resample(high, 0, 16'000), "0 Hz");
}

TEST_CASE("AU3 every WAV layout gives the same samples") {
  const Samples expected{0.5, -1, 0};
  const std::string data = chunk("data", little_endian({0x4000, -0x8000, 0}, 2));
  CHECK(read_wav(format(pcm, 8) + chunk("data", little_endian({192, 0, 128}, 1))) == expected);
  CHECK(read_wav(format(pcm, 16) + data) == expected);
  CHECK(read_wav(format(extensible, 24) +
                 chunk("data", little_endian({0x400000, -0x800000, 0}, 3))) == expected);
  CHECK(read_wav(format(ieee_float, 32) + float_data(expected)) == expected);
  CHECK(read_wav(chunk("JUNK", "1234") + format(pcm, 16) + data) == expected);
  CHECK(read_wav(format(pcm, 16) + chunk("note", "odd") + data) == expected);
  CHECK(read_wav(format(pcm, 16) + data + chunk("LIST", "INFO" + chunk("INAM", "ab"))) == expected);
}

TEST_CASE("compressed audio is read, and a FLAC file cut short is an error") {
  const test::TemporaryFolder folder;
  write_tone(folder / "a.flac", SF_FORMAT_FLAC | SF_FORMAT_PCM_16);
  write_tone(folder / "a.ogg", SF_FORMAT_OGG | SF_FORMAT_VORBIS);
  CHECK(largest_difference(read_audio(folder / "a.flac", 16'000), tone(1000, 16'000)) < 1e-3);
  CHECK(largest_difference(read_audio(folder / "a.ogg", 16'000), tone(1000, 16'000)) < 0.05);
  const std::string whole = internal::read_file(folder / "a.flac");
  CHECK_ERROR(read_audio(folder.write("cut.flac", whole.substr(0, whole.size() / 2)), 16'000),
              "cut.flac is damaged or cut short");
}

TEST_CASE("sizes in an audio header are not trusted") {
  const std::string endless = "data" + little_endian({0xFFFFFFFF}, 4) + little_endian({0x4000}, 2);
  CHECK(read_wav(format(pcm, 16) + endless) == Samples{0.5});
  CHECK_ERROR(read_wav(format(ieee_float, 32, 1, 1) + float_data({0})), "clip.wav: a sample rate");
}

TEST_CASE("bad audio is an error that names the file") {
  const test::TemporaryFolder folder;
  CHECK_ERROR(read_audio(folder / "absent.wav", 16'000), "absent.wav: No such file");
  CHECK_ERROR(read_audio(folder.path(), 16'000), "it is a folder");
  CHECK_ERROR(read_audio(folder.write("text.wav", "these are words"), 16'000), "text.wav as audio");
  CHECK_ERROR(read_wav(format(pcm, 16) + chunk("data", "")), "clip.wav holds no samples");
  for (const float bad : {std::nanf(""), std::numeric_limits<float>::infinity()}) {
    CHECK_ERROR(read_wav(format(ieee_float, 32) + float_data({0, bad})), "clip.wav: sample 1 is");
  }
}

TEST_CASE("a processor reads at its own rate and normalizes") {
  const test::TemporaryFolder folder;
  folder.write("preprocessor_config.json", R"({"sampling_rate": 8000})");
  write_tone(folder / "a.wav", SF_FORMAT_WAV | SF_FORMAT_FLOAT);
  Samples expected = tone(1000, 8'000);
  for (float& sample : expected) sample *= 2 * std::numbers::sqrt2_v<float>;
  CHECK(largest_difference(SpeechProcessor(folder.path()).read(folder / "a.wav"), expected) < 0.01);
}

}  // namespace
}  // namespace encore::io
