#include "commands.h"
#include "metatrace/render/reports.h"

namespace metatrace::cli {

ExitStatus runGuards(const ModelOptions& options, const std::string& name) {
  writeOutput(guardsAsC(inferModel(options), name));
  return Done;
}

}  // namespace metatrace::cli
