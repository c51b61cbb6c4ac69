#pragma once

#include <functional>

#include <CLI/CLI.hpp>
#include <encore/cli/commands.h>

// The kinds of value that flags take, and the flags that several commands share.

namespace encore::cli {

/// Accepts what `parse` does, and otherwise gives its error.
CLI::Validator accepted_by(const std::function<void(const std::string&)>& parse);
/// Decimal digits only: CLI11 alone would read 010 as 8, and wrap -1 round.
CLI::Validator whole_number(uint64_t least, uint64_t most);
/// A finite number of at least 0.
double parse_number(const std::string& text);

template <class T>
CLI::Option* add_count(CLI::App& app, const std::string& name, T& value, const std::string& help,
                       uint64_t most, uint64_t least = 1) {
  return app.add_option(name, value, help)->transform(whole_number(least, most))->type_name("N");
}

template <class Number>
CLI::Option* add_number(CLI::App& app, const std::string& name, Number& value,
                        const std::string& help) {
  return app
      .add_option_function<std::string>(
          name, [&value](const std::string& text) { value = parse_number(text); }, help)
      ->check(accepted_by(parse_number))
      ->type_name("X");
}

/// Given once for each value, so that it does not swallow the arguments after it.
CLI::Option* add_repeatable(CLI::App& app, const std::string& name,
                            std::vector<std::string>& values, const std::string& type,
                            const std::string& help);

/// A new command, with the flags that every command has.
CLI::App& add_command(CLI::App& app, CommonFlags& flags, const std::string& name,
                      const std::string& help, const std::string& example);

void add_model(CLI::App& command, std::string& model);
void add_overrides(CLI::App& command, CommonFlags& flags);
void add_model_flags(CLI::App& command, CommonFlags& flags);
void add_freeze(CLI::App& command, CommonFlags& flags);
void add_lora(CLI::App& command, LoraFlags& flags);
void add_policy(CLI::App& command, std::string& policy);
void add_offload(CLI::App& command, CommonFlags& flags);
/// Offloading keeps to the limit, or else to each policy's budget.
void check_offload(const CommonFlags& flags, const std::vector<std::string>& policies);

CLI::Option* add_columns(CLI::App& command, std::vector<std::string>& columns,
                         const std::string& keys);
/// The inputs, on the command line or else in a table. Returns the table's option.
CLI::Option* add_inputs(CLI::App& command, CommonFlags& flags, const std::string& name,
                        const std::string& help, std::vector<std::string>& inputs,
                        std::string& table);
void add_truncation(CLI::App& command, std::optional<int64_t>& max_length);
/// The table that `train` or `evaluate` reads, with what the model should give for each row.
void add_examples(CLI::App& command, CommonFlags& flags, std::string& table,
                  std::vector<std::string>& columns, std::optional<int64_t>& max_length);

}  // namespace encore::cli
