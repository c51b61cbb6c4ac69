#include <utility>

#include <encore/core/error.h>
#include <encore/core/internal/philox.h>
#include <encore/core/internal/thread_state.h>
#include <encore/core/random.h>

namespace encore {

RandomKey Generator::next_key() { return {seed_, offset_++}; }

double Generator::uniform() { return static_cast<double>(below(int64_t{1} << 53)) * 0x1p-53; }

int64_t Generator::below(int64_t count) {
  if (count < 1) fail("cannot draw a number below ", count);
  return internal::integer_value(internal::philox(next_key(), 0), static_cast<uint64_t>(count));
}

void Generator::set_state(RandomKey state) {
  seed_ = state.seed;
  offset_ = state.offset;
}

Generator& default_generator() {
  static Generator shared;
  const internal::ThreadState& state = internal::thread_state();
  if (state.generator != nullptr) return *state.generator;
  if (state.inside_op) {
    fail("an op drew from the default generator, so a replay would differ: give the op a ",
         "RandomKey when it is made, and draw from a Generator set to that state");
  }
  return shared;
}

void manual_seed(uint64_t seed) { default_generator().set_state({seed, 0}); }

UseGenerator::UseGenerator(Generator& generator)
    : previous_(std::exchange(internal::thread_state().generator, &generator)) {}

UseGenerator::~UseGenerator() { internal::thread_state().generator = previous_; }

}  // namespace encore
