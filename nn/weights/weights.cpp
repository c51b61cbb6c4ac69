#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/internal/replace.h>
#include <encore/nn/weights/internal/weight_source.h>
#include <encore/nn/weights/safetensors.h>
#include <encore/nn/weights/weights.h>

namespace encore::nn {
namespace {

using internal::StoredTensor;
using internal::StoredTensors;

/// Endings of names as older files spell them, and as modules do.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> old_spellings{{
    {".weight_g", ".parametrizations.weight.original0"},
    {".weight_v", ".parametrizations.weight.original1"},
    {"LayerNorm.gamma", "LayerNorm.weight"},
    {"LayerNorm.beta", "LayerNorm.bias"},
}};

/// The names under which a file may hold a module's tensor, the module's own first.
std::vector<std::string> spellings(const std::string& name, const std::string& prefix) {
  std::vector<std::string> names{name};
  for (const auto& [old_ending, ending] : old_spellings) {
    if (name.ends_with(ending))
      names.push_back(message(name.substr(0, name.size() - ending.size()), old_ending));
  }
  for (size_t i = 0, count = names.size(); i < count && !prefix.empty(); ++i) {
    const bool has_prefix = names[i].starts_with(prefix + ".");
    names.push_back(has_prefix ? names[i].substr(prefix.size() + 1) : prefix + "." + names[i]);
  }
  return names;
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t shown = 4;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), shown); ++i) text += (i > 0 ? ", " : "") + names[i];
  return names.size() > shown ? message(text, " and ", names.size() - shown, " more") : text;
}

void check_fits(const std::string& name, const StoredTensor& stored, const Tensor& target) {
  if (stored.shape != target.shape()) {
    fail(stored.file, ": tensor '", name, "' has shape ", stored.shape, " where the model needs ",
         target.shape(), ": the config and the weights do not belong together");
  }
  if (is_floating(stored.dtype()) != is_floating(target.dtype())) {
    fail(stored.file, ": tensor '", name, "' is ", stored.dtype(), " where the model needs ",
         target.dtype());
  }
}

/// One of the module's tensors, and its name in the file if it has one.
struct Match {
  NamedTensor entry;
  std::string stored{};
  /// The file's other names for it, if it is tied.
  std::vector<std::string> copies{};
};

std::vector<Match> match_names(const Module& module, const StoredTensors& stored,
                               const internal::WeightSource& source, const std::string& prefix,
                               LoadReport& report) {
  std::vector<Match> matches;
  std::map<const void*, size_t> positions;
  std::set<std::string> used;
  for (const NamedTensor& entry : module.state()) {
    const auto [position, is_new] =
        positions.emplace(&internal::data_of(entry.tensor), matches.size());
    if (is_new) matches.push_back({entry});
    for (const std::string& spelling : spellings(entry.name, prefix)) {
      const std::string name = source.stored_name ? source.stored_name(spelling) : spelling;
      if (!stored.contains(name)) continue;
      check_fits(name, stored.at(name), entry.tensor);
      Match& match = matches[position->second];
      if (match.stored.empty()) match.stored = name;
      if (name != match.stored) match.copies.push_back(name);
      used.insert(name);
      break;
    }
  }
  for (const Match& match : matches) {
    if (match.stored.empty()) {
      report.missing.push_back(match.entry.name);
    } else {
      report.stored_names[match.entry.name] = match.stored;
    }
  }
  for (const auto& [name, tensor] : stored) {
    if (!used.contains(name)) report.unused.push_back(name);
  }
  return matches;
}

/// A config must not make a small file allocate without bound, as by a vast new head.
void check_growth(const std::vector<Match>& matches, const std::string& source,
                  const LoadReport& report) {
  double held = 0, added = 0;
  for (const Match& match : matches) {
    const Tensor& target = match.entry.tensor;
    if (target.device() == meta())
      (match.stored.empty() ? added : held) += static_cast<double>(target.numel());
  }
  if (added <= held + internal::limits::new_elements) return;
  fail(source, " lacks ", some_of(report.missing), ", to which its config gives over ",
       internal::limits::new_elements,
       " more elements than the weights have: correct the config's sizes");
}

void warn_of_differing_copies(const Match& match, const StoredTensors& stored) {
  for (const std::string& copy : match.copies) {
    if (internal::same_values(stored.at(match.stored), stored.at(copy))) continue;
    warn(message(stored.at(copy).file, ": ", copy, " is not used: the model ties it to ",
                 match.stored, ", which has other values"));
  }
}

/// A part at a time, so that there is never a second copy.
void read_into(const Tensor& target, const StoredTensor& source) {
  constexpr int64_t part = 1 << 18;
  internal::PieceWriter writer(target);
  for (int64_t first = 0; first < target.numel(); first += part) {
    writer.append(
        source.read_elements(first, std::min(part, target.numel() - first), target.dtype()));
  }
}

void load_one(const Match& match, const StoredTensors& stored, std::optional<Device> device) {
  const Tensor& target = match.entry.tensor;
  const bool replaces = device && target.device() == meta();
  if (replaces && *device == meta()) return;
  warn_of_differing_copies(match, stored);
  if (match.stored.empty()) {
    if (!replaces) return;
    if (!match.entry.init) fail("'", match.entry.name, "' is missing and has no initialiser");
    internal::replace_value(target, match.entry.init(target.shape(), *device).to(target.dtype()));
    return;
  }
  const Device place = replaces ? *device : target.device();
  const StoredTensor& source = stored.at(match.stored);
  const bool is_large = internal::is_too_large(place, target.bytes());
  const bool is_its_own_copy =
      replaces && !is_large && place == cpu() && source.dtype() == target.dtype();
  if (!is_its_own_copy && place != meta() && source.read_bytes && is_floating(target.dtype()) &&
      target.is_contiguous()) {
    if (!replaces) return read_into(target, source);
    const Tensor value = is_large ? internal::idle_zeros(target.shape(), target.dtype(), place)
                                  : empty(target.shape(), target.dtype(), place);
    read_into(value, source);
    return internal::replace_value(target, value);
  }
  const Tensor value = source.read(place == meta() ? place : cpu()).to(target.dtype()).to(place);
  replaces ? internal::replace_value(target, value) : target.copy_from(value);
}

}  // namespace

void save_weights(const Module& module, const std::filesystem::path& file) {
  save_safetensors(file, internal::distinct_tensors(module));
}

LoadReport load_weights(Module& module, const std::filesystem::path& path,
                        const LoadWeightsOptions& options) {
  return internal::load_weights_from(
      module, {path.string(), [&] { return internal::open_weights(path); }}, options);
}

void freeze_by_stored_names(Module& module, const std::vector<std::string>& names,
                            const LoadReport& report) {
  if (std::ranges::count(names, "none") > 0) module.unfreeze();
  for (const std::string& parts : names) {
    if (parts == "none") continue;
    bool found = false;
    for (const NamedTensor& entry : module.named_parameters()) {
      const auto stored = report.stored_names.find(entry.name);
      if (stored == report.stored_names.end() || !has_dotted_parts(stored->second, parts)) continue;
      entry.tensor.set_requires_grad(false).set_grad({});
      found = true;
    }
    const auto is_named = [&](const NamedTensor& entry) {
      return has_dotted_parts(entry.name, parts);
    };
    if (!found || std::ranges::any_of(module.named_parameters(), is_named)) module.freeze(parts);
  }
}

}  // namespace encore::nn

namespace encore::internal {

TensorMap distinct_tensors(const nn::Module& module) {
  TensorMap tensors;
  std::set<const void*> seen;
  for (const nn::NamedTensor& entry : module.state()) {
    if (seen.insert(&data_of(entry.tensor)).second &&
        !tensors.emplace(entry.name, entry.tensor).second) {
      fail("cannot save: two tensors are named '", entry.name, "'");
    }
  }
  return tensors;
}

nn::LoadReport load_weights_from(nn::Module& module, const WeightSource& source,
                                 const nn::LoadWeightsOptions& options) {
  const StoredTensors stored = source.open();
  nn::LoadReport report;
  const std::vector<nn::Match> matches =
      nn::match_names(module, stored, source, options.optional_prefix, report);
  std::vector<std::string> required = report.missing;
  if (options.may_be_missing) std::erase_if(required, options.may_be_missing);
  if (!required.empty()) {
    fail(source.name, " lacks weights that the model needs: ", nn::some_of(required),
         "; use the config that was saved with them");
  }
  if (options.device && *options.device != meta()) nn::check_growth(matches, source.name, report);

  const NoGrad no_grad;
  for (const nn::Match& match : matches) nn::load_one(match, stored, options.device);
  std::vector<std::string> unexpected = report.unused;
  if (options.may_be_unused) std::erase_if(unexpected, options.may_be_unused);
  if (!unexpected.empty()) {
    warn(message(source.name,
                 " holds tensors that the model does not use: ", nn::some_of(unexpected)));
  }
  return report;
}

}  // namespace encore::internal
