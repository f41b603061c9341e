#include "metatrace/frontends/model.h"

#include "metatrace/formats/mapped_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/frontends/pt2.h"
#include "metatrace/serialize/saved_graph.h"

#include <fmt/core.h>

namespace metatrace {

static std::shared_ptr<const Graph> readModel(std::string_view bytes, const RuleTable& rules) {
  if (ZipArchive::hasSignature(bytes)) return readPt2(bytes, rules);
  if (startsLikeSavedGraph(bytes)) return readSavedGraph(bytes, rules);
  const std::string_view kind = describeForeignFile(bytes);
  throw InputError(kind.empty() ? "it is not a .pt2 file from torch.export.save, nor a graph that meta-trace saved"
                                : fmt::format("it is not a .pt2 file or a saved graph: it is {}", kind));
}

std::shared_ptr<const Graph> loadModel(const std::string& path, const RuleTable& rules) {
  try {
    return readModel(MappedFile(path).bytes(), rules);
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
}

}  // namespace metatrace
