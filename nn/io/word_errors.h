#pragma once

// The earlier path of this header.
#include <encore/nn/io/text/word_errors.h>
