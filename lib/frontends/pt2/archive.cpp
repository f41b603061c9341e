// The zip around an exported program: finding its members, and naming what a foreign file is.

#include "metatrace/frontends/pt2.h"
#include "pt2/program.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

using Member = ZipArchive::Member;

[[noreturn]] void refuseForeignZip(const ZipArchive& zip) {
  auto has = [&](const char* suffix) {
    return llvm::any_of(zip.members(), [&](const Member& member) { return ("/" + member.name).ends_with(suffix); });
  };
  if (has("/archive_format")) throw InputError("this .pt2 archive holds no exported graph in models/");
  std::string_view kind = zip.describeProgram();
  if (kind.empty()) kind = has("/data.pkl") ? "a torch.save checkpoint" : "a zip";
  throw InputError(fmt::format("it is {}, but not a .pt2 file from torch.export.save", kind));
}

/// The only model in `FOLDER/models/` has any name. PyTorch 2.7 and earlier have one, and no such folder.
struct ModelPlace {
  const Member* member;
  /// With its trailing slash, if there is a folder.
  std::string folder;
  /// Empty in the earlier layout.
  std::string name;
};

ModelPlace findModel(const ZipArchive& zip) {
  std::vector<ModelPlace> models;
  for (const Member& member : zip.members()) {
    llvm::StringRef folder = llvm::StringRef(member.name).take_front(member.name.rfind('/') + 1);
    llvm::StringRef name = llvm::StringRef(member.name).substr(folder.size());
    if (name == "serialized_exported_program.json")
      models.push_back({&member, folder.str(), ""});
    else if (name.consume_back(".json") && !name.consume_front("._") && folder.consume_back("models/") &&
             (folder.empty() || folder.back() == '/'))
      models.push_back({&member, folder.str(), name.str()});
  }
  if (models.empty()) refuseForeignZip(zip);
  if (models.size() > 1) llvm::erase_if(models, [](const ModelPlace& place) { return place.name != "model"; });
  if (models.size() != 1) throw InputError("the archive holds several models, and not exactly one is named 'model'");
  return models.front();
}

void checkArchiveVersion(const ZipArchive& zip, const std::string& folder) {
  const Member* member = zip.find(folder + "archive_version");
  std::string buffer;
  if (const llvm::StringRef version = llvm::StringRef(member ? zip.read(*member, buffer) : "0").trim(); version != "0")
    throw InputError(
        fmt::format("its archive version is {}, and only version 0 is known", version.take_front(20).str()));
}

}  // namespace

std::shared_ptr<const Graph> readPt2(std::string_view bytes, const RuleTable& rules) {
  const ZipArchive zip(bytes);
  const ModelPlace model = findModel(zip);
  checkArchiveVersion(zip, model.folder);
  auto filesOf = [&](std::string_view kind, std::string_view earlierName) -> pt2::WeightFiles {
    if (model.name.empty()) return {"", fmt::format("{}serialized_{}.pt", model.folder, earlierName)};
    const std::string stem = fmt::format("{}data/{}/{}", model.folder, kind, model.name);
    return {fmt::format("{}_{}_config.json", stem, kind), stem + ".pt"};
  };
  return pt2::readProgram(zip, {model.member, filesOf("weights", "state_dict"), filesOf("constants", "constants")},
                          rules);
}

}  // namespace metatrace
