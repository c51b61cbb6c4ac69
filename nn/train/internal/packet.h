#pragma once

#include <string>
#include <string_view>

#include <encore/core/error.h>
#include <nlohmann/json.hpp>

// What replicas send each other: a list of values as CBOR, which keeps every bit of a number.

namespace encore::internal {

template <class T>
nlohmann::json to_field(const T& value) {
  return value;
}
template <class T>
void from_field(const nlohmann::json& field, T& value) {
  field.get_to(value);
}

// A string may hold any bytes, such as another packet.
inline nlohmann::json to_field(const std::string& bytes) {
  return nlohmann::json::binary({bytes.begin(), bytes.end()});
}
inline void from_field(const nlohmann::json& field, std::string& bytes) {
  bytes.assign(field.get_binary().begin(), field.get_binary().end());
}

template <class... Values>
std::string pack(const Values&... values) {
  std::string bytes;
  nlohmann::json::to_cbor(nlohmann::json::array({to_field(values)...}), bytes);
  return bytes;
}

template <class... Values>
void unpack(std::string_view bytes, Values&... values) {
  try {
    const nlohmann::json list = nlohmann::json::from_cbor(bytes);
    size_t next = 0;
    (from_field(list.at(next++), values), ...);
  } catch (const nlohmann::json::exception&) {
    fail("a replica's message cannot be read: all must run one program");
  }
}

}  // namespace encore::internal
