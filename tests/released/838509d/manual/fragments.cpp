#include "context.h"
#include <encore/nn/io/hub.h>
#include <encore/nn/io/text_generator.h>
#include <encore/nn/mpi/world.h>
namespace pages::checkpointing_page {
void block_1() {
Checkpointing scope(Policy::layers);
backward(loss_of(model));
}
}
namespace pages::checkpointing_page {
void block_2() {
Tensor y = checkpoint([&] { return block(x, mask); });                 // keeps x and mask
Tensor z = checkpoint(keep::matmuls, [&] { return block(y, mask); });  // also keeps products
}
}
namespace pages::checkpointing_page {
void block_3() {
Checkpointing scope(Policy::budget(parse_bytes("2GB")));
backward(loss_of(model));
}
}
namespace pages::generation_page {
void block_1() {



const io::TextGenerator generate(io::resolve_model("google-t5/t5-small"));
std::string text = generate({"translate English to German: Good morning."})[0][0].text;
}
}
namespace pages::generation_page {
void block_2() {
const nn::SequenceGenerator generate(model, {.max_new_tokens = 40, .beams = 4, .results = 2});
const auto results = generate(ids, lengths);  // for each row, best first
for (const nn::Hypothesis& each : results[0]) show(each.tokens, each.score);
}
}
namespace pages::guide_page {
void block_2() {
Tensor x = tensor(samples, {2, 16000});      // copies a span or vector
Tensor y = mean(square(x - 0.5), -1);        // broadcasting; negative dimensions count from the end
std::vector<float> values = y.to_vector();   // or y.copy_to(span), or item() for one element
std::cout << y << "\n";
}
}
namespace pages::guide_page {
struct Scaled : nn::Module {
  Scaled(Module* parent, std::string name, int64_t width)
      : Module(parent, std::move(name)),
        mix(this, "mix", width, width, {.bias = false}),
        gain(this, "gain", {width}, nn::init::constant(1)) {}

  Tensor operator()(const Tensor& x) const { return gain * mix(x); }

  nn::Linear mix;
  nn::Parameter gain;  // nn::Buffer is saved and moved too, but not trained
};

struct Tower : nn::Module {
  Tower(int64_t depth, int64_t width) : layers(this, "layers", depth, width) {}
  nn::List<Scaled> layers;  // its weights are layers.0.gain, layers.0.mix.weight, ...
};
}
namespace pages::guide_page {
void block_4() {
backward(loss);                       // adds to each leaf's grad(), and frees the tape
Tensors g = grad(loss, {x, hidden});  // or returns chosen gradients
{ NoGrad guard; /* nothing is recorded on this thread */ }
add_grad_hook(weight, [](const Tensor& g) { std::cout << g << "\n"; });
}
}
namespace pages::hub_page {
void block_1() {
const auto path = io::resolve_model("facebook/wav2vec2-base-960h");
const auto model = io::load_model(path);
}
}
namespace pages::input_page {
void block_1() {
const auto path = io::resolve_model("facebook/wav2vec2-base-960h");
const auto model = io::load_model(path);
const io::SpeechProcessor processor(path);
for (const io::SpeechRow& row : io::read_speech_manifest("clips.csv")) {
  Tensor features = processor.features(processor.read(row.file()));  // one row of the input
}
}
}
namespace pages::mixed_precision_page {
void block_1() {
Autocast low(DType::bf16);   // or DType::f16
backward(loss_of(model));
}
}
namespace pages::mixed_precision_page {
void block_2() {
Tensor y = [&] { Autocast island(DType::f32); return front_end(x); }();
y = autocast(y);   // back to the half stream
}
}
namespace pages::mixed_precision_page {
void block_3() {
nn::LossScaler scaler;
backward(scaler.scale(loss));
scaler.unscale(optimizer);
nn::clip_grad_norm(model.parameters(), 1.0);
if (scaler.step(optimizer)) ++step;   // false: the gradients overflowed, and nothing changed
optimizer.zero_grad();
}
}
namespace pages::models_page {
void block_1() {
auto model = nn::load_model(folder, {.head = nn::Head::ctc, .overrides = {"layerdrop=0"}});
nn::ModelOutput output = (*model)({.values = audio, .lengths = lengths, .targets = targets});
}
}
namespace pages::text_page {
void block_1() {
const io::Tokenizer tokenizer(folder);
const std::vector rows{tokenizer.encode("A fine film."), tokenizer.encode_pair("Who?", "She did.")};
const nn::ModelOutput output = (*model)(tokenizer.batch(rows));
}
}
namespace pages::training_page {
void block_1() {
struct Review { std::vector<int64_t> ids; int64_t label; };
const std::vector<Review> reviews = my_rows("train"), held_out = my_rows("test");

const auto loss = [&](const std::vector<Review>& rows) {
  std::vector<std::vector<int64_t>> ids;
  std::vector<int64_t> labels;
  for (const Review& row : rows) {
    ids.push_back(row.ids);
    labels.push_back(row.label);
  }
  const Padded batch = pad_rows(ids);
  return cross_entropy(model(batch.values, batch.lengths), tensor(labels));
};
const auto length_of = [](const Review& row) { return row.ids.size(); };

nn::Trainer trainer(model, {.epochs = 3, .batch = 16, .adamw = {.lr = 2e-5},
                            .save = {.folder = "run", .every = 500, .resume = true}});
const nn::StopOnInterrupt ctrl_c(trainer);
trainer.fit(nn::in_memory(reviews, length_of), loss);
std::cout << trainer.evaluate(nn::in_memory(held_out), loss).loss << "\n";
}
}
namespace pages::training_page {
void block_2() {


nn::Communicator& replicas = mpi::world();
const DefaultDevice device(nn::replica_device("auto", replicas));  // a GPU each
MyModel model;
nn::Trainer trainer(model, {.batch = 64, .replicas = &replicas});
}
}
namespace pages::weights_page {
void block_1() {
nn::save_weights(block, "block.safetensors");
nn::LoadReport report = nn::load_weights(block, "block.safetensors");

TensorMap tensors = load_torch_file("pytorch_model.bin", cpu());
save_safetensors("model.safetensors", tensors);
}
}
