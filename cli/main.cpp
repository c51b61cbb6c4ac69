// The command line's syntax, and the exit status.

#include <algorithm>
#include <charconv>
#include <functional>
#include <limits>

#include <CLI/CLI.hpp>
#include <encore/autograd/policy.h>
#include <encore/cli/commands.h>
#include <encore/cli/output.h>
#include <encore/core/error.h>
#include <encore/core/memory.h>

namespace encore::cli {
namespace {

/// Accepts what `parse` does, and otherwise gives its error.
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

/// Decimal digits only: CLI11 alone would read 010 as 8, and wrap -1 round.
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

template <class T>
CLI::Option* add_count(CLI::App& app, const std::string& name, T& value, const std::string& help,
                       uint64_t most) {
  return app.add_option(name, value, help)->transform(whole_number(1, most))->type_name("N");
}

/// Given once for each value, so that it does not swallow the arguments after it.
CLI::Option* add_repeatable(CLI::App& app, const std::string& name,
                            std::vector<std::string>& values, const std::string& type,
                            const std::string& help) {
  return app.add_option(name, values, help)->allow_extra_args(false)->type_name(type);
}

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

void add_model_flags(CLI::App& command, CommonFlags& flags) {
  const auto choose = [&](const std::string& name) {
    if (name != "off") flags.autocast = name == "bf16" ? DType::bf16 : DType::f16;
  };
  command.add_option_function<std::string>("--autocast", choose, "Mixed precision; default: off")
      ->check(CLI::IsMember({"off", "bf16", "fp16"}));
  add_repeatable(command, "--set", flags.overrides, "KEY=VALUE", "Override a config value")
      ->check(accepted_by(check_assignment));
}

void add_freeze(CLI::App& command, CommonFlags& flags) {
  add_repeatable(
      command, "--freeze", flags.freeze, "NAME",
      "Also freeze the weights with these dotted parts in their names; none clears the default");
}

CLI::App& add_study(CLI::App& app, CommonFlags& common, StudyFlags& flags) {
  CLI::App& command =
      add_command(app, common, "study", "Measure a step under each checkpoint policy",
                  "wav2vec2-base --batch 2 --length 80000");
  command
      .add_option("model", flags.model,
                  "A model folder, a built-in name such as wav2vec2-base, or a hub name")
      ->required();
  add_count(command, "--batch", flags.batch, "Rows", 1 << 20)->required();
  command.add_option("--length", flags.length, "Samples or frames in a row")
      ->transform(whole_number(0, uint64_t{1} << 40))
      ->type_name("N")
      ->required();
  add_count(command, "--target-length", flags.target_length, "Labels in a row", INT32_MAX);
  add_repeatable(command, "--checkpoint", flags.policies, "POLICY",
                 "none, cheap, layers or sqrt; default: the first three")
      ->check(accepted_by(parse_policy));
  command.add_option("--mode", flags.mode, "Default: train")
      ->check(CLI::IsMember({"train", "infer"}));
  add_count(command, "--steps", flags.steps, "Timed steps; default: 3", 1 << 20);
  command.add_flag("--dry-run", flags.dry_run, "Predict bytes and FLOPs without running");
  command.add_flag("--dtypes", flags.dtypes, "Also print the types that each module computes with");
  command.add_flag("--input-grad", flags.input_grad,
                   "Make the audio need a gradient, to see what that wastes");
  add_model_flags(command, common);
  add_freeze(command, common);
  return command;
}

CLI::App& add_transcribe(CLI::App& app, CommonFlags& common, TranscribeFlags& flags) {
  CLI::App& command = add_command(app, common, "transcribe", "Turn speech into text",
                                  "facebook/wav2vec2-base-960h clip.wav");
  command.add_option("model", flags.model, "A model folder or a hub name")->required();
  CLI::Option* audio = command.add_option("audio", flags.files, "WAV, FLAC, Ogg or MP3 files");
  CLI::Option* data =
      command.add_option("--data", flags.manifest, "A CSV, TSV or JSON Lines manifest")
          ->excludes(audio)
          ->type_name("MANIFEST");
  add_repeatable(command, "--column", flags.columns, "KEY=NAME",
                 "The manifest's name for path or text")
      ->check(accepted_by(check_assignment))
      ->needs(data);
  add_count(command, "--batch", flags.batch, "Clips to run at once; default: 1", 1 << 20);
  add_model_flags(command, common);
  command.callback([&] {
    if (flags.files.empty() && flags.manifest.empty())
      throw CLI::RequiredError("An audio file, or --data,");
  });
  return command;
}

CLI::App& add_predict(CLI::App& app, CommonFlags& common, PredictFlags& flags) {
  CLI::App& command =
      add_command(app, common, "predict", "Classify or tag text, answer questions or fill masks",
                  "my-classifier \"A fine film.\"");
  command.add_option("model", flags.model, "A model folder or a hub name")->required();
  // Collected one at a time, since CLI11 would read a text in brackets as a list.
  CLI::Option* texts = command.add_option("text", flags.texts, "Texts, or questions")
                           ->allow_extra_args(false)
                           ->expected(1, 1 << 20);
  CLI::Option* data = command.add_option("--data", flags.table, "A CSV, TSV or JSON Lines table")
                          ->excludes(texts)
                          ->type_name("TABLE");
  command.add_option("--pair", flags.pair, "The second text, or the context, for every text")
      ->excludes(data);
  add_repeatable(command, "--column", flags.columns, "KEY=NAME",
                 "The table's name for text or text_pair")
      ->check(accepted_by(check_assignment))
      ->needs(data);
  add_count(command, "--batch", flags.batch, "Rows to run at once; default: 1", 1 << 20);
  add_count(command, "--max-length", flags.max_length,
            "Tokens in a row or window; default: the model's", INT32_MAX);
  add_count(command, "--candidates", flags.candidates, "For each mask; default: 5", INT32_MAX);
  add_count(command, "--max-answer-length", flags.longest_answer, "In tokens; default: 15",
            INT32_MAX);
  command.add_flag("--whole-words", flags.whole_words, "Give each word the tag of its first token");
  add_model_flags(command, common);
  command.callback([&] {
    if (flags.texts.empty() && flags.table.empty()) throw CLI::RequiredError("A text, or --data,");
  });
  return command;
}

CLI::App& add_dump(CLI::App& app, CommonFlags& common, DumpFlags& flags) {
  CLI::App& command = add_command(
      app, common, "dump", "Write a case's outputs and gradients, to compare with PyTorch's",
      "tests/reference/cases/wav2vec2_base_ctc --out actual.safetensors");
  command.add_option("case", flags.folder, "A model folder with case.json and inputs.safetensors")
      ->required();
  command.add_option("--out", flags.out, "The safetensors file to write")
      ->required()
      ->type_name("FILE");
  command.add_option("--checkpoint", flags.policy, "none (default), cheap, layers or sqrt")
      ->check(accepted_by(parse_policy))
      ->type_name("POLICY");
  add_model_flags(command, common);
  add_freeze(command, common);
  return command;
}

Status run(int argc, char** argv) {
  CLI::App app("Trains and runs speech and text encoders, with checkpoints by tape replay.",
               "encore");
  app.set_version_flag("--version", "encore " ENCORE_VERSION);
  app.require_subcommand(0, 1);
  CommonFlags common;
  StudyFlags study_flags;
  TranscribeFlags transcribe_flags;
  PredictFlags predict_flags;
  DumpFlags dump_flags;
  const CLI::App& study_command = add_study(app, common, study_flags);
  const CLI::App& transcribe_command = add_transcribe(app, common, transcribe_flags);
  const CLI::App& predict_command = add_predict(app, common, predict_flags);
  const CLI::App& dump_command = add_dump(app, common, dump_flags);
  const CLI::App& selftest_command = add_command(
      app, common, "selftest", "Check every kernel against a plain reference", "--device cuda");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return static_cast<Status>(app.exit(error));
    print_message("error", message(error.what(), "; see --help"));
    return bad_usage;
  }
  if (study_command.parsed()) return study(common, study_flags);
  if (transcribe_command.parsed()) return transcribe(common, transcribe_flags);
  if (predict_command.parsed()) return predict(common, predict_flags);
  if (dump_command.parsed()) return dump(common, dump_flags);
  if (selftest_command.parsed()) return selftest(common);
  print_message("error",
                "a command is required: study, transcribe, predict, dump or selftest; see --help");
  return bad_usage;
}

}  // namespace
}  // namespace encore::cli

int main(int argc, char** argv) {
  using namespace encore;
  set_warning_handler([](const std::string& text) { cli::print_message("warning", text); });
  try {
    return cli::run(argc, argv);
  } catch (const OutOfMemory& error) {
    cli::print_message("error", error.what());
    return cli::out_of_memory;
  } catch (const std::bad_alloc&) {
    cli::print_message("error", "out of memory on the host; use a smaller batch");
    return cli::out_of_memory;
  } catch (const std::exception& error) {
    cli::print_message("error", error.what());
    return cli::bad_input;
  }
}
