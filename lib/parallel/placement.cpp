#include "metatrace/parallel/placement.h"

#include "metatrace/cuda/current.h"

#include <algorithm>
#include <utility>

namespace metatrace::parallel {

static thread_local Placement threadPlacement;

const Placement& currentPlacement() { return threadPlacement; }

PlacementScope::PlacementScope(Placement placement) {
  if (const std::optional<Device>& device = placement.device; device && device->isCuda() && !placement.isFake)
    context_ = cuda::makeCurrent(std::max<int>(device->index, 0));
  earlier_ = std::exchange(threadPlacement, std::move(placement));
}

PlacementScope::~PlacementScope() { threadPlacement = std::move(earlier_); }

}  // namespace metatrace::parallel
