#pragma once

// The earlier path of this header.
#include <encore/nn/io/tables/table.h>
