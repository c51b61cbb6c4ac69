// From a kernel's text to its instructions and basic blocks.

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/kernel.h>
#include <encore/tests/cuda_ptx/opcodes.h>
#include <encore/tests/cuda_ptx/syntax.h>

namespace encore::cuda_ptx {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Caching and ordering, which mean nothing where one warp runs at a time.
bool is_hint(std::string_view modifier) {
  return is_among(modifier, {"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "relaxed",
                             "acquire", "release", "acq_rel", "cta", "gpu", "L1::no_allocate"});
}

/// The opcode's row. Its state space goes into the instruction.
std::string row_name(std::string_view opcode, const Words& operands, Instruction& in) {
  const Words parts = split(opcode, ".");
  const bool is_access = is_among(parts[0], {"ld", "st", "atom"});
  const bool has_space = is_access || is_among(parts[0], {"cvta", "ldmatrix", "stmatrix"});
  std::string name(parts[0]);
  for (size_t i = 0; name == "mov" && i < operands.size(); ++i) {
    if (operands[i].starts_with('{'))
      name += message(i == 0 ? ".unpack" : ".pack", split(operands[i], ",").size());
  }
  for (const std::string_view modifier : std::span(parts).subspan(1)) {
    if (const auto space = space_named(modifier); space && has_space) {
      in.space = *space;
    } else if (!(is_access && is_hint(modifier)) && modifier != "L2::128B") {
      name += message(".", modifier);
    }
  }
  return name;
}

class Decoder {
 public:
  Decoder(std::string_view heading, std::span<const Variable> outer) : outer_(outer) {
    const size_t open = heading.find('('), close = heading.find(')');
    for (const std::string_view part : split_operands(heading.substr(open + 1, close - open - 1)))
      kernel_.variables.push_back(parse_variable(part));
    const Words tuning = split(heading.substr(close + 1), " \t\n,");
    if (const auto bound = std::ranges::find(tuning, ".maxntid"); bound != tuning.end())
      kernel_.max_threads = literal(bound[1]).value();
  }

  void add(std::string_view statement) {
    if (statement == "{") {
      scopes_.emplace_front();
    } else if (statement == "}") {
      scopes_.pop_front();
    } else if (statement.ends_with(':')) {
      kernel_.labels.emplace_back(position(), statement.substr(0, statement.size() - 1));
    } else if (statement.starts_with(".reg")) {
      declare_registers(statement);
    } else if (!statement.starts_with('.')) {
      add_instruction(statement);
    } else if (!statement.starts_with(".pragma")) {
      kernel_.variables.push_back(parse_variable(statement));
    }
  }

  Kernel finish() {
    make_blocks();
    rank_edges(kernel_);
    assign_slots(kernel_, is_wide_);
    return std::move(kernel_);
  }

 private:
  /// The number of each name's first register. `%r<9>` declares `%r0` to `%r8`.
  using Scope = std::unordered_map<std::string_view, uint32_t>;

  int position() const { return static_cast<int>(kernel_.code.size()); }

  uint32_t new_registers(size_t count, bool is_wide) {
    const auto first = first_register + static_cast<uint32_t>(is_wide_.size());
    is_wide_.insert(is_wide_.end(), count, is_wide);
    return first;
  }

  void declare_registers(std::string_view statement) {
    const Words words = split(statement.substr(4), " \t\n,");
    for (const std::string_view word : std::span(words).subspan(1)) {
      const Words parts = split(word, "<>");
      scopes_.front()[parts[0]] = new_registers(parts.size() == 1 ? 1 : literal(parts[1]).value(),
                                                words[0].ends_with("64"));
    }
  }

  std::optional<uint32_t> find_register(std::string_view name) const {
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (const Scope& scope : scopes_) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
      if (const auto found = scope.find(stem); found != scope.end())
        return found->second + static_cast<uint32_t>(literal(name.substr(stem.size())).value());
    }
    const auto* special = std::ranges::find(special_registers, name);
    if (special == special_registers.end()) return {};
    return static_cast<uint32_t>(special - special_registers.begin());
  }

  uint64_t address_of(std::string_view name) {
    std::vector<Variable>& variables = kernel_.variables;
    const size_t index = std::ranges::find(variables, name, &Variable::name) - variables.begin();
    if (index < variables.size()) return address_of_variable(index);
    const auto found = std::ranges::find(outer_, name, &Variable::name);
    if (found == outer_.end()) fail("unknown operand `", name, "`");
    // All arrays in dynamic shared memory start at the same place.
    const auto dynamic = std::ranges::find(variables, true, &Variable::is_dynamic);
    if (found->is_dynamic && dynamic != variables.end()) return address_of(dynamic->name);
    variables.push_back(*found);
    return address_of_variable(index);
  }

  uint32_t constant_slot(uint64_t value) {
    const auto slot = static_cast<uint32_t>(special_registers.size() + 2 * constants_.size());
    const auto [entry, is_new] = constants_.emplace(value, slot);
    if (is_new) kernel_.constants.push_back(value);
    return entry->second;
  }

  void add_operand(Instruction& in, std::string_view word) {
    if (in.count == Instruction::max_operands) fail("too many operands");
    const auto bit = static_cast<uint16_t>(1 << in.count);
    uint32_t& operand = in.operands[in.count++];
    if (word == "_") {
      operand = new_registers(1, false);
    } else if (const auto number = find_register(word)) {
      operand = *number;
      if (operand >= first_register && is_wide_.at(operand - first_register)) in.wide |= bit;
    } else {
      const std::optional<uint64_t> value = literal(word);
      operand = constant_slot(value ? *value : address_of(word));
      in.wide |= bit;
      in.constant |= bit;
    }
  }

  void add_operands(Instruction& in, std::string_view opcode, const Words& operands) {
    const Opcode* row = Opcodes::find(row_name(opcode, operands, in));
    if (row == nullptr) fail("unknown instruction `", opcode, "`");
    for (const std::string_view operand : operands) {
      Words words = split(operand, " \t\n,{}[]+|");
      if (operand.starts_with('[') && words.size() == 1) words.emplace_back("0");
      if (opcode.starts_with("shfl") && in.count == 0) words.resize(2, "_");
      for (const std::string_view word : words) add_operand(in, word);
    }
    // Without a size for its source, a copy reads all that it writes.
    if (opcode.starts_with("cp.async") && operands.size() == 3) add_operand(in, operands[2]);
    if (in.count != row->outputs + row->inputs) fail("unknown operands for `", opcode, "`");
    in.run = row->run;
    in.outputs = static_cast<uint8_t>(row->outputs);
  }

  void add_instruction(std::string_view statement) {
    Instruction in;
    const Words words = split(statement);
    const bool is_guarded = statement.starts_with('@');
    if (is_guarded) {
      in.negates_guard = statement[1] == '!';
      in.guard = find_register(words[0].substr(in.negates_guard ? 2 : 1)).value();
    }
    std::string_view opcode = words.at(is_guarded ? 1 : 0);
    opcode = opcode.substr(0, opcode.find_first_of("{[%"));
    const Words operands = split_operands({opcode.end(), statement.end()});
    if (is_among(opcode, {"bra", "bra.uni"})) {
      jumps_[position()] = operands.at(0);
    } else if (is_among(opcode, {"ret", "exit"})) {
      jumps_[position()] = "";
    } else if (opcode == "bar.sync" && !is_guarded && operands == Words{"0"}) {
      barriers_.insert(position());
    } else {
      add_operands(in, opcode, operands);
    }
    kernel_.code.push_back(in);
    kernel_.text.push_back(statement);
  }

  void make_blocks() {
    std::unordered_map<std::string_view, int> positions{{"", position()}};
    std::map<int, int> numbers{{0, 0}, {position(), 0}};  // of the blocks, by their starts
    for (const auto& [place, label] : kernel_.labels) {
      if (!positions.emplace(label, place).second) fail("two labels are called ", label);
      numbers[place];
    }
    for (int i = 0; i < position(); ++i) {
      if (kernel_.code[i].run == nullptr) numbers[i + 1];
    }
    for (int number = 0; auto& entry : numbers) entry.second = number++;
    for (auto block = numbers.begin(); block->first < position(); ++block) {
      const auto [end, next] = *std::next(block);
      const auto jump = jumps_.find(end - 1);
      const int taken = jump == jumps_.end() ? next : numbers.at(positions.at(jump->second));
      const bool is_guarded = kernel_.code[end - 1].guard != Instruction::unguarded;
      kernel_.blocks.push_back(
          {block->first, end, {taken}, {is_guarded ? next : taken}, barriers_.contains(end - 1)});
    }
  }

  std::span<const Variable> outer_;
  Kernel kernel_;
  /// The innermost first.
  std::deque<Scope> scopes_{1};
  std::vector<bool> is_wide_;
  std::unordered_map<uint64_t, uint32_t> constants_;
  /// By position, the label of each branch. A return has an empty one.
  std::map<int, std::string_view> jumps_;
  std::set<int> barriers_;
};

}  // namespace

Kernel decode(std::string_view heading, std::string_view body, std::span<const Variable> outer) {
  Decoder decoder(heading, outer);
  for (std::string_view statement; !(statement = take_statement(body)).empty();) {
    try {
      decoder.add(statement);
    } catch (const std::exception& error) {
      fail(error.what(), ", at `", statement, "`");
    }
  }
  return decoder.finish();
}

}  // namespace encore::cuda_ptx
