#include <sndfile.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include <encore/nn/internal/files.h>
#include <encore/nn/io/audio/audio.h>
#include <encore/nn/io/audio/speech_processor.h>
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

/// The file's bytes, with the same samples in each channel.
std::string encoded(const Samples& samples, int container_and_codec, int rate = 48'000,
                    int channels = 1) {
  const test::TemporaryFolder folder;
  SF_INFO info{.samplerate = rate, .channels = channels, .format = container_and_codec};
  SNDFILE* file = sf_open((folder / "clip").c_str(), SFM_WRITE, &info);
  REQUIRE(file != nullptr);
  for (const float sample : samples) sf_writef_float(file, Samples(channels, sample).data(), 1);
  sf_close(file);
  return internal::read_file(folder / "clip");
}

constexpr int flac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16, vorbis = SF_FORMAT_OGG | SF_FORMAT_VORBIS,
              opus = SF_FORMAT_OGG | SF_FORMAT_OPUS,
              mp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III,
              wav = SF_FORMAT_WAV | SF_FORMAT_PCM_16, rf64 = SF_FORMAT_RF64 | SF_FORMAT_PCM_16;

Samples read_bytes(const std::string& bytes, const char* name = "clip",
                   AudioReader::Incomplete incomplete = AudioReader::Incomplete::fail) {
  const test::TemporaryFolder folder;
  return AudioReader(folder.write(name, bytes), 16'000, incomplete).read(INT64_MAX);
}

/// It hardly compresses, so a second of it fills several of Ogg's pages.
Samples noise(int count) {
  Samples samples(count);
  std::minstd_rand random;
  for (float& sample : samples) sample = static_cast<float>(random() % 1000) / 1000 - 0.5F;
  return samples;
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

TEST_CASE("every container gives the tone, at any rate and channel count, whatever its name") {
  struct Kind {
    int format, rate, channels;
    float tolerance;
  };
  for (const Kind kind : {Kind{flac, 96'000, 6, 1e-3F},
                          {flac, 11'025, 1, 1e-3F},
                          {rf64, 22'050, 3, 1e-3F},
                          {SF_FORMAT_WAV | SF_FORMAT_ULAW, 8'000, 1, 0.02F},
                          {vorbis, 44'100, 2, 0.05F},
                          {opus, 48'000, 2, 0.05F},
                          {mp3, 44'100, 2, 0.05F},
                          {mp3, 22'050, 1, 0.05F}}) {
    CAPTURE(kind.format);
    const std::string bytes = encoded(tone(1000, kind.rate), kind.format, kind.rate, kind.channels);
    const Samples samples = read_bytes(bytes, "clip.wav");
    CHECK(largest_difference(samples, tone(1000, 16'000)) < kind.tolerance);
    CHECK(read_bytes(bytes, "clip.mp3") == samples);
  }
}

TEST_CASE("tags and padding leave the samples unchanged") {
  const std::string front = std::string("ID3\3\0\0\0\x10\0\0", 10) + std::string(1 << 18, '\0');
  const std::string back = "TAG" + std::string(125, '\0');
  for (const int kind : {mp3, flac}) {
    const std::string bytes = encoded(tone(1000, 48'000), kind);
    CHECK(read_bytes(message(front, bytes, back)) == read_bytes(bytes));
  }
  const std::string bytes = encoded(tone(1000, 48'000), mp3), padding(5000, '\0');
  CHECK(read_bytes(padding + bytes + padding, "clip.MP3") == read_bytes(bytes));
}

TEST_CASE("RW7: an APE tag leaves the samples of every container unchanged") {
  const std::string item =
      little_endian({20'000, 2}, 4) + std::string("Cover") + '\0' + std::string(20'000, '\x91');
  const auto block = [&](int64_t flags) {
    return "APETAGEX" + little_endian({2000, std::ssize(item) + 32, 1, flags, 0, 0}, 4);
  };
  for (const int kind : {wav, rf64, flac, vorbis, opus, mp3}) {
    CAPTURE(kind);
    const std::string bytes = encoded(noise(48'000), kind);
    CHECK(read_bytes(message(bytes, block(0xA0000000), item, block(0x80000000))) ==
          read_bytes(bytes));
  }
}

TEST_CASE("RW2: a segment has the samples of that part of its file") {
  const test::TemporaryFolder folder;
  const Samples sound = noise(160'000);
  std::string streamed = encoded(sound, wav, 16'000, 2);
  streamed.replace(streamed.find("data") + 4, 4, 4, '\0');
  const std::string with_xing = encoded(sound, mp3, 16'000);
  // Opus's decoder only converges on the same samples after a seek.
  const std::vector<std::pair<std::string, float>> files{
      {encoded(sound, wav, 16'000, 2), 0},
      {streamed, 0},
      {encoded(sound, flac, 16'000), 0},
      {encoded(sound, vorbis, 16'000), 1e-6F},
      {encoded(sound, opus, 16'000), 1e-2F},
      {with_xing, 1e-6F},
      {with_xing.substr(with_xing.find("\xFF\xF3", 4)), 1e-6F}};
  for (size_t i = 0; i < files.size(); ++i) {
    const std::filesystem::path file = folder.write("clip", files[i].first);
    const Samples whole = read_audio(file, 16'000);
    for (const int start : {0, 4'640, 70'001, 140'000}) {
      INFO("file ", i, " from sample ", start);
      const Samples part = read_audio({file, start / 16e3, 0.75}, 16'000);
      REQUIRE(part.size() == 12'000);
      float largest = 0;
      for (size_t at = 0; at < part.size(); ++at)
        largest = std::max(largest, std::abs(part[at] - whole[start + at]));
      CHECK(largest <= files[i].second);
    }
    CHECK(read_audio({file, 9}, 16'000).size() == whole.size() - 144'000);
    CHECK_ERROR(read_audio({file, 11}, 16'000), "but its segment runs from 11 s");
  }
  const std::filesystem::path file =
      folder.write("clip", encoded(sound, SF_FORMAT_WAV | SF_FORMAT_FLOAT));
  CHECK(read_audio({file, 1, 1}, 16'000) ==
        resample(std::span(sound).subspan(48'000, 48'000), 48'000, 16'000));
  CHECK_ERROR(read_audio({file, -1}, 16'000), "at least 0");
}

TEST_CASE("an MP3 is read to its end, whatever its first frame suggests") {
  Samples fading = noise(9'600);
  fading.resize(96'000);
  const std::string bytes = encoded(fading, mp3);
  const std::string without_xing = bytes.substr(bytes.find("\xFF\xFB", 4));
  REQUIRE(without_xing.find("Xing") == std::string::npos);
  CHECK(read_bytes(without_xing).size() >= 32'000);
  CHECK(read_bytes(bytes + bytes).size() >= 64'000);
  CHECK_ERROR(read_bytes(bytes + encoded(fading, mp3, 22'050)), "changes its sample rate");
}

TEST_CASE("a WAV file whose writer could not go back to its header is read whole") {
  const std::string body = little_endian({0, 0, 0, 0, 0x4000, -0x8000}, 2);
  const Samples expected{0, 0, 0, 0, 0.5, -1};
  for (const int64_t size : {0L, 0x7FFF0000L, 0x7FFFF000L, 0x80000000L, 0xFFFFFFFFL}) {
    const std::string unknown = little_endian({size}, 4);
    CHECK(read_bytes(message("RIFF", unknown, "WAVE", format(pcm, 16), "data", unknown, body)) ==
          expected);
  }
  const std::string unknown = little_endian({-1}, 4);
  CHECK(read_bytes(message("RF64", unknown, "WAVE", chunk("ds64", std::string(28, '\0')),
                           format(pcm, 16), "data", unknown, body)) == expected);
  CHECK_ERROR(read_wav(format(pcm, 16) + chunk("data", "") + chunk("LIST", "INFO")), "no samples");
}

TEST_CASE("a file that is cut short never passes for a whole one") {
  for (const int kind : {wav, rf64, flac, vorbis, opus, mp3}) {
    CAPTURE(kind);
    const std::string whole = encoded(noise(144'000), kind);
    const std::string cut = whole.substr(0, whole.size() * 2 / 3);
    CHECK_ERROR(read_bytes(cut), "clip is damaged or cut short: copy it again");
    if (kind == flac) continue;  // its decoder fails
    const test::Warnings warnings;
    const Samples part = read_bytes(cut, "clip", AudioReader::Incomplete::warn);
    CHECK(test::Warnings::all().size() == 1);
    REQUIRE(part.size() > 8000);
    CHECK(std::equal(part.begin(), part.begin() + 8000, read_bytes(whole).begin()));
  }
}

TEST_CASE("a file that holds more than is read never passes for a whole one") {
  const std::string link = encoded(noise(48'000), vorbis);
  CHECK_ERROR(read_bytes(link + encoded(noise(48'000), vorbis)), "clip is a chain of recordings");
  const std::string start = encoded(noise(100), wav);
  CHECK_ERROR(read_bytes(start + std::string(1000, '\xF0')), "clip goes on past the length");
  CHECK(read_bytes(start + chunk("LIST", std::string(1000, ' '))) == read_bytes(start));
}

TEST_CASE("what is not audio, or not in a format that is read, is named with its remedy") {
  using namespace std::string_literals;
  CHECK_ERROR(read_bytes("\0\0\0\x1C"s + "ftypM4A isom", "clip.mp3"), "M4A or MP4. Convert it");
  CHECK_ERROR(read_bytes("\x1A\x45\xDF\xA3 and so on", "clip.wav"), "WebM");
  CHECK_ERROR(read_bytes("\0\5\26\7 and so on"s, "._clip.wav"), "macOS's note");
  CHECK_ERROR(read_bytes("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  CHECK_ERROR(read_bytes("these are words", "clip.mp3"), "clip.mp3 as audio");
  CHECK_ERROR(read_bytes(""), "clip is empty");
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
  folder.write("a.wav", encoded(tone(1000, 48'000), SF_FORMAT_WAV | SF_FORMAT_FLOAT));
  Samples expected = tone(1000, 8'000);
  for (float& sample : expected) sample *= 2 * std::numbers::sqrt2_v<float>;
  CHECK(largest_difference(SpeechProcessor(folder.path()).read(folder / "a.wav"), expected) < 0.01);
}

}  // namespace
}  // namespace encore::io
