#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/counts.h>
#include <encore/tests/cuda_ptx/device.h>
#include <encore/tests/cuda_ptx/syntax.h>

namespace encore::cuda_ptx {
namespace {

std::string_view opcode_of(std::string_view text) { return split(text)[text[0] == '@' ? 1 : 0]; }

std::map<std::string_view, int64_t> executions_by_opcode(const Kernel& kernel) {
  std::map<std::string_view, int64_t> executions;
  for (const BasicBlock& block : kernel.blocks) {
    for (int i = block.first; block.executions > 0 && i < block.end; ++i)
      executions[opcode_of(kernel.text[i])] += block.executions;
  }
  return executions;
}

void write_listing(std::ostream& out, const std::string& name, const Kernel& kernel) {
  std::vector<std::pair<int64_t, std::string_view>> opcodes;
  for (const auto& [opcode, count] : executions_by_opcode(kernel))
    opcodes.emplace_back(count, opcode);
  std::ranges::sort(opcodes, std::greater{});
  out << name << ", in " << kernel.launches << " launches\n\n";
  for (const auto& [count, opcode] : opcodes)
    out << std::setw(12) << count << "  " << opcode << '\n';
  auto label = kernel.labels.begin();
  for (const BasicBlock& block : kernel.blocks) {
    out << '\n';
    for (; label != kernel.labels.end() && label->first == block.first; ++label)
      out << label->second << ":\n";
    for (int i = block.first; i < block.end; ++i)
      out << std::setw(12) << block.executions << "  " << kernel.text[i] << '\n';
  }
}

std::string file_name(std::string_view kernel_name) {
  std::string name;
  for (const std::string_view word : split(kernel_name, " <>(),*&"))
    name += message(name.empty() ? "" : "-", word);
  return name.substr(0, 200) + ".txt";
}

}  // namespace

Counts counts() {
  Counts all;
  for (const auto& [name, kernel] : registered_kernels()) {
    Count& count = all[name];
    if (kernel == nullptr) continue;
    count.launches += kernel->launches;
    for (const auto& [opcode, executions] : executions_by_opcode(*kernel)) {
      count.instructions += executions;
      if (opcode.starts_with("mma.")) count.mma += executions;
    }
  }
  return all;
}

Counts counts_since(const Counts& before) {
  Counts added;
  for (const auto& [name, now] : counts()) {
    const Count& then = before.at(name);
    if (now.launches == then.launches) continue;
    added[name] = {now.launches - then.launches, now.instructions - then.instructions,
                   now.mma - then.mma};
  }
  return added;
}

Count total(const Counts& counts) {
  Count sum;
  for (const auto& [name, count] : counts) {
    sum.launches += count.launches;
    sum.instructions += count.instructions;
    sum.mma += count.mma;
  }
  return sum;
}

std::string table_of(const Counts& counts, int64_t units) {
  std::string table = "launch\tinstr.\tmma\tkernel\n";
  for (const auto& [name, count] : counts) {
    table += message(count.launches, '\t', count.instructions / units, '\t', count.mma / units,
                     '\t', name, '\n');
  }
  return table;
}

void report_counts() {
  if (const char* path = std::getenv("ENCORE_PTX_COUNTS"); path != nullptr) {
    Counts all = counts();
    if (std::string_view(path) == "-") {
      std::erase_if(all, [](const auto& entry) { return entry.second.launches == 0; });
      std::cerr << table_of(all);
    } else if (!(std::ofstream(path) << table_of(all))) {
      std::cerr << "cannot write " << path << '\n';
    }
  }
  if (const char* folder = std::getenv("ENCORE_PTX_LISTINGS"); folder != nullptr) {
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    for (const auto& [name, kernel] : registered_kernels()) {
      if (kernel == nullptr) continue;
      std::ofstream out(std::filesystem::path(folder) / file_name(name));
      write_listing(out, name, *kernel);
      if (!out) std::cerr << "cannot write in " << folder << '\n';
    }
  }
}

}  // namespace encore::cuda_ptx
