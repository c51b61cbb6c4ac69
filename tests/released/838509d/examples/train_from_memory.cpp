// Gives `Trainer` rows from memory: series of different lengths, each a noisy tone, and which of
// three pitches it has. A memory limit shows it recovering from batches that do not fit.

#include <cmath>
#include <iostream>

#include <encore/encore.h>

using namespace encore;

constexpr int64_t pitches = 3, width = 16;

struct Tone {
  std::vector<float> samples;
  int64_t pitch;
};

std::vector<Tone> make_tones(int count, Generator& random) {
  std::vector<Tone> tones(count);
  for (Tone& tone : tones) {
    tone.pitch = random.below(pitches);
    tone.samples.resize(20 + random.below(200));
    double phase = 6 * random.uniform();
    for (float& sample : tone.samples) {
      phase += 0.5 * static_cast<double>(tone.pitch + 1);
      sample = static_cast<float>(std::sin(phase) + random.uniform() - 0.5);
    }
  }
  return tones;
}

struct Listener : nn::Module {
  static constexpr int64_t window = 5;
  nn::Conv1d filters{this, "filters", 1, width, window};
  nn::Linear mix{this, "mix", width, width}, head{this, "head", width, pitches};

  nn::Loss operator()(const std::vector<Tone>& tones) const {
    std::vector<std::vector<float>> samples;
    std::vector<int64_t> wanted;
    for (const Tone& tone : tones) {
      samples.push_back(tone.samples);
      wanted.push_back(tone.pitch);
    }
    Padded batch = pad_rows(samples);
    for (int64_t& length : batch.lengths) length -= window - 1;
    const Tensor frames = gelu(mix(gelu(filters(unsqueeze(batch.values, -1)))));
    const Tensor logits = head(mean_by_length(frames, batch.lengths));
    const Tensor labels = tensor(wanted);
    nn::Loss loss(cross_entropy(logits, labels), tones.size());
    loss.tallies["right"] = sum(argmax(logits, -1) == labels).item();
    return loss;
  }
};

int main() {
  const DefaultDevice device(parse_device("auto"));
  Generator random(1);
  const auto length_of = [](const Tone& tone) { return tone.samples.size(); };
  const nn::Dataset<Tone> training = nn::in_memory(make_tones(256, random), length_of);
  const nn::Dataset<Tone> unseen = nn::in_memory(make_tones(100, random), length_of);

  const auto print = [](const nn::StepReport& report) {
    if (report.step % 16 != 1) return;
    std::cout << "step " << report.step << ": loss " << report.loss << ", recovery "
              << nn::recovery_name(report.recovered) << "\n";
  };
  const MemoryLimit limit(default_device(), parse_bytes("600KB"));
  Listener model;
  nn::Trainer trainer(model, {.epochs = 6,
                              .batch = 16,
                              .adamw = {.lr = 2e-2},
                              .schedule = nn::schedule::constant(10),
                              .warn_of_recovery = false,
                              .on_step = print});
  trainer.fit(training, model);

  const double accuracy = trainer.evaluate(unseen, model).tallies["right"] / 100;
  std::cout << "accuracy on new rows: " << 100 * accuracy << "%\n";
  return accuracy > 0.95 ? 0 : 1;
}
