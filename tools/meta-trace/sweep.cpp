#include "commands.h"
#include "metatrace/formats/mapped_file.h"
#include "metatrace/render/reports.h"

#include <algorithm>

namespace metatrace::cli {

ExitStatus runSweep(const ModelOptions& options, const CountingOptions& counting, const std::vector<std::string>& grid,
                    const std::optional<std::string>& file) {
  if (grid.empty() && !file) throw InputError("a sweep needs --grid or --sizes");
  const MemoryOptions memory = memoryOptionsOf(counting);
  const Inference inference = inferModel(options);
  SizeTable sizes;
  try {
    if (file) sizes = parseSizeTable(MappedFile(*file == "-" ? "/dev/stdin" : *file).bytes(), freeSizes(inference));
  } catch (const InputError& error) {
    throw InputError(file.value_or("") + ": " + error.what());
  }
  warn(caveats(sizes));
  for (const std::string& axis : grid) sizes = crossed(sizes, parseGridAxis(axis));
  const Sweep found = sweep(inference, std::move(sizes), memory, options.jobs);
  (options.format == "json"  ? reportSweepJson
   : options.format == "csv" ? reportSweepCsv
                             : reportSweepText)(found, writeOutput);
  auto isUnknown = [](const SweepPoint& point) { return point.legality == SweepPoint::Legality::Unknown; };
  return std::ranges::any_of(found.points, isUnknown) ? AnswerIsUnknown : Done;
}

}  // namespace metatrace::cli
