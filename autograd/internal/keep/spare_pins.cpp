#include <algorithm>

#include <encore/autograd/internal/keep/spare_pins.h>

namespace encore::internal {
namespace {

const std::shared_ptr<Storage>& pinned_by(const Recipe& recipe, size_t input) {
  return recipe.node.inputs[input].value->held;
}

}  // namespace

void SparePins::add(Recipe& recipe, size_t input) {
  places_[pinned_by(recipe, input).get()].push_back({&recipe, input});
  recipe.spare_pins.push_back(input);
}

void SparePins::remove(const Recipe& recipe, size_t input) {
  const auto found = places_.find(pinned_by(recipe, input).get());
  std::vector<Place>& places = found->second;
  // Tapes are undone from their end.
  const auto self = std::find_if(places.rbegin(), places.rend(), [&](const Place& place) {
    return place.recipe == &recipe && place.input == input;
  });
  places.erase(std::next(self).base());
  if (places.empty()) places_.erase(found);
}

bool SparePins::is_idle(const Storage* constant) const {
  const std::vector<Place>& places = places_.at(constant);
  return pinned_by(*places[0].recipe, places[0].input).use_count() == std::ssize(places) &&
         std::ranges::none_of(places, &Recipe::is_due, &Place::recipe) &&
         std::ranges::none_of(places, &Recipe::is_relied_on, &Place::recipe);
}

int64_t SparePins::idle_bytes() const {
  int64_t bytes = 0;
  for (const auto& [constant, places] : places_) bytes += is_idle(constant) ? constant->bytes() : 0;
  return bytes;
}

// Follows what was made from the constant up to the nearest live values, which can stand in for it.
bool SparePins::is_useless(const Storage* constant) const {
  constexpr size_t longest_look = 64;
  std::vector<const Recipe*> readers;
  const auto meet = [&](const Recipe* reader) {
    if (readers.size() <= longest_look && std::ranges::count(readers, reader) == 0)
      readers.push_back(reader);
  };
  for (const Place& place : places_.at(constant)) meet(place.recipe);
  int64_t alive = 0;
  for (size_t next = 0; next < readers.size();) {
    for (const Value* value : readers[next++]->outputs) {
      if (value->is_missing) return false;
      if (value->find()) {
        alive += value->bytes;
      } else {
        std::ranges::for_each(value->readers, meet);
      }
    }
  }
  return readers.size() <= longest_look && alive <= constant->bytes();
}

bool SparePins::release_useless(std::span<Recipe* const> recipes) {
  std::vector<const Storage*> useless;
  for (const Recipe* recipe : recipes) {
    for (const size_t input : recipe->spare_pins) {
      const Storage* constant = pinned_by(*recipe, input).get();
      if (std::ranges::count(useless, constant) == 0 && is_idle(constant) && is_useless(constant))
        useless.push_back(constant);
    }
  }
  return release(useless);
}

bool SparePins::release_idle(bool only_useless) {
  std::vector<const Storage*> constants;
  for (const auto& [constant, places] : places_) {
    if (is_idle(constant) && (!only_useless || is_useless(constant))) constants.push_back(constant);
  }
  return release(constants);
}

bool SparePins::release(const std::vector<const Storage*>& constants) {
  for (const Storage* storage : constants) {
    const auto entry = places_.extract(storage);
    for (const auto& [recipe, input] : entry.mapped()) {
      std::erase(recipe->spare_pins, input);
      recipe->has_lost_input = true;
      recipe->node.inputs[input].value = nullptr;
    }
  }
  return !constants.empty();
}

}  // namespace encore::internal
