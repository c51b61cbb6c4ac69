#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/opcodes.h>

namespace encore::cuda_ptx {

const Opcode* Opcodes::find(const std::string& name) {
  static const Opcodes* const table = [] {
    auto* all = new Opcodes;
    for (const auto add_family : {add_integer_opcodes, add_float_opcodes, add_conversion_opcodes,
                                  add_memory_opcodes, add_collective_opcodes}) {
      add_family(*all);
    }
    return all;
  }();
  auto row = table->rows_.find(name);
  // Untyped bits, as in `and.b32`, have the row of the unsigned type.
  if (const size_t dot = name.rfind(".b"); row == table->rows_.end() && dot != std::string::npos)
    row = table->rows_.find(std::string(name).replace(dot, 2, ".u"));
  return row == table->rows_.end() ? nullptr : &row->second;
}

void Opcodes::add(std::string name, Opcode opcode) {
  if (rows_.contains(name)) fail("two rows for ", name);
  rows_.emplace(std::move(name), opcode);
}

}  // namespace encore::cuda_ptx
