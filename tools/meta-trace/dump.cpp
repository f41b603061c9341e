#include "metatrace/render/dump.h"

#include "commands.h"

namespace metatrace::cli {

ExitStatus runDump(const ModelOptions& options, const std::string& module) {
  (options.format == "json" ? dumpJson : dumpText)(inferModel(options), {module}, writeOutput);
  return Done;
}

}  // namespace metatrace::cli
