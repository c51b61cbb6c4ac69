#include <encore/tests/cuda_stand_ins/runtime.h>

const char* const encore::cuda_host::device_name = "host-built test device, not a GPU";
