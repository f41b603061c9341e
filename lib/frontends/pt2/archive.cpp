// The zip around an exported program: finding its members, and naming what a foreign file is.

#include "metatrace/formats/mapped_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/frontends/pt2.h"
#include "pt2/program.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>

namespace metatrace {
namespace {

using Member = ZipArchive::Member;

[[noreturn]] void refuseForeignZip(const ZipArchive& zip) {
  auto has = [&](const char* suffix) {
    return llvm::any_of(zip.members(),
                        [&](const Member& member) { return llvm::StringRef(member.name).endswith(suffix); });
  };
  if (has("serialized_exported_program.json"))
    throw InputError("it is a .pt2 file of PyTorch 2.7 or earlier, so export it again with a later release");
  if (has("/constants.pkl")) throw InputError("it is a TorchScript file, not a .pt2 file from torch.export.save");
  if (has("/data.pkl")) throw InputError("it is a torch.save checkpoint, not a .pt2 file from torch.export.save");
  if (has("/archive_format")) throw InputError("this .pt2 archive holds no exported graph in models/");
  throw InputError("it is a zip, but not a .pt2 file from torch.export.save");
}

struct ModelPlace {
  const Member* member;
  /// With its trailing slash, if there is a folder.
  llvm::StringRef folder;
  llvm::StringRef name;
};

/// `FOLDER/models/model.json`, or the only model if it has another name.
ModelPlace findModel(const ZipArchive& zip) {
  std::vector<ModelPlace> models;
  for (const Member& member : zip.members()) {
    auto [folder, name] = llvm::StringRef(member.name).rsplit('/');
    if (!name.consume_back(".json") || name.startswith("._") || !folder.consume_back("models")) continue;
    if (folder.empty() || folder.endswith("/")) models.push_back({&member, folder, name});
  }
  if (models.empty()) refuseForeignZip(zip);
  if (models.size() > 1) llvm::erase_if(models, [](const ModelPlace& place) { return place.name != "model"; });
  if (models.size() != 1) throw InputError("the archive holds several models, and not exactly one is named 'model'");
  return models.front();
}

}  // namespace

std::shared_ptr<const Graph> readPt2(std::string_view bytes, const RuleTable& rules) {
  if (!ZipArchive::hasSignature(bytes)) {
    const std::string_view kind = describeForeignFile(bytes);
    throw InputError(kind.empty() ? "it is not a .pt2 file from torch.export.save, which would be a zip"
                                  : fmt::format("it is not a .pt2 file: it is {}", kind));
  }
  ZipArchive zip(bytes);
  const auto [model, folder, name] = findModel(zip);

  std::string buffers[4];
  auto read = [&, folder = folder](const std::string& path, std::string& buffer) -> std::optional<std::string_view> {
    const Member* member = zip.find(folder.str() + path);
    return member ? std::optional(zip.read(*member, buffer, pt2::kJsonPadding)) : std::nullopt;
  };
  if (const llvm::StringRef version = llvm::StringRef(read("archive_version", buffers[0]).value_or("0")).trim();
      version != "0")
    throw InputError(
        fmt::format("its archive version is {}, and only version 0 is known", version.take_front(20).str()));

  llvm::StringMap<uint64_t> sizes;
  for (const Member& member : zip.members()) sizes[llvm::StringRef(member.name).substr(folder.size())] = member.size;
  const pt2::ProgramFiles files{zip.read(*model, buffers[1], pt2::kJsonPadding),
                                read("data/weights/" + name.str() + "_weights_config.json", buffers[2]),
                                read("data/constants/" + name.str() + "_constants_config.json", buffers[3]),
                                [&](std::string_view path) { return sizes.lookup(path); }};
  return pt2::readProgram(files, rules);
}

std::shared_ptr<const Graph> loadPt2(const std::string& path, const RuleTable& rules) {
  try {
    return readPt2(MappedFile(path).bytes(), rules);
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
}

}  // namespace metatrace
