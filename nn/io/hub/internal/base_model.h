#pragma once

#include <filesystem>
#include <string_view>

#include <encore/nn/io/hub/hub.h>
#include <encore/nn/models/internal/adapter_folder.h>

namespace encore::io::detail {

/// Such a name means the same in a URL as on disk, and stays inside its folder.
bool is_plain_name(std::string_view name);

/// Whether to ask the hub for changes to a model that the cache has.
enum class Refresh { no, yes };

/// `resolve_model` for an adapter's base.
std::filesystem::path base_of(const internal::AdapterFolder& adapter, const ResolveOptions& options,
                              Refresh refresh);

}  // namespace encore::io::detail
