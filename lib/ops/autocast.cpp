#include "autocast.h"

#include "metatrace/tensor/modes.h"

namespace metatrace {

std::span<const Arg> applyAutocast(const Rule&, ShapeEnv&, std::span<const Arg> args, ArgArena&) {
  if (currentModes().cpuAutocast || currentModes().cudaAutocast) throw Unsupported("it runs under autocast");
  return args;
}

}  // namespace metatrace
