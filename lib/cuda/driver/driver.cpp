#include "driver/driver.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "metatrace/support/errors.h"

namespace metatrace::cuda {

template <class Function>
static void resolve(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (!function) throw Unsupported(fmt::format("the CUDA driver is too old: it has no {}", symbol));
}

/// What the driver's own words leave out.
static const char* adviceFor(CUresult result) {
  switch (result) {
  case CUDA_ERROR_STUB_LIBRARY: return "; the library path leads to the CUDA Toolkit's stub, not to a driver";
  case CUDA_ERROR_NOT_INITIALIZED: return "; a process forked after CUDA started cannot use it, so spawn it instead";
  default: return "";
  }
}

void Driver::check(CUresult result, std::string_view what) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) == CUDA_SUCCESS && cuGetErrorString(result, &meaning) == CUDA_SUCCESS)
    throw Unsupported(fmt::format("{}: {} ({}){}", what, meaning, name, adviceFor(result)));
  throw Unsupported(fmt::format("{}: error {}{}", what, static_cast<int>(result), adviceFor(result)));
}

Driver loadDriver(const char* library) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (!handle) throw Unsupported(fmt::format("no CUDA driver could be loaded: {}", dlerror()));

  Driver loaded;
  // cuda.h renames some functions with macros (cuMemAlloc is cuMemAlloc_v2), so a name is expanded before it is quoted.
#define METATRACE_QUOTE(name) #name
#define METATRACE_RESOLVE(name) resolve(handle, METATRACE_QUOTE(name), loaded.name);
  METATRACE_DRIVER_FUNCTIONS(METATRACE_RESOLVE)
  loaded.check(loaded.cuInit(0), "the CUDA driver did not start");
  return loaded;
}

const Driver& driver() {
  static const Driver loaded = loadDriver("libcuda.so.1");
  return loaded;
}

}  // namespace metatrace::cuda
