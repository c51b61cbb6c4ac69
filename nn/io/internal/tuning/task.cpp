#include <algorithm>
#include <ostream>
#include <utility>

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/weight_files.h>
#include <encore/nn/io/internal/tuning/task.h>

namespace encore::io::detail {

namespace fs = std::filesystem;

void Problems::add(const fs::path& table, int64_t line, std::string_view problem) {
  problems_.push_back(message(table.string(), ", line ", line, ": ", problem));
}

void Problems::throw_if_any() {
  if (!problems_.empty()) throw BadRows(std::exchange(problems_, {}));
}

void warn_of_lines(const fs::path& table, const std::vector<int64_t>& lines,
                   std::string_view text) {
  constexpr size_t shown = 20;
  if (lines.empty()) return;
  std::string place = message(table.string(), ", line ", lines[0]);
  for (size_t i = 1; i < std::min(lines.size(), shown); ++i) place += message(", line ", lines[i]);
  if (lines.size() > shown) place += message(" and ", lines.size() - shown, " more");
  warn(message(place, ": ", text));
}

Files read_files(const fs::path& folder, const std::vector<std::string>& names) {
  Files files;
  for (const std::string& name : names) {
    if (std::error_code ignored; fs::exists(folder / name, ignored))
      files[name] = internal::read_file(folder / name);
  }
  return files;
}

void write_files(const Files& files, const fs::path& folder) {
  for (const auto& file : files)
    internal::write_file(folder / file.first, [&](std::ostream& stream) { stream << file.second; });
}

bool has_tensor(const fs::path& folder, const std::string& name) {
  return internal::open_weights(folder).contains(name);
}

}  // namespace encore::io::detail
