#include <ostream>
#include <utility>

#include <encore/nn/internal/files.h>
#include <encore/nn/io/tasks/internal/tuning/task.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::io::detail {

namespace fs = std::filesystem;

void Problems::add(const fs::path& table, int64_t line, std::string_view problem) {
  problems_.push_back(message(table.string(), ", line ", line, ": ", problem));
}

void Problems::throw_if_any() {
  if (!problems_.empty()) throw BadRows(std::exchange(problems_, {}));
}

Files read_files(const fs::path& folder, const std::vector<std::string>& names) {
  Files files;
  for (const std::string& name : names) {
    if (internal::is_there(folder / name)) files[name] = internal::read_model_file(folder / name);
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
