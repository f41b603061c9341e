// Legacy IPC of memory. The start of a handle holds all about its allocation, and an import has an address of its own.

#include "state.h"

#include <unistd.h>

#include <cstring>

namespace {

struct Exported {
  pid_t process;
  unsigned long long id;
  size_t bytes;
  char* contents;
};
static_assert(sizeof(Exported) <= sizeof(CUipcMemHandle));

}  // namespace

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr pointer) {
  return callInContext(__func__, [&] {
    const Block block = blockAt(pointer);
    *base = block.start;
    *bytes = block.bytes;
    return block.type == 0 ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr pointer) {
  return callInContext(__func__, [&] {
    const Block block = blockAt(pointer);
    if (block.start != pointer || block.managed || block.isPooled || block.opened > 0) return CUDA_ERROR_INVALID_VALUE;
    Exported exported;
    std::memset(&exported, 0, sizeof(exported));
    exported.process = ::getpid();
    exported.id = block.id;
    exported.bytes = block.bytes;
    exported.contents = block.contents;
    std::memcpy(handle, &exported, sizeof(exported));
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* pointer, CUipcMemHandle handle, unsigned flags) {
  return callInContext(__func__, [&] {
    Exported exported;
    std::memcpy(&exported, &handle, sizeof(exported));
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
    if (exported.process == ::getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    *pointer = 0x7E00000000000000 | exported.id << 32;
    const Block fresh{*pointer, exported.bytes, doubleCurrentDevice(), CU_MEMORYTYPE_DEVICE,
                      false,    exported.id,    exported.contents};
    ++state.blocks.try_emplace(*pointer, fresh).first->second.opened;
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr pointer) {
  return callInContext(__func__, [&] {
    const auto found = state.blocks.find(pointer);
    if (found == state.blocks.end() || found->second.opened == 0) return CUDA_ERROR_INVALID_VALUE;
    if (--found->second.opened == 0) state.blocks.erase(found);
    return CUDA_SUCCESS;
  });
}
