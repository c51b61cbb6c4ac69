#pragma once

#include <string>

#include <encore/nn/module.h>

namespace encore::internal {

/// A hash of the bits that `grad()` would give for each parameter, in the order of their names. It
/// makes no tensor, since a dense copy of an embedding's gradient would be the process's peak.
std::string gradient_digest(const nn::Module& module);

}  // namespace encore::internal
