#include <algorithm>
#include <chrono>

#include <encore/autograd/tape_stats.h>
#include <encore/cli/commands.h>
#include <encore/cli/json.h>
#include <encore/cli/model.h>
#include <encore/cli/output.h>
#include <encore/cli/rows.h>
#include <encore/core/memory.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tables/internal/table_text.h>
#include <encore/nn/io/tasks/text_generator.h>
#include <encore/ops/autocast.h>

namespace encore::cli {
namespace {

io::TextGenerator open_generator(const CommonFlags& common, const GenerateFlags& flags,
                                 Device device) {
  std::vector<std::string> settings, config;
  for (const std::string& assignment : common.overrides) {
    const bool is_setting = nn::is_generation_setting(assignment.substr(0, assignment.find('=')));
    (is_setting ? settings : config).push_back(assignment);
  }
  for (const auto& [key, value] : {std::pair("num_beams=", flags.beams),
                                   {"max_new_tokens=", flags.max_new_tokens},
                                   {"min_new_tokens=", flags.min_new_tokens}}) {
    if (value) settings.push_back(message(key, *value));
  }
  const auto open = [&](const std::filesystem::path& folder, const nn::LoadOptions& load) {
    nn::GenerationOptions options = nn::read_generation_options(
        io::detail::ModelFiles(folder).with(io::detail::file_groups::generation), settings);
    options.seed = common.seed;
    return io::TextGenerator(folder, {.device = load.device, .overrides = config}, options);
  };
  return open(find_model(flags.model, common, open), {.device = device});
}

Json as_json(const io::GeneratedText& result) {
  return {{"text", result.text}, {"tokens", result.tokens}, {"score", result.score}};
}

void run_batch(const io::TextGenerator& generator, std::span<const io::Encoding> prompts,
               bool json) {
  const Device device = generator.model().device();
  reset_peak_memory(device);
  const TapeStats before = tape_stats();
  const auto start = std::chrono::steady_clock::now();
  const std::vector<std::vector<io::GeneratedText>> rows = generator.from_tokens(prompts);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  for (const std::vector<io::GeneratedText>& results : rows) {
    std::string texts;
    Json all = Json::array();
    for (const io::GeneratedText& result : results) {
      texts += (all.empty() ? "" : "\t") + printable(result.text);
      all.push_back(as_json(result));
    }
    Json line = as_json(results.empty() ? io::GeneratedText() : results[0]);
    line["seconds"] = taken.count();
    line["peak_bytes"] = memory_stats(device).peak_bytes;
    line["tape_nodes"] = (tape_stats() - before).created_nodes;
    if (results.size() > 1) line["results"] = all;
    json ? print_json(line) : print_line(texts);
  }
}

}  // namespace

Status generate(const CommonFlags& common, const GenerateFlags& flags) {
  const SetUp set_up(common);
  const std::vector<io::TableRow> rows = rows_of_pairs(
      flags.texts, {}, flags.table, flags.columns, common.encoding, {io::detail::text_column()});
  const io::TextGenerator generator = open_generator(common, flags, set_up.device());
  if (!flags.table.empty())
    io::detail::warn_of_no_break_spaces(flags.table, rows, 1, generator.tokenizer());
  const Autocast precision(common.autocast);
  std::vector<io::Encoding> prompts;
  const Status status = for_each_row(
      rows, flags.table,
      [&](const io::TableRow& row) {
        return generator.tokenizer().encode(*row.cells[0], {.max_length = flags.max_length});
      },
      [&](const io::TableRow&, io::Encoding prompt) {
        prompts.push_back(std::move(prompt));
        if (std::ssize(prompts) == flags.batch)
          run_batch(generator, std::exchange(prompts, {}), common.json);
      });
  run_batch(generator, prompts, common.json);
  return status;
}

}  // namespace encore::cli
