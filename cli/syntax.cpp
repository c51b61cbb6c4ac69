// Each command's syntax, and parsing a command line by it.

#include <algorithm>
#include <functional>
#include <memory>

#include <CLI/CLI.hpp>
#include <encore/cli/commands.h>
#include <encore/cli/options.h>
#include <encore/cli/output.h>
#include <encore/cli/policy.h>
#include <encore/core/error.h>

namespace encore::cli {
namespace {

CLI::App& add_study(CLI::App& app, CommonFlags& common, StudyFlags& flags) {
  CLI::App& command =
      add_command(app, common, "study", "Measure a step under each checkpoint policy",
                  "wav2vec2-base --batch 2 --length 80000");
  command
      .add_option("model", flags.model,
                  "A model folder, a built-in name such as wav2vec2-base, or a hub name")
      ->required();
  add_count(command, "--batch", flags.batch,
            "Rows; with --memory-limit, by default the most that fit", largest_batch);
  add_count(command, "--length", flags.length, "Samples, frames or tokens in a row",
            uint64_t{1} << 40, 0)
      ->required();
  add_count(command, "--min-length", flags.min_length,
            "Ragged rows: each step draws new lengths, from this to --length", uint64_t{1} << 40);
  add_count(command, "--target-length", flags.target_length, "Labels in a row", INT32_MAX);
  add_repeatable(
      command, "--checkpoint", flags.policies, "POLICY",
      "none, cheap, layers, sqrt, budget:SIZE, best:SIZE or plan:F.json; default: the first three")
      ->check(accepted_by(check_policy));
  command.add_option("--mode", flags.mode, "Default: train")
      ->check(CLI::IsMember({"train", "infer", "generate"}));
  add_count(command, "--beams", flags.beams, "For --mode generate; default: 1", 1 << 20);
  command.add_option("--optimizer", flags.optimizer, "Also hold this optimizer's state")
      ->check(CLI::IsMember({"none", "adamw"}));
  command.add_option("--report", flags.report, "Write a page of charts and tables")
      ->type_name("F.html");
  command.add_option("--trace", flags.trace, "Write a trace for Perfetto")->type_name("F.json");
  command.add_option("--graph", flags.graph, "Write the tape's ops and values, for a solver")
      ->type_name("F.json");
  command.add_flag("--bound", flags.bound, "Also find the least that each budget could redo");
  command.callback([&] {
    if ((flags.bound || !flags.graph.empty()) && (flags.mode != "train" || !common.offload.empty()))
      throw CLI::ValidationError("--bound and --graph", "need --mode train, and no --offload");
    if (flags.batch == 0 && (!flags.graph.empty() || std::ranges::any_of(flags.policies, is_plan)))
      throw CLI::RequiredError("With --graph or a plan, --batch");
    if (flags.batch == 0 && !common.memory_limit)
      throw CLI::RequiredError("--batch, or --memory-limit to find the largest,");
    if (flags.batch == 0 && !common.offload.empty())
      throw CLI::RequiredError("With --offload, --batch");
    check_offload(common, flags.policies);
    if (flags.min_length > flags.length)
      throw CLI::ValidationError(
          "--min-length", message(*flags.min_length, " is more than --length, ", flags.length));
  });
  add_count(command, "--steps", flags.steps, "Timed steps; default: 3", 1 << 20);
  command.add_flag("--dry-run", flags.dry_run, "Predict bytes and FLOPs without running");
  command.add_flag("--dtypes", flags.dtypes, "Also print the types that each module computes with");
  command.add_flag("--input-grad", flags.input_grad,
                   "Make the audio need a gradient, to see what that wastes");
  add_offload(command, common);
  add_model_flags(command, common);
  add_freeze(command, common);
  add_lora(command, common.lora);
  return command;
}

CLI::App& add_transcribe(CLI::App& app, CommonFlags& common, TranscribeFlags& flags) {
  CLI::App& command = add_command(app, common, "transcribe", "Turn speech into text",
                                  "facebook/wav2vec2-base-960h clip.wav");
  add_model(command, flags.model);
  CLI::Option* data = add_inputs(command, common, "audio", "WAV, FLAC, Ogg or MP3 files",
                                 flags.files, flags.manifest);
  add_columns(command, flags.columns, "path, text, offset, duration or end")->needs(data);
  add_count(command, "--batch", flags.batch, "Clips to run at once; default: 1", 1 << 20);
  add_count(command, "--window", flags.window,
            "Longer clips run in windows of this many seconds; default: 40", 1 << 20);
  add_model_flags(command, common);
  return command;
}

CLI::App& add_predict(CLI::App& app, CommonFlags& common, PredictFlags& flags) {
  CLI::App& command = add_command(app, common, "predict",
                                  "Classify text or speech, tag, answer questions or fill masks",
                                  "my-classifier \"A fine film.\"");
  add_model(command, flags.model);
  CLI::Option* data = add_inputs(command, common, "text", "Texts, questions, or clips to classify",
                                 flags.texts, flags.table);
  command.add_option("--pair", flags.pair, "The second text, or the context, for every text")
      ->excludes(data);
  add_columns(command, flags.columns, "text or text_pair")->needs(data);
  add_count(command, "--batch", flags.batch, "Rows to run at once; default: 1", 1 << 20);
  add_count(command, "--max-length", flags.max_length,
            "Tokens in a row or window; default: the model's", INT32_MAX);
  add_count(command, "--candidates", flags.candidates, "For each mask; default: 5", INT32_MAX);
  add_count(command, "--max-answer-length", flags.longest_answer, "In tokens; default: 15",
            INT32_MAX);
  command.add_flag("--whole-words", flags.whole_words, "Give each word the tag of its first token");
  add_model_flags(command, common);
  return command;
}

CLI::App& add_embed(CLI::App& app, CommonFlags& common, EmbedFlags& flags) {
  CLI::App& command =
      add_command(app, common, "embed", "Turn texts into vectors",
                  "sentence-transformers/all-MiniLM-L6-v2 --data texts.csv --out vectors.npy");
  add_model(command, flags.model);
  CLI::Option* data = add_inputs(command, common, "text", "Texts", flags.texts, flags.table);
  add_columns(command, flags.columns, "text")->needs(data);
  const auto check_npy = [](const std::string& file) {
    if (!file.ends_with(".npy"))
      fail("'", file, "' does not end in .npy, which is what is written");
  };
  command.add_option("--out", flags.out, "Write one matrix for NumPy, and print no vectors")
      ->check(accepted_by(check_npy))
      ->type_name("F.npy");
  CLI::Option* prompt = command.add_option("--prompt", flags.prompt, "Put this before each text");
  command
      .add_option("--prompt-name", flags.prompt_name,
                  "Or one of the model's prompts, such as query")
      ->excludes(prompt)
      ->type_name("NAME");
  add_count(command, "--batch", flags.batch, "Rows to run at once; default: 32", 1 << 20);
  add_truncation(command, flags.max_length);
  add_model_flags(command, common);
  return command;
}

CLI::App& add_tokenize(CLI::App& app, CommonFlags& common, TokenizeFlags& flags) {
  CLI::App& command = add_command(app, common, "tokenize", "Show the tokens that a model sees",
                                  "google-bert/bert-base-uncased \"A fine film.\"");
  add_model(command, flags.model);
  CLI::Option* data = add_inputs(command, common, "text", "Texts", flags.texts, flags.table);
  command.add_option("--pair", flags.pair, "The second text, for every text")->excludes(data);
  add_columns(command, flags.columns, "text or text_pair")->needs(data);
  add_truncation(command, flags.max_length);
  return command;
}

CLI::App& add_generate(CLI::App& app, CommonFlags& common, GenerateFlags& flags) {
  CLI::App& command =
      add_command(app, common, "generate", "Write text with a T5",
                  "google-t5/t5-small \"translate English to German: Hello.\" --beams 4");
  add_model(command, flags.model);
  CLI::Option* data = add_inputs(command, common, "text", "Prompts", flags.texts, flags.table);
  add_columns(command, flags.columns, "text")->needs(data);
  add_count(command, "--batch", flags.batch, "Rows to run at once; default: 1", 1 << 20);
  add_count(command, "--beams", flags.beams, "Default: the model's, or 1", 1 << 20);
  add_count(command, "--max-new-tokens", flags.max_new_tokens, "Default: the model's, or 20",
            INT32_MAX);
  add_count(command, "--min-new-tokens", flags.min_new_tokens, "Default: the model's, or 0",
            INT32_MAX, 0);
  add_count(command, "--max-length", flags.max_length, "Truncate prompts to this many tokens",
            INT32_MAX);
  add_model_flags(command, common);
  return command;
}

CLI::App& add_train(CLI::App& app, CommonFlags& common, TrainFlags& flags) {
  CLI::App& command =
      add_command(app, common, "train", "Fine-tune a model, on one process or under mpirun",
                  "facebook/wav2vec2-base-960h --data clips.csv --out tuned --epochs 3");
  add_model(command, flags.model);
  add_examples(command, common, flags.data, flags.columns, flags.max_length);
  command.add_option("--out", flags.out, "The model or adapter folder to make")->type_name("DIR");
  CLI::Option* eval =
      command.add_option("--eval", flags.eval, "A table to evaluate on, at the end")
          ->type_name("TABLE");
  command
      .add_flag("--keep-best", flags.keep_best,
                "Keep the best evaluated weights in best/ under --out")
      ->needs(eval);
  CLI::Option* steps =
      add_count(command, "--steps", flags.steps, "In all, also after --resume", INT32_MAX);
  add_count(command, "--epochs", flags.epochs, "Default: 1", INT32_MAX)->excludes(steps);
  add_count(command, "--batch", flags.batch, "Rows in a step, over all replicas; default: 8",
            1 << 20);
  add_count(command, "--micro-batch", flags.micro_batch, "The most rows to run at once", 1 << 20);
  add_number(command, "--lr", flags.lr, "AdamW's learning rate; default: 5e-5, or with LoRA 5e-4");
  add_number(command, "--head-lr", flags.head_lr,
             "The same for a new head; default: --lr, or for speech 100 times that, up to 0.01");
  add_count(command, "--warmup", flags.warmup, "Steps over which the rate rises; default: 0",
            INT32_MAX, 0);
  add_count(command, "--decay-until", flags.decay_until,
            "Then decay it linearly, to zero after this step", INT32_MAX);
  add_number(command, "--weight-decay", flags.weight_decay,
             "Not for biases and norms; default: 0.01");
  add_number(command, "--clip", flags.clip, "The largest gradient norm, or 0 for none; default: 1");
  command.add_flag("--new-head", flags.new_head,
                   "Make a new head, for the data's letters or labels");
  add_count(command, "--eval-every", flags.eval_every, "Also evaluate after this many steps",
            INT32_MAX, 0)
      ->needs(eval);
  add_count(command, "--save-every", flags.save_every, "Steps between saves; default: 500",
            INT32_MAX, 0);
  command.add_flag("--resume", flags.resume,
                   "Go on from the run in --out, if there is one, with its flags");
  command.add_flag("--dry-run", flags.dry_run,
                   "Predict each step's bytes without running it; needs no --out");
  command.add_flag("--shard-optimizer", flags.shard_optimizer,
                   "Each of N replicas keeps one Nth of the optimizer's state");
  command.callback([&] {
    if (command.count("--out") == 0 && (!flags.dry_run || flags.resume))
      throw CLI::RequiredError("--out");
    carry_flags_over(command, flags);
    check_offload(common, {flags.policy});
  });
  add_policy(command, flags.policy);
  add_offload(command, common);
  add_model_flags(command, common);
  add_freeze(command, common);
  add_lora(command, common.lora);
  return command;
}

CLI::App& add_evaluate(CLI::App& app, CommonFlags& common, EvaluateFlags& flags) {
  CLI::App& command = add_command(app, common, "evaluate", "Score a trained model on labelled rows",
                                  "tuned --data held-out.csv");
  add_model(command, flags.model);
  add_examples(command, common, flags.table, flags.columns, flags.max_length);
  add_count(command, "--batch", flags.batch, "Rows to run at once; default: 8", 1 << 20);
  add_model_flags(command, common);
  return command;
}

CLI::App& add_merge(CLI::App& app, CommonFlags& common, MergeFlags& flags) {
  CLI::App& command =
      add_command(app, common, "merge", "Write a LoRA adapter and its base as one model",
                  "my-adapter --out merged");
  command.add_option("adapter", flags.adapter, "An adapter's folder or hub name")->required();
  command.add_option("--out", flags.out, "The model folder to make")->required()->type_name("DIR");
  add_overrides(command, common);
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
  add_policy(command, flags.policy);
  add_model_flags(command, common);
  add_freeze(command, common);
  return command;
}

/// CLI11 would split a text in brackets, such as `[MASK]`, as a list. So it gets each with a zero
/// byte at its end, which no real argument has, and every option takes that off again.
void parse_verbatim(CLI::App& app, int argc, char** argv) {
  const CLI::Validator unmark(
      [](std::string& text) {
        std::erase(text, '\0');
        return std::string();
      },
      "");
  for (CLI::App* command : app.get_subcommands({})) {
    for (CLI::Option* option : command->get_options()) option->transform(unmark);
  }
  std::vector<std::string> reversed(std::reverse_iterator(argv + argc),
                                    std::reverse_iterator(argv + 1));
  for (std::string& argument : reversed) {
    if (argument.starts_with('[')) argument += '\0';
  }
  try {
    app.parse(reversed);
  } catch (const CLI::ExtrasError&) {
    std::vector<std::string> extra = app.remaining(/*recurse=*/true);  // its message reverses them
    std::ranges::reverse(extra);
    for (std::string& argument : extra) std::erase(argument, '\0');
    throw CLI::ExtrasError(extra);
  }
}

/// A command's part of the syntax, and how to run it once that has filled in its flags.
struct Command {
  const CLI::App* syntax;
  std::function<Status()> run;
};

template <class Flags>
Command command_of(CLI::App& app, CommonFlags& common,
                   CLI::App& (*add)(CLI::App&, CommonFlags&, Flags&),
                   Status (*run)(const CommonFlags&, const Flags&), Flags start = {}) {
  const auto flags = std::make_shared<Flags>(std::move(start));
  return {&add(app, common, *flags), [&common, flags, run] { return run(common, *flags); }};
}

}  // namespace

Status run(int argc, char** argv) {
  CLI::App app("Trains and runs speech and text encoders, with checkpoints by tape replay.",
               "encore");
  app.set_version_flag("--version", "encore " ENCORE_VERSION);
  app.footer(
      "Example:\n  encore transcribe facebook/wav2vec2-base-960h clip.wav\n\nEach command has its "
      "own --help.");
  app.require_subcommand(0, 1);
  CommonFlags common;
  StudyFlags typed;
  typed.arguments.assign(argv + 1, argv + std::max(argc, 1));
  const std::vector<Command> commands{
      command_of(app, common, add_study, study, typed),
      command_of(app, common, add_transcribe, transcribe),
      command_of(app, common, add_predict, predict),
      command_of(app, common, add_embed, embed),
      command_of(app, common, add_tokenize, tokenize),
      command_of(app, common, add_generate, generate),
      command_of(app, common, add_train, train),
      command_of(app, common, add_evaluate, evaluate),
      command_of(app, common, add_merge, merge),
      command_of(app, common, add_dump, dump),
      {&add_command(app, common, "selftest", "Check every kernel against a plain reference",
                    "--device cuda"),
       [&] { return selftest(common); }}};
  try {
    parse_verbatim(app, std::max(argc, 1), argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return static_cast<Status>(app.exit(error));
    print_message("error", message(error.what(), "; see --help"));
    return bad_usage;
  }
  std::string names;
  for (const Command& command : commands) {
    if (command.syntax->parsed()) return command.run();
    names += message(names.empty()                  ? ""
                     : &command == &commands.back() ? " or "
                                                    : ", ",
                     command.syntax->get_name());
  }
  print_message("error", "a command is required: " + names + "; see --help");
  return bad_usage;
}

}  // namespace encore::cli
