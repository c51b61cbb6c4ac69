#pragma once

// The earlier path of this header.
#include <encore/nn/io/tasks/predictor.h>
