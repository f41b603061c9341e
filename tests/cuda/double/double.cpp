#include "state.h"

namespace {

struct ErrorText {
  CUresult error;
  const char* name;
  const char* meaning;
};

constexpr ErrorText errorTexts[] = {
    {CUDA_ERROR_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "not started"},
    {CUDA_ERROR_DEINITIALIZED, "CUDA_ERROR_DEINITIALIZED", "shutting down"},
    {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no device"},
    {CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "bad context"},
    {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "versions differ"},
};

unsigned long long lastId = 0;

CUresult describe(CUresult error, const char* ErrorText::*field, const char** text) {
  *text = nullptr;
  for (const ErrorText& known : errorTexts)
    if (known.error == error) *text = known.*field;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

template <class T>
bool put(void* answer, T value) {
  *static_cast<T*>(answer) = value;
  return true;
}

bool putAttribute(void* answer, CUpointer_attribute attribute, const Block& block) {
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return put(answer, block.type);
  case CU_POINTER_ATTRIBUTE_IS_MANAGED: return put(answer, block.managed);
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return put(answer, block.device);
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return put(answer, block.start);
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return put(answer, block.bytes);
  case CU_POINTER_ATTRIBUTE_BUFFER_ID: return put(answer, block.id);
  case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return put(answer, !block.isPooled && !block.managed);
  default: return false;
  }
}

}  // namespace

void doubleReset() {
  std::lock_guard lock(mutex);
  state = {};
  forgetDefaultStreams();
}

unsigned long long doubleAllocate(const void* start, size_t bytes, int device, CUmemorytype type, bool managed) {
  std::lock_guard lock(mutex);
  auto address = reinterpret_cast<CUdeviceptr>(start);
  state.blocks[address] = {address, bytes, device, type, managed, ++lastId};
  return lastId;
}

void doubleBack(const void* start, void* contents) {
  std::lock_guard lock(mutex);
  state.blocks.at(reinterpret_cast<CUdeviceptr>(start)).contents = static_cast<char*>(contents);
}

void doubleMarkPooled(const void* start) {
  std::lock_guard lock(mutex);
  state.blocks.at(reinterpret_cast<CUdeviceptr>(start)).isPooled = true;
}

void doubleHideDevices(int count) {
  std::lock_guard lock(mutex);
  state.hiddenDevices = count;
}

void* doubleContents(const void* pointer) {
  std::lock_guard lock(mutex);
  const Block block = blockAt(reinterpret_cast<CUdeviceptr>(pointer));
  return block.contents ? block.contents + (reinterpret_cast<CUdeviceptr>(pointer) - block.start) : nullptr;
}

void doubleFree(const void* start) {
  std::lock_guard lock(mutex);
  state.blocks.erase(reinterpret_cast<CUdeviceptr>(start));
}

void doubleFail(const char* function, CUresult error) {
  std::lock_guard lock(mutex);
  state.failures[function] = error;
}

const char* doubleCalls() { return state.calls.c_str(); }

CUresult cuGetErrorName(CUresult error, const char** name) { return describe(error, &ErrorText::name, name); }

CUresult cuGetErrorString(CUresult error, const char** meaning) {
  return describe(error, &ErrorText::meaning, meaning);
}

CUresult cuInit(unsigned flags) {
  return call(__func__, [&] {
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    started = true;
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers, CUdeviceptr pointer) {
  return call(__func__, [&] {
    Block block = blockAt(pointer);
    for (unsigned i = 0; i < count; ++i)
      if (!putAttribute(answers[i], attributes[i], block)) return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
  });
}
