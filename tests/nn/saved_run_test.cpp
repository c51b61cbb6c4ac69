#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include <encore/nn/internal/digest.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/train/folder.h>
#include <encore/tests/nn/toy_training.h>

using namespace encore;
using namespace encore::test;
namespace fs = std::filesystem;

namespace {

constexpr TaggerOptions shape{.layers = 1, .dropout = 0.2, .batch_norm = true};
/// Its weights must all be replaced by a resume.
constexpr TaggerOptions other_start{.layers = 1, .dropout = 0.2, .batch_norm = true, .seed = 9};

Rows rows() { return toy_rows(8, 2, 6); }

nn::TrainerOptions saving(const fs::path& folder, int64_t steps) {
  nn::TrainerOptions options = toy_options(steps, 3);
  options.schedule = nn::schedule::inverse_sqrt(2);
  options.save = {.folder = folder, .resume = !folder.empty()};
  return options;
}

Bits unbroken(int64_t steps) {
  Tagger model(shape);
  train(model, rows(), saving("", steps));
  return state_bits(model);
}

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

}  // namespace

TEST_CASE("the digest in saved runs is FNV-1a") {
  // From the test vectors of the algorithm's authors.
  CHECK(internal::Digest().text() == std::to_string(0xcbf29ce484222325));
  CHECK(internal::Digest().add("foobar").text() == std::to_string(0x85944171f73967e8));
  CHECK(internal::Digest().add("fooba").add(int64_t{'r'}).text() ==
        std::to_string(0x85944171f73967e8));
}

TEST_CASE("a resumed run goes on bit for bit, also when it is made longer") {
  for (const std::optional<DType> autocast : {std::optional<DType>(), std::optional(DType::f16)}) {
    const TemporaryFolder scratch;
    const auto options = [&](const fs::path& folder, int64_t steps) {
      nn::TrainerOptions made = saving(folder, steps);
      made.autocast = autocast;
      made.loss_scaling = {.initial_scale = 0x1p18, .growth_interval = 2};
      return made;
    };
    Tagger whole(shape);
    const History expected = train(whole, rows(), options("", 8));
    Tagger first(shape);
    Values losses = train(first, rows(), options(scratch / "run", 4)).losses;
    Tagger second(other_start);
    const History rest = train(second, rows(), options(scratch / "run", 8));
    CHECK(rest.steps.at(0).step == 5);
    losses.insert(losses.end(), rest.losses.begin(), rest.losses.end());
    CHECK(losses == expected.losses);
    CHECK(state_bits(second) == state_bits(whole));

    Tagger third(other_start);
    CHECK(train(third, rows(), options(scratch / "run", 6)).steps.empty());
    CHECK(state_bits(third) == state_bits(whole));
    CHECK(names_in(scratch.path()) == std::set<std::string>{"run"});
  }
}

// tests/reference/saved_run is what `train(model, rows(), saving(folder, 4))` wrote in format 1.
TEST_CASE("a run saved in the first format still resumes, with its data order and dropout") {
  const TemporaryFolder scratch;
  fs::copy(data_path("reference/saved_run"), scratch / "run");
  Tagger whole(shape);
  const Values expected = train(whole, rows(), saving("", 7)).losses;
  Tagger model(other_start);
  const Values losses = train(model, rows(), saving(scratch / "run", 7)).losses;
  CHECK(relative_error(losses, Values(expected.begin() + 4, expected.end())) < 1e-4);
}

TEST_CASE("a parameter that is frozen at a resume keeps its moments") {
  const TemporaryFolder scratch;
  const auto run = [&](Tagger& model, const fs::path& folder, int64_t steps) {
    nn::TrainerOptions options = saving(folder, steps);
    options.on_step = [&](const nn::StepReport& report) {
      report.step == 1 || report.step == 2 ? model.freeze("head") : model.unfreeze();
    };
    train(model, rows(), options);
  };
  Tagger whole(shape);
  run(whole, "", 5);
  Tagger first(shape);
  run(first, scratch / "run", 2);
  Tagger second(other_start);
  second.freeze("head");
  run(second, scratch / "run", 5);
  CHECK(state_bits(second) == state_bits(whole));
}

TEST_CASE("Ctrl-C ends the step, saves and returns") {
  const TemporaryFolder scratch;
  {
    Tagger model(shape);
    nn::Trainer trainer(model, saving(scratch / "run", 5));
    const nn::StopOnInterrupt guard(trainer);
    CHECK_FALSE(trainer.fit(dataset_of(rows()), [&](const Rows& some) {
      if (trainer.step() == 1) std::raise(SIGINT);
      return model(some);
    }));
    CHECK(trainer.step() == 2);
  }
  Tagger model(other_start);
  CHECK(train(model, rows(), saving(scratch / "run", 5)).steps.size() == 3);
  CHECK(state_bits(model) == unbroken(5));
}

TEST_CASE("saving overwrites nothing that is not its own") {
  const TemporaryFolder scratch;
  Tagger model(shape);
  scratch.write("source/model.safetensors", "precious");
  CHECK_ERROR(nn::Trainer(model, saving(scratch / "source", 1)), "not a training run's");
  CHECK_ERROR(nn::Trainer(model, saving(scratch / "source/model.safetensors", 1)), "it is a file");
  CHECK_ERROR(nn::Trainer(model, saving(scratch / "source/model.safetensors/run", 1)),
              "cannot save");
  CHECK_ERROR(nn::Trainer(model, saving(".", 1)), "working folder");
  CHECK(internal::read_file(scratch / "source/model.safetensors") == "precious");

  fs::create_directory(scratch / "real");
  fs::create_directory_symlink("real", scratch / "link");
  nn::TrainerOptions options = saving(scratch / "link/", 3);
  options.save.every = 1;
  int saves = 0;
  options.save.write_files = [&](const fs::path& staged) {
    internal::write_file(staged / "config.json", [&](std::ostream& out) { out << ++saves; });
  };
  options.on_step = [&](const nn::StepReport& report) {
    if (report.step == 2) scratch.write("real/notes/first.txt", "mine");
  };
  train(model, rows(), options);
  CHECK(fs::is_symlink(scratch / "link"));
  CHECK(internal::read_file(scratch / "real/config.json") == "3");
  CHECK(internal::read_file(scratch / "real/notes/first.txt") == "mine");
  options.save.resume = false;
  CHECK_ERROR(nn::Trainer(model, options), "already holds a training run");
}

TEST_CASE("resuming refuses what would not be the same run") {
  const TemporaryFolder scratch;
  Tagger model(shape);
  nn::TrainerOptions options = saving(scratch / "run", 1);
  options.save.settings["manifest"] = "a.csv";
  train(model, rows(), options);
  CHECK_ERROR(train(model, toy_rows(9), options), "count of rows was 8 and is now 9");
  CHECK_ERROR(train(model, toy_rows(8), options), "lengths");
  nn::TrainerOptions changed = options;
  changed.batch = 2;
  CHECK_ERROR(train(model, rows(), changed), "batch was 3 and is now 2");
  changed = options;
  changed.seed = 4;
  CHECK_ERROR(train(model, rows(), changed), "seed was 3");
  changed.save.settings["manifest"] = "b.csv";
  CHECK_ERROR(nn::Trainer(model, changed), "manifest was a.csv and is now b.csv");
  Tagger deeper({.layers = 2});
  CHECK_ERROR(nn::Trainer(deeper, options), "lacks weights");

  fs::resize_file(scratch / "run/optimizer.safetensors", 2000);
  CHECK_ERROR(nn::Trainer(model, options), "optimizer.safetensors");
  scratch.write("run/encore_run.json", R"({"format": 1, "step": -1})");
  CHECK_ERROR(nn::Trainer(model, options), "is damaged (step is -1)");
  scratch.write("run/encore_run.json", R"({"format": 2})");
  CHECK_ERROR(nn::Trainer(model, options), "has format 2");
}

TEST_CASE("a save that finds no room leaves the last one") {
  const TemporaryFolder scratch;
  Tagger first(shape);
  train(first, rows(), saving(scratch / "run", 2));
  {
    Tagger model(other_start);
    nn::TrainerOptions options = saving(scratch / "run", 4);
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    options.save.write_files = [&](const fs::path&) {
      const rlimit tight{fs::file_size(scratch / "run/model.safetensors"), usual.rlim_max};
      setrlimit(RLIMIT_FSIZE, &tight);
    };
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    const std::string error = error_of([&] { train(model, rows(), options); });
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);
    CHECK_MESSAGE(error.ends_with("/run: cannot write optimizer.safetensors: File too large"),
                  error);
  }
  CHECK(names_in(scratch.path()) == std::set<std::string>{"run"});
  Tagger model(other_start);
  CHECK(train(model, rows(), saving(scratch / "run", 4)).steps.size() == 2);
  CHECK(state_bits(model) == unbroken(4));
}

TEST_CASE("a folder that was moved aside when its writer died comes back") {
  const TemporaryFolder scratch;
  scratch.write(".run.encore-previous/kept", "old");
  scratch.write(".run.encore-partial-1/half", "new");
  nn::prepare_to_replace(scratch / "run");
  CHECK(names_in(scratch.path()) == std::set<std::string>{"run"});
  CHECK(names_in(scratch / "run") == std::set<std::string>{"kept"});
}

TEST_CASE("killed 50 times, a run reaches the same weights" * doctest::test_suite("deep")) {
  const TemporaryFolder scratch;
  Generator random(1);
  for (int kills = 0; kills < 50; ++kills) {
    const auto delay = static_cast<useconds_t>(random.below(4000));
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      try {
        Tagger model(shape);
        nn::TrainerOptions options = saving(scratch / "run", INT32_MAX);
        options.save.every = 1;
        options.on_step = [&, armed = false](const nn::StepReport&) mutable {
          if (!std::exchange(armed, true)) ualarm(delay + 1, 0);
        };
        std::signal(SIGALRM, [](int) { std::raise(SIGKILL); });
        train(model, rows(), options);
      } catch (const std::exception& error) {
        std::fputs(error.what(), stderr);
      }
      _exit(1);
    }
    int status = 0;
    waitpid(child, &status, 0);
    REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
  }
  Tagger model(shape);
  const int64_t steps = nn::Trainer(model, saving(scratch / "run", 0)).step() + 2;
  INFO("steps: ", steps);
  train(model, rows(), saving(scratch / "run", steps));
  CHECK(state_bits(model) == unbroken(steps));
  CHECK(names_in(scratch.path()) == std::set<std::string>{"run"});
}
