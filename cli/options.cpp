#include <algorithm>
#include <charconv>
#include <cmath>

#include <encore/cli/options.h>
#include <encore/cli/policy.h>
#include <encore/core/error.h>
#include <encore/core/memory.h>

namespace encore::cli {
namespace {

void check_assignment(const std::string& text) {
  if (text.find('=') == 0 || text.find('=') == std::string::npos)
    fail("'", text, "' is not KEY=VALUE");
}

void check_device_name(const std::string& name) {
  const std::string index = name.starts_with("cuda:") ? name.substr(5) : "";
  const bool numbered =
      !index.empty() && index.find_first_not_of("0123456789") == std::string::npos;
  if (name != "auto" && name != "cpu" && name != "cuda" && !numbered) {
    fail("unknown device '", name, "': use auto, cpu, cuda or cuda:N");
  }
}

CLI::Option* add_encoding(CLI::App& command, CommonFlags& flags) {
  return command
      .add_option("--encoding", flags.encoding,
                  "Of tables without a byte-order mark, such as windows-1251")
      ->type_name("NAME");
}

}  // namespace

CLI::Validator accepted_by(const std::function<void(const std::string&)>& parse) {
  return {[parse](const std::string& text) -> std::string {
            try {
              parse(text);
              return "";
            } catch (const Error& error) {
              return error.what();
            }
          },
          ""};
}

CLI::Validator whole_number(uint64_t least, uint64_t most) {
  return {[=](std::string& text) -> std::string {
            uint64_t value = 0;
            const auto [end, error] =
                std::from_chars(text.data(), text.data() + text.size(), value);
            if (error != std::errc() || end != text.data() + text.size() || value < least ||
                value > most) {
              return message("'", text, "' is not a whole number from ", least, " to ", most);
            }
            text = std::to_string(value);
            return "";
          },
          ""};
}

double parse_number(const std::string& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(number) ||
      number < 0)
    fail("'", text, "' is not a number of at least 0, such as 0.1 or 5e-5");
  return number;
}

CLI::Option* add_repeatable(CLI::App& app, const std::string& name,
                            std::vector<std::string>& values, const std::string& type,
                            const std::string& help) {
  return app.add_option(name, values, help)->allow_extra_args(false)->type_name(type);
}

CLI::App& add_command(CLI::App& app, CommonFlags& flags, const std::string& name,
                      const std::string& help, const std::string& example) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.footer("Example:\n  encore " + name + " " + example);
  command.add_option("--device", flags.device, "auto (default), cpu, cuda or cuda:N")
      ->check(accepted_by(check_device_name));
  command
      .add_option_function<std::string>(
          "--memory-limit",
          [&](const std::string& size) { flags.memory_limit = parse_bytes(size); },
          "The most live tensor bytes, as in 900MB or 1.5GiB")
      ->check(accepted_by(parse_bytes))
      ->type_name("SIZE");
  add_count(command, "--threads", flags.threads, "Default: the cores that the process may use",
            1024);
  command.add_option("--seed", flags.seed, "Default: 0")
      ->transform(whole_number(0, UINT64_MAX))
      ->type_name("N");
  command.add_flag("--json", flags.json, "Print one JSON object a line");
  return command;
}

void add_overrides(CLI::App& command, CommonFlags& flags) {
  add_repeatable(command, "--set", flags.overrides, "KEY=VALUE", "Override a config value")
      ->check(accepted_by(check_assignment));
}

void add_model_flags(CLI::App& command, CommonFlags& flags) {
  const auto choose = [&](const std::string& name) {
    if (name != "off") flags.autocast = name == "bf16" ? DType::bf16 : DType::f16;
  };
  command.add_option_function<std::string>("--autocast", choose, "Mixed precision; default: off")
      ->check(CLI::IsMember({"off", "bf16", "fp16"}));
  command.add_flag("--tf32", flags.tf32, "On a GPU, let f32 products round their factors to TF32");
  command.add_flag("--nvtx", flags.nvtx, "On a GPU, give each op an NVTX range, for Nsight");
  add_overrides(command, flags);
}

void add_freeze(CLI::App& command, CommonFlags& flags) {
  add_repeatable(
      command, "--freeze", flags.freeze, "NAME",
      "Also freeze the weights with these dotted parts in their names; none clears the default");
}

void add_lora(CLI::App& command, LoraFlags& flags) {
  CLI::Option* rank =
      add_count(command, "--lora", flags.rank,
                "Freeze the weights, and train updates of this rank and the head", 1 << 16)
          ->type_name("RANK");
  add_number(command, "--lora-alpha", flags.alpha,
             "Scale the updates by this over the rank; default: twice the rank")
      ->needs(rank);
  add_number(command, "--lora-dropout", flags.dropout, "Of the updates' inputs; default: 0")
      ->needs(rank);
  add_repeatable(command, "--lora-target", flags.targets, "NAME,...",
                 "The linear layers to adapt, by dotted parts of their names, or all-linear; "
                 "default: attention's query and value")
      ->needs(rank);
}

void add_policy(CLI::App& command, std::string& policy) {
  command
      .add_option("--checkpoint", policy,
                  "none (default), cheap, layers, sqrt, budget:SIZE, best:SIZE or plan:F.json")
      ->check(accepted_by(check_policy))
      ->type_name("POLICY");
}

void add_offload(CLI::App& command, CommonFlags& flags) {
  const auto check = [](const std::string& place) {
    if (place.empty()) fail("give a folder, or host");
  };
  command
      .add_option("--offload", flags.offload,
                  "Move what does not fit --memory-limit to this folder, or from a GPU to host")
      ->check(accepted_by(check))
      ->type_name("DIR");
}

void check_offload(const CommonFlags& flags, const std::vector<std::string>& policies) {
  if (flags.offload.empty() || flags.memory_limit) return;
  if (policies.empty() || !std::ranges::all_of(policies, is_budget))
    throw CLI::RequiredError("With --offload, --memory-limit");
}

CLI::Option* add_columns(CLI::App& command, std::vector<std::string>& columns,
                         const std::string& keys) {
  return add_repeatable(command, "--column", columns, "KEY=NAME", "The table's name for " + keys)
      ->check(accepted_by(check_assignment));
}

CLI::Option* add_inputs(CLI::App& command, CommonFlags& flags, const std::string& name,
                        const std::string& help, std::vector<std::string>& inputs,
                        std::string& table) {
  CLI::Option* given = command.add_option(name, inputs, help);
  command.callback([&inputs, &table, name] {
    if (inputs.empty() && table.empty())
      throw CLI::RequiredError((name == "audio" ? "An audio file" : "A " + name) + ", or --data,");
  });
  CLI::Option* data = command.add_option("--data", table, "A CSV, TSV or JSON Lines table")
                          ->excludes(given)
                          ->type_name("TABLE");
  add_encoding(command, flags)->needs(data);
  return data;
}

void add_truncation(CLI::App& command, std::optional<int64_t>& max_length) {
  add_count(command, "--max-length", max_length,
            "Truncate texts to this many tokens; default: the model's", INT32_MAX);
}

void add_examples(CLI::App& command, CommonFlags& flags, std::string& table,
                  std::vector<std::string>& columns, std::optional<int64_t>& max_length) {
  command.add_option("--data", table, "A CSV, TSV or JSON Lines table, or CoNLL's columns")
      ->required()
      ->type_name("TABLE");
  add_encoding(command, flags);
  add_columns(command, columns,
              "path, text, text_pair, label, target, tokens, ner_tags, offset, duration or end");
  add_count(command, "--max-length", max_length,
            "Truncate texts to this many tokens; leave out clips of more samples or frames",
            INT64_MAX);
}

void add_model(CLI::App& command, std::string& model) {
  command.add_option("model", model, "A model or adapter folder, a .nemo file or a hub name")
      ->required();
}

}  // namespace encore::cli
