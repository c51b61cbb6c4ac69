#pragma once

// The earlier path of this header.
#include <encore/nn/io/audio/speech_processor.h>
