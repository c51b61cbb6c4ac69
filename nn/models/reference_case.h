#pragma once

#include <encore/nn/models/internal/reference_case.h>

namespace encore::nn {
using internal::run_case;
}
