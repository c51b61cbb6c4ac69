// LK1, LK2: a debug program with its own JSON settings, linked to the installed release archives.
//
//   outsider CASES_FOLDER HAS_CUDA

#include <cmath>
#include <iostream>

#include <encore/encore.h>
#include <encore/nn/io/text/word_errors.h>
#include <encore/nn/mpi/world.h>
#include <nlohmann/json.hpp>

int main(int, char** argv) try {
  using namespace encore;
  const auto own = nlohmann::json::parse(R"({"samples": [900], "name": "outsider"})");
  bool ok = own.dump().size() > 9 && io::count_word_errors("a b", "a c").errors == 1;
  ok = ok && cuda_is_built() == (std::string_view(argv[2]) == "ON");
  ok = ok && mpi::world().size() == 1;
  int models = 0;
  for (const auto& folder : std::filesystem::directory_iterator(argv[1])) {
    for (const Device device : {cpu(), meta(), parse_device("auto")}) {
      const auto model = nn::load_model(folder.path(), {.device = device});
      const int64_t samples = own["samples"][0];
      const bool reads_text = model->frames(samples) == samples;
      const Tensor loss = (*model)(model->random_input(2, reads_text ? 9 : samples, 2)).loss;
      backward(loss);
      ok = ok && (device == meta() || std::isfinite(loss.item()));
      ++models;
    }
  }
  std::cout << models << " models ran\n";
  return ok && models > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
