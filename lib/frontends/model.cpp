#include "metatrace/frontends/model.h"

#include "metatrace/formats/foreign_file.h"
#include "metatrace/formats/mapped_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/frontends/pt2.h"
#include "metatrace/serialize/saved_graph.h"
#include "onnx/reader.h"

#include <fmt/core.h>

namespace metatrace {

static std::shared_ptr<const Graph> readModel(const std::string& path, const RuleTable& rules) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  if (ZipArchive::hasSignature(bytes)) return readPt2(bytes, rules);
  if (startsLikeSavedGraph(bytes)) return readSavedGraph(bytes, rules);
  const std::string_view kind = describeForeignFile(bytes);
  if (kind.empty() && onnx::startsLikeModel(bytes)) return onnx::readModel({bytes, path, &file}, rules);
  throw InputError(
      fmt::format("it is not a .pt2 file, an ONNX model or a saved graph{}{}", kind.empty() ? "" : ": it is ", kind));
}

std::shared_ptr<const Graph> loadModel(const std::string& path, const RuleTable& rules) {
  try {
    return readModel(path, rules);
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
}

}  // namespace metatrace
