// The whole room, in a build that has no CUDA Toolkit.

#include "metatrace/cuda/copy_stream.h"
#include "metatrace/cuda/current.h"
#include "metatrace/cuda/ipc.h"
#include "metatrace/cuda/pointer.h"
#include "metatrace/support/errors.h"

namespace metatrace::cuda {

[[noreturn]] static void refuse() { throw Unsupported("metatrace was built without the CUDA Toolkit"); }

bool isBuiltIn() { return false; }

std::optional<Allocation> findAllocation(const void*) { refuse(); }

std::shared_ptr<void> makeCurrent(int) { refuse(); }

DeviceUuid uuidOf(int) { refuse(); }
int deviceWith(const DeviceUuid&) { refuse(); }
IpcPlace exportMemory(const void*, size_t) { refuse(); }
std::shared_ptr<void> importMemory(const IpcPlace&, size_t) { refuse(); }
std::shared_ptr<const IpcEvent> IpcEvent::record(int, uintptr_t) { refuse(); }
std::shared_ptr<const IpcEvent> IpcEvent::open(int, const IpcHandle&) { refuse(); }
void IpcEvent::delay(uintptr_t) const { refuse(); }
void synchronize(int, uintptr_t) { refuse(); }

struct CopyStream::State {};
CopyStream::CopyStream(int) { refuse(); }
CopyStream::~CopyStream() = default;
std::shared_ptr<char> CopyStream::pinned(size_t) { refuse(); }
void CopyStream::follow(uintptr_t) { refuse(); }
CopyStream::Wait CopyStream::toHost(void*, const void*, size_t) { refuse(); }
CopyStream::Wait CopyStream::toDevice(void*, const void*, size_t) { refuse(); }

}  // namespace metatrace::cuda
