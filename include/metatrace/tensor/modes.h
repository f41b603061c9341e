#pragma once

#include "metatrace/tensor/dtype.h"
#include "metatrace/tensor/target.h"

namespace metatrace {

/// The per-thread switches that change what operators return.
struct Modes {
  bool isGradEnabled = true;
  /// The lower-precision type, while autocast is on for that device.
  std::optional<DType> cpuAutocast = std::nullopt;
  std::optional<DType> cudaAutocast = std::nullopt;
  /// Where sizes decide the rank of an ONNX value, a guard picks the usual case. Otherwise the rank is unknown.
  bool guardsRanks = true;
  Target target = {};
  /// Autocast keeps its cast of a weight, until the outermost `torch.autocast` block ends. One that disables it counts.
  bool cachesCasts = true;
  bool isInAutocastBlock = false;
  /// What `torch.get_default_dtype()` gives.
  DType defaultDType = DType::Float32;

  bool operator==(const Modes&) const = default;
};

const Modes& currentModes();

/// Sets this thread's modes, and restores the earlier ones when it ends.
class ModeScope {
public:
  explicit ModeScope(const Modes& modes);
  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope();

private:
  Modes earlier_;
};

}  // namespace metatrace
