#pragma once

// For rules whose results differ between releases of PyTorch. `docs/targets.md` lists each difference.

#include "metatrace/tensor/modes.h"

namespace metatrace::aten {

/// Whether the target's release is that one or a later one.
inline bool isTorchSince(TorchVersion release) { return currentModes().target.torch >= release; }

/// For a call that only some releases refuse. Each is false if the program's release was not recorded.
inline bool refusesSince(TorchVersion release) {
  return !currentModes().target.isTorchAssumed && isTorchSince(release);
}
inline bool refusesBefore(TorchVersion release) {
  return !currentModes().target.isTorchAssumed && !isTorchSince(release);
}

}  // namespace metatrace::aten
