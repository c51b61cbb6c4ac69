#include <sndfile.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <mutex>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/audio/internal/sound/decoder.h>
#include <encore/nn/io/audio/internal/sound/headers.h>
#include <encore/nn/io/internal/text.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

[[noreturn]] void fail_format(const fs::path& path, std::string_view reason) {
  if (reason.ends_with('.')) reason.remove_suffix(1);
  fail("cannot read ", path.string(), " as audio: ", reason,
       ". Convert it to WAV, FLAC, Ogg or MP3, as with `ffmpeg -i FILE out.flac`");
}

/// The first `size` bytes of a file, as libsndfile's virtual I/O.
struct FileStart {
  static SF_VIRTUAL_IO calls() {
    static constexpr auto self = [](void* file) -> FileStart& {
      return *static_cast<FileStart*>(file);
    };
    return {.get_filelen = [](void* file) { return self(file).size; },
            .seek =
                [](sf_count_t by, int from, void* file) {
                  FileStart& f = self(file);
                  return f.at = by + (from == SEEK_CUR ? f.at : from == SEEK_END ? f.size : 0);
                },
            .read =
                [](void* to, sf_count_t count, void* file) {
                  FileStart& f = self(file);
                  count = std::max<sf_count_t>(std::min(count, f.size - f.at), 0);
                  count = std::max<sf_count_t>(pread(f.descriptor, to, count, f.at), 0);
                  f.at += count;
                  return count;
                },
            .write = nullptr,
            .tell = [](void* file) { return self(file).at; }};
  }

  int descriptor = -1;
  sf_count_t size = 0, at = 0;
};

/// It never allocates by the header's frame count, which may be anything.
class SndfileDecoder final : public SoundDecoder {
 public:
  SndfileDecoder(fs::path path, bool is_regular, bool is_ogg)
      : path_(std::move(path)), is_regular_(is_regular) {
    if (!stream_) {
      internal::open_file(path_);  // names the cause
      fail_format(path_, "it cannot be opened");
    }
    // libsndfile finds an Ogg file's length in the last page, so it must not see a tag after that.
    if (is_ogg) untagged_ = {descriptor(), size_without_tags(path_)};
    open();
    if (is_regular) wav_ = find_wav_data(path_);
    if (file_ && wav_.fit == WavData::Fit::unsized) reopen_as_raw();
    if (!file_ && wav_.fit == WavData::Fit::longer)
      refusal_ = "it goes on past the length in its header, as joined WAV files do";
    sample_rate = info_.samplerate;
    channels = info_.channels;
  }

  /// Why the file could not be opened; empty if it was.
  const std::string& refusal() const { return refusal_; }

  int64_t read(std::span<float> samples) override {
    const int64_t frames = std::max<int64_t>(
        sf_readf_float(file_.get(), samples.data(), std::ssize(samples) / channels), 0);
    frames_ += frames;
    // After the last frame, an error is only about a tag.
    if (sf_error(file_.get()) != SF_ERR_NO_ERROR && frames_ < info_.frames)
      fail(path_.string(), cut_short);
    return frames;
  }

  bool seek(int64_t frame) override {
    // A length that is not stated is the largest number.
    if (!is_regular_ || info_.seekable == 0 || frame >= info_.frames ||
        info_.frames == SF_COUNT_MAX)
      return false;
    frames_ = sf_seek(file_.get(), frame, SEEK_SET);
    if (frames_ != frame) fail(path_.string(), cut_short);
    return true;
  }

  std::string shortfall() const override {
    if (!is_regular_ || is(SF_FORMAT_RAW)) return {};
    if (wav_.fit == WavData::Fit::shorter) return cut_short;
    if (wav_.fit != WavData::Fit::whole) {
      return " goes on past the length in its header, and only that much is read: mend it with "
             "`ffmpeg -ignore_length 1 -i FILE out.wav`";
    }
    // A FLAC file need not state its length, but an Ogg file's last page does.
    const bool has_length =
        is(SF_FORMAT_OGG) || (is(SF_FORMAT_FLAC) && info_.frames < SF_COUNT_MAX);
    if (has_length && frames_ < info_.frames - sample_rate / 20) return cut_short;
    constexpr int64_t most_trailing_bytes = 1024;
    if (is(SF_FORMAT_OGG) && untagged_.size - untagged_.at > most_trailing_bytes)
      return " is a chain of recordings, and only the first is read: convert it with ffmpeg";
    return {};
  }

 private:
  bool is(int container) const { return (info_.format & SF_FORMAT_TYPEMASK) == container; }
  int descriptor() const { return fileno(stream_.get()); }

  void open() {
    static std::mutex mutex;  // libsndfile keeps the reason for a failed open in a global
    const std::lock_guard lock(mutex);
    if (untagged_.descriptor >= 0) {
      SF_VIRTUAL_IO calls = FileStart::calls();
      file_.reset(sf_open_virtual(&calls, SFM_READ, &info_, &untagged_));
    } else {
      // It gets a descriptor of its own, since some versions close that on failure, asked or not.
      file_.reset(sf_open_fd(dup(descriptor()), SFM_READ, &info_, SF_TRUE));
    }
    if (!file_) refusal_ = sf_strerror(nullptr);
  }

  /// The samples then run to the file's end.
  void reopen_as_raw() {
    SF_INFO raw{.samplerate = info_.samplerate,
                .channels = info_.channels,
                .format = SF_FORMAT_RAW | SF_ENDIAN_LITTLE | (info_.format & SF_FORMAT_SUBMASK)};
    if (sf_format_check(&raw) == 0) return;
    info_ = raw;
    lseek(descriptor(), 0, SEEK_SET);
    open();
    sf_count_t offset = wav_.offset;
    if (!file_ || sf_command(file_.get(), SFC_SET_RAW_START_OFFSET, &offset, sizeof offset) != 0 ||
        sf_seek(file_.get(), 0, SEEK_SET) != 0)
      fail_format(path_, "its header gives no length");
  }

  fs::path path_;
  bool is_regular_;
  std::unique_ptr<FILE, int (*)(FILE*)> stream_{std::fopen(path_.c_str(), "rbe"), std::fclose};
  FileStart untagged_;
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
  SF_INFO info_{};
  WavData wav_;
  std::string refusal_;
  int64_t frames_ = 0;
};

/// Zero where no MPEG frame starts; AAC's frames give 4.
int mpeg_layer(std::string_view start) {
  const bool is_frame = start.size() > 1 && start[0] == '\xFF' && (start[1] & 0xE0) == 0xE0;
  return is_frame ? 4 - (start[1] >> 1 & 3) : 0;
}

void refuse_known_kinds(const fs::path& path, std::string_view start) {
  if (start.find("ftyp") == 4) fail_format(path, "it is M4A or MP4");
  if (mpeg_layer(start) == 4) fail_format(path, "it is AAC");
  if (start.starts_with("\x1A\x45\xDF\xA3")) fail_format(path, "it is WebM or Matroska");
  if (start.starts_with("\x30\x26\xB2\x75")) fail_format(path, "it is WMA");
  if (start.starts_with("\0\5\26\7"sv))
    fail(path.string(), " is macOS's note about another file, not audio: leave it out");
}

}  // namespace

std::unique_ptr<SoundDecoder> open_sound(const fs::path& path) {
  internal::check_download(path);
  std::error_code ignored;
  if (fs::is_directory(path, ignored))
    fail("cannot read ", path.string(), ": it is a folder; name the audio files in it");
  const bool is_regular = fs::is_regular_file(path, ignored);  // a pipe can be read only once
  const std::string start = is_regular ? signature_of(path) : "";
  refuse_known_kinds(path, start);
  std::string refusal = "it has no whole frame";
  if (mpeg_layer(start) == 0) {
    auto decoder = std::make_unique<SndfileDecoder>(path == "-" ? "/dev/stdin" : path, is_regular,
                                                    start.starts_with("OggS"));
    if (decoder->refusal().empty()) return decoder;
    refusal = decoder->refusal();
    if (!is_regular) {
      fail("cannot read ", path.string(), " as audio: ", refusal,
           " A pipe must carry WAV, Ogg or MP3; save anything else to a file first");
    }
    // An MP3 may start with padding, or in the middle of a frame.
    if (fold_case(path.extension().string()) != ".mp3") fail_format(path, refusal);
  }
  std::unique_ptr<SoundDecoder> mp3 = open_mp3(path);
  if (!mp3) fail_format(path, refusal);
  return mp3;
}

}  // namespace encore::io::detail
