#pragma once

// The earlier path of this header.
#include <encore/nn/io/tasks/text_generator.h>
