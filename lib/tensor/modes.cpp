#include "metatrace/tensor/modes.h"

#include <utility>

namespace metatrace {

static thread_local Modes threadModes;

const Modes& currentModes() { return threadModes; }

ModeScope::ModeScope(const Modes& modes) : earlier_(std::exchange(threadModes, modes)) {}

ModeScope::~ModeScope() { threadModes = earlier_; }

}  // namespace metatrace
