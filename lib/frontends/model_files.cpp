#include "metatrace/frontends/model_files.h"

#include "metatrace/formats/mapped_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/serialize/saved_graph.h"
#include "onnx/external_data.h"
#include "onnx/reader.h"

#include <fmt/core.h>

namespace metatrace {

void checkIsNoFileOfModel(const std::string& output, const std::string& model) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (!fs::exists(output, ignored) || !fs::is_regular_file(model, ignored)) return;
  const MappedFile file(model);
  const std::string_view bytes = file.bytes();
  if (startsLikeSavedGraph(bytes)) return;
  auto check = [&](const fs::path& own, std::string_view what) {
    if (fs::equivalent(own, output, ignored))
      throw InputError(
          fmt::format("{}: it is {} that the graph was loaded from, so give the graph another name", output, what));
  };
  check(model, "the model");
  if (ZipArchive::hasSignature(bytes) || !onnx::startsLikeModel(bytes)) return;
  onnx::PageBudget pages(&file);
  for (const auto& [location, same] : onnx::findLocations(bytes, pages))
    check(fs::path(model).parent_path() / location, "the external data of the model");
}

}  // namespace metatrace
