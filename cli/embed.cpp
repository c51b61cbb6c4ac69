#include <array>
#include <bit>
#include <charconv>
#include <ostream>

#include <encore/cli/json.h>
#include <encore/cli/model.h>
#include <encore/cli/output.h>
#include <encore/cli/rows.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tables/internal/table_text.h>
#include <encore/nn/io/tasks/embedder.h>
#include <encore/ops/autocast.h>

namespace encore::cli {
namespace {

/// Rows are sorted by length this many batches at a time, so that memory does not grow with a
/// table.
constexpr int64_t batches_to_sort = 128;

/// Version 1.0 of NumPy's format, for a matrix of f32.
std::string npy_header(size_t rows, size_t columns) {
  static_assert(std::endian::native == std::endian::little);
  constexpr size_t preamble = 10, alignment = 64;
  std::string text =
      message("{'descr': '<f4', 'fortran_order': False, 'shape': (", rows, ", ", columns, "), }");
  text.append(alignment - 1 - (preamble + text.size()) % alignment, ' ').append("\n");
  return std::string("\x93NUMPY\x01\0", 8) + static_cast<char>(text.size() & 255) +
         static_cast<char>(text.size() >> 8) + text;
}

/// With the fewest digits that give the same float back.
std::string shortest(float number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

void print(const std::vector<float>& vector, int64_t line, int64_t dropped, bool json) {
  if (json)
    return print_json({{"embedding", vector}, {"line", line}, {"truncated_tokens", dropped}});
  std::string text;
  for (const float number : vector) text += (text.empty() ? "" : " ") + shortest(number);
  print_line(text);
}

using Sink = std::function<void(const std::vector<float>& vector, int64_t line, int64_t dropped)>;

Status embed_rows(const io::Embedder& embedder, const std::vector<io::TableRow>& rows,
                  const EmbedFlags& flags, const Sink& sink) {
  std::vector<io::Encoding> waiting;
  std::vector<int64_t> lines, truncated;
  const auto flush = [&] {
    const std::vector<std::vector<float>> vectors = embedder.from_tokens(waiting);
    for (size_t i = 0; i < vectors.size(); ++i) sink(vectors[i], lines[i], waiting[i].dropped);
    waiting.clear();
    lines.clear();
  };
  const Status status = for_each_row(
      rows, flags.table,
      [&](const io::TableRow& row) { return embedder.prepare(row.cells[0].value_or("")); },
      [&](const io::TableRow& row, io::Encoding tokens) {
        if (tokens.dropped > 0) truncated.push_back(row.line);
        waiting.push_back(std::move(tokens));
        lines.push_back(row.line);
        if (std::ssize(waiting) == flags.batch * batches_to_sort) flush();
      });
  flush();
  warn_of_truncation(flags.table, truncated, embedder.max_length());
  return status;
}

}  // namespace

Status embed(const CommonFlags& common, const EmbedFlags& flags) {
  const SetUp set_up(common);
  const std::vector<io::TableRow> rows = rows_of_pairs(
      flags.texts, {}, flags.table, flags.columns, common.encoding, {io::detail::text_column()});
  const io::EmbedOptions options{flags.max_length, flags.batch, flags.prompt_name, flags.prompt,
                                 /*warn=*/false};
  const auto open = [&](const std::filesystem::path& folder, const nn::LoadOptions& load) {
    return io::Embedder(folder, load, options);
  };
  const io::Embedder embedder = open(find_model(flags.model, common, open),
                                     {.device = set_up.device(), .overrides = common.overrides});
  if (!flags.table.empty())
    io::detail::warn_of_no_break_spaces(flags.table, rows, 1, embedder.tokenizer());
  const Autocast precision(common.autocast);
  if (flags.out.empty()) {
    return embed_rows(embedder, rows, flags,
                      [&](const std::vector<float>& vector, int64_t line, int64_t dropped) {
                        print(vector, line, dropped, common.json);
                      });
  }
  size_t size = 0;
  internal::write_file(flags.out, [&](std::ostream& stream) {
    const Status status =
        embed_rows(embedder, rows, flags, [&](const std::vector<float>& vector, int64_t, int64_t) {
          if (size == 0) stream << npy_header(rows.size(), size = vector.size());
          stream.write(reinterpret_cast<const char*>(vector.data()),
                       std::ssize(std::as_bytes(std::span(vector))));
        });
    if (status != success) fail(flags.out, " is not written, since a row would be missing from it");
  });
  if (common.json) print_json({{"out", flags.out}, {"rows", rows.size()}, {"size", size}});
  return success;
}

}  // namespace encore::cli
