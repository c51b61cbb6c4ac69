// Records every kernel that a process runs, the libraries' too, through CUPTI. CUDA's driver loads
// it when CUDA_INJECTION64_PATH names it. The file that ENCORE_KERNEL_TRACE names gets a line for
// each kernel, copy and fill: its nanoseconds on the GPU, a tab, and its name.

#include <cupti.h>
#include <cxxabi.h>

#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

std::FILE* trace = nullptr;

template <class Record>
void write(const Record* record, const char* name) {
  if (record->end <= record->start) return;  // it had not finished
  int status = 0;
  char* readable = abi::__cxa_demangle(name, nullptr, nullptr, &status);
  std::fprintf(trace, "%" PRIu64 "\t%s\n", record->end - record->start,
               status == 0 ? readable : name);
  std::free(readable);
}

void lend_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = size_t{8} << 20;
  *buffer = static_cast<uint8_t*>(std::malloc(*size));
  *most_records = 0;  // as many as fit
}

// Newer versions of these records keep the fields that are read here in their places.
void read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/,
                 size_t filled) {
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(record);
      write(kernel, kernel->name != nullptr ? kernel->name : "[unnamed]");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      write(reinterpret_cast<const CUpti_ActivityMemcpy5*>(record), "[memcpy]");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      write(reinterpret_cast<const CUpti_ActivityMemset4*>(record), "[memset]");
    }
  }
  std::free(buffer);
}

bool succeeded(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return true;
  const char* reason = "an unknown error";
  cuptiGetResultString(result, &reason);
  std::fprintf(stderr, "kernel trace: %s\n", reason);
  return false;
}

void finish() {
  succeeded(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  std::fflush(trace);
}

}  // namespace

/// The driver calls it as it starts. Returns 1 if the trace is on.
// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name
extern "C" int InitializeInjection() {
  if (trace != nullptr) return 1;
  const char* path = std::getenv("ENCORE_KERNEL_TRACE");
  trace = path != nullptr ? std::fopen(path, "w") : nullptr;
  if (trace == nullptr) {
    std::fputs("kernel trace: ENCORE_KERNEL_TRACE must name a file that can be written\n", stderr);
    return 0;
  }
  const bool is_on = succeeded(cuptiActivityRegisterCallbacks(lend_buffer, read_buffer)) &&
                     succeeded(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) &&
                     succeeded(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY)) &&
                     succeeded(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET));
  return is_on && std::atexit(finish) == 0 ? 1 : 0;
}
