#include "metatrace/render/dump.h"

#include "commands.h"

#include <filesystem>

namespace metatrace::cli {

ExitStatus runDump(const ModelOptions& options, const std::string& module, bool showsSteps) {
  if (showsSteps && options.format != "text" && options.format != "json")
    throw InputError("--steps works with the formats text and json");
  const std::map<std::string_view, decltype(&dumpText)> dumps = {
      {"text", dumpText}, {"json", dumpJson}, {"dot", dumpDot}, {"mlir", dumpMlir}, {"html", dumpHtml}};
  // The program ends after this, so it does not take the time to free each value.
  static const Inference* volatile inference = new Inference(inferModel(options));
  dumps.at(options.format)(*inference, {module, std::filesystem::path(options.path).filename(), showsSteps},
                           writeOutput);
  return Done;
}

}  // namespace metatrace::cli
