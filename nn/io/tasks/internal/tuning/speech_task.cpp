#include <algorithm>
#include <cstdlib>

#include <encore/core/parallel.h>
#include <encore/nn/io/audio/audio.h>
#include <encore/nn/io/audio/internal/clips.h>
#include <encore/nn/io/audio/internal/sound/decoder.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tasks/internal/tuning/speech_task.h>

namespace encore::io::detail {

namespace fs = std::filesystem;

TrialFolder::TrialFolder(const Files& files) {
  std::string name = fs::temp_directory_path() / "encore-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) fail("cannot make ", name, ": set TMPDIR to a folder");
  path_ = name;
  write_files(files, path_);
}

TrialFolder::~TrialFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

SpeechTask::SpeechTask(const TuningRequest& request, const Column& wanted, std::string_view lack)
    : wanted_name_(wanted.names[0]) {
  const auto read = [&](const TableText& manifest) {
    std::vector<SpeechRow> some = clip_rows(manifest, wanted, request.options.columns);
    if (std::ranges::none_of(some, [](const SpeechRow& row) { return row.text.has_value(); })) {
      fail(manifest.path.string(), " has no ", lack, ", or pick one with `columns[\"", wanted_name_,
           R"("] = "NAME"`)");
    }
    return some;
  };
  listed = read(request.data);
  if (!request.eval.path.empty()) held_out_ = read(request.eval);
}

Files SpeechTask::processor_files(const TuningRequest& request) {
  const SpeechProcessor check(request.source.path());
  Files found = request.source.read(file_groups::processor);
  if (!found.empty()) return found;
  if (request.config.text("model_type", "").starts_with("parakeet"))
    return parakeet_processor_files(LogMel());
  return wav2vec2_processor_files(request.config.text("feat_extract_norm", "") == "layer");
}

void SpeechTask::check_rows(const TuningRequest& request,
                            const std::function<void(Example&)>& encode,
                            const std::function<void(const TableText&)>& after_table) {
  processor.emplace(TrialFolder(files).path());
  rows = checked(listed, request.data, request, encode);
  if (after_table) after_table(request.data);
  eval_rows = checked(held_out_, request.eval, request, encode);
  if (after_table) after_table(request.eval);
  problems_.throw_if_any();
  if (rows.empty())
    fail(request.data.path.string(), ": every clip is too long; raise `max_length`");
}

/// Decodes the whole clip, since a header does not show that a file is cut short.
int64_t SpeechTask::count_samples(const AudioClip& clip) const {
  AudioReader reader(clip, processor->sample_rate(), AudioReader::Incomplete::fail);
  int64_t count = 0;
  while (const int64_t more = std::ssize(reader.read(1 << 20))) count += more;
  check_long_enough(clip, count, *processor, *model);
  return count;
}

std::vector<Example> SpeechTask::checked(const std::vector<SpeechRow>& some,
                                         const TableText& manifest, const TuningRequest& request,
                                         const std::function<void(Example&)>& encode) {
  std::vector<int64_t> samples(some.size());
  std::vector<std::string> faults(some.size());
  parallel_for(std::ssize(some), [&](int64_t i) {
    try {
      samples[i] = count_samples(some[i].clip());
    } catch (const Error& error) {
      faults[i] = error.what();
    }
  });
  std::vector<Example> usable;
  std::vector<int64_t> too_long, overrun;
  for (size_t i = 0; i < some.size(); ++i) {
    const SpeechRow& row = some[i];
    try {
      if (!faults[i].empty()) fail(faults[i]);
      if (!row.text) fail("it has no ", wanted_name_, "; add one or remove the row");
      const double seconds =
          static_cast<double>(samples[i]) / static_cast<double>(processor->sample_rate());
      if (row.duration > seconds + row.rounding + length_tolerance) overrun.push_back(row.line);
      if (processor->length_of(samples[i]) > request.options.max_length.value_or(INT64_MAX)) {
        too_long.push_back(row.line);
        continue;
      }
      encode(usable.emplace_back(Example{
          .line = row.line, .length = samples[i], .clip = row.clip(), .wanted = *row.text}));
    } catch (const Error& error) {
      problems_.add(manifest.path, row.line, error.what());
    }
  }
  warn_of_lines(manifest.path, overrun,
                "the file is shorter than the row says, and is read whole; times are in seconds");
  warn_of_lines(manifest.path, too_long, "the clip is longer than `max_length`, and is left out");
  return usable;
}

Example SpeechTask::loaded(const Example& row) const {
  Example full = row;
  full.samples = AudioReader(row.clip, processor->sample_rate(), AudioReader::Incomplete::fail)
                     .read(INT64_MAX);
  processor->normalize(full.samples);
  return full;
}

nn::ModelInput SpeechTask::batch_of(const std::vector<Example>& some) const {
  std::vector<std::span<const float>> clips;
  clips.reserve(some.size());
  for (const Example& row : some) clips.emplace_back(row.samples);
  return batch_of_clips(clips, *processor, model->device());
}

}  // namespace encore::io::detail
