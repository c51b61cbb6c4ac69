#include <cxxabi.h>

#include <cstdlib>
#include <fstream>
#include <memory>
#include <mutex>
#include <set>
#include <sstream>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/counts.h>
#include <encore/tests/cuda_ptx/device.h>
#include <encore/tests/cuda_ptx/fatbin.h>
#include <encore/tests/cuda_ptx/module.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

const char* const encore::cuda_host::device_name = "PTX interpreter, not a GPU";

namespace encore::cuda_ptx {
namespace {

struct Object {
  const void* wrapper;
  std::optional<Module> module;
};

struct Function {
  Object* object;
  const char* mangled_name;
  Kernel* kernel = nullptr;
};

struct Registry {
  /// Registration needs none: it comes before `main`.
  std::mutex mutex;
  std::deque<Object> objects;
  /// By the address that the host's code has for the kernel.
  std::map<const void*, Function> functions;
  /// The kernels in the file that `ENCORE_PTX_FILE` names take the place of the linked ones.
  std::optional<Module> replacements;
};

Registry& registry() {
  static Registry* const instance = [] {
    std::atexit(report_counts);
    return new Registry;
  }();
  return *instance;
}

std::string readable_name(const char* mangled) {
  const std::unique_ptr<char, void (*)(void*)> full(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name;
  int depth = 0;
  std::string_view rest = full ? full.get() : mangled;
  for (const std::string_view anonymous = "(anonymous namespace)::"; !rest.empty();) {
    if (rest.starts_with(anonymous)) {
      rest.remove_prefix(anonymous.size());
    } else if (rest.starts_with("::")) {
      name.erase(name.find_last_of(" <(&") + 1);
      rest.remove_prefix(2);
    } else if (rest[0] == '(' && depth == 0) {
      break;
    } else {
      depth += rest[0] == '<' ? 1 : rest[0] == '>' ? -1 : 0;
      name += rest[0];
      rest.remove_prefix(1);
    }
  }
  return name.starts_with("void ") ? name.substr(5) : name;
}

Kernel* replacement_for(const char* name) {
  const char* path = std::getenv("ENCORE_PTX_FILE");
  if (path == nullptr) return nullptr;
  if (!registry().replacements) {
    std::ostringstream text;
    if (!(text << std::ifstream(path).rdbuf())) fail("cannot read ", path);
    registry().replacements.emplace(text.str());
  }
  return registry().replacements->find(name);
}

Kernel& kernel_of(Function& function) {
  const std::lock_guard lock(registry().mutex);
  if (function.kernel == nullptr) function.kernel = replacement_for(function.mangled_name);
  if (function.kernel == nullptr) {
    Object& object = *function.object;
    if (!object.module) object.module.emplace(ptx_of(object.wrapper));
    function.kernel = object.module->find(function.mangled_name);
  }
  if (function.kernel == nullptr) fail("its object's PTX lacks it");
  return *function.kernel;
}

/// In text that is never freed.
const char* describe(const Function& function, const std::exception& error) {
  static auto* const faults = new std::set<std::string>;
  const std::lock_guard lock(registry().mutex);
  return faults->insert(readable_name(function.mangled_name) + ": " + error.what()).first->c_str();
}

/// PTX that cannot be decoded is reported as a fault is, by the next synchronisation.
cuda_host::GridRunner runner_of(Function& function, Launch launch, void** arguments) {
  try {
    for (const Variable& variable : kernel_of(function).variables) {
      if (variable.space != Space::param) break;
      const auto* bytes = static_cast<const char*>(*arguments++);
      launch.arguments.emplace_back(bytes, bytes + variable.bytes);
    }
  } catch (const std::exception& error) {
    return [fault = describe(function, error)] { return fault; };
  }
  return [&function, launch = std::move(launch)]() -> const char* {
    try {
      execute(*function.kernel, launch);
      return nullptr;
    } catch (const Error& error) {
      return describe(function, error);
    }
  };
}

/// What is between `<<<` and `>>>`, until the launch takes it.
struct Configuration {
  dim3 blocks, threads;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

}  // namespace

std::vector<RegisteredKernel> registered_kernels() {
  const std::lock_guard lock(registry().mutex);
  std::vector<RegisteredKernel> kernels;
  for (const auto& [address, function] : registry().functions)
    kernels.push_back({readable_name(function.mangled_name), function.kernel});
  return kernels;
}

}  // namespace encore::cuda_ptx

using namespace encore::cuda_ptx;

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args,
                             size_t sharedMem, cudaStream_t stream) {
  encore::cuda_host::launch(
      func, gridDim, blockDim, sharedMem, stream,
      runner_of(registry().functions.at(func), {gridDim, blockDim, sharedMem}, args));
  return cudaSuccess;  // a refusal is the thread's last error
}

// The calls that nvcc writes into the host's half of each object.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  Object& object = registry().objects.emplace_back();
  object.wrapper = wrapper;
  return reinterpret_cast<void**>(&object);
}

void __cudaRegisterFunction(void** object, const char* address, char* /*device_function*/,
                            const char* name, int /*thread_limit*/, uint3* /*thread*/,
                            uint3* /*block*/, dim3* /*threads*/, dim3* /*blocks*/,
                            int* /*warp_size*/) {
  registry().functions.emplace(address, Function{reinterpret_cast<Object*>(object), name});
}

/// The host never reaches a variable of the device by its name.
void __cudaRegisterVar(void** /*object*/, char* /*address*/, char* /*device_address*/,
                       const char* /*name*/, int /*is_extern*/, size_t /*bytes*/,
                       int /*is_constant*/, int /*is_global*/) {}
void __cudaRegisterFatBinaryEnd(void** /*object*/) {}
void __cudaUnregisterFatBinary(void** /*object*/) {}

unsigned __cudaPushCallConfiguration(dim3 blocks, dim3 threads, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations.push_back({blocks, threads, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* blocks, dim3* threads, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  const Configuration last = configurations.back();
  configurations.pop_back();
  *blocks = last.blocks;
  *threads = last.threads;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* address) {
  *kernel = address;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, blocks, threads, arguments, shared_bytes, stream);
}
}
// NOLINTEND(bugprone-reserved-identifier)
