// The whole room, in a build that has no CUDA Toolkit.

#include "metatrace/cuda/pointer.h"
#include "metatrace/symbolic/errors.h"

namespace metatrace::cuda {

std::optional<Allocation> findAllocation(const void* /*pointer*/) {
  throw Unsupported("metatrace was built without the CUDA Toolkit");
}

}  // namespace metatrace::cuda
