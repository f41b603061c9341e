#include "onnx/data_copies.h"

#include "metatrace/formats/atomic_file.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

namespace fs = std::filesystem;

bool haveSameBytes(const fs::path& first, const fs::path& second) {
  const MappedFile a(first), b(second);
  if (a.bytes().size() != b.bytes().size()) return false;
  PageBudget pagesOfB(&b);
  bool areSame = true;
  PageBudget(&a).stream(a.bytes(), [&](Bytes part) {
    areSame = areSame && part == b.bytes().substr(part.data() - a.bytes().data(), part.size());
    pagesOfB.pass(part);
  });
  return areSame;
}

void copyDataFile(const fs::path& source, const fs::path& target) {
  const MappedFile file(source);
  auto copy = [&](const Sink& sink) { PageBudget(&file).stream(file.bytes(), sink); };
  writeFileAtomically(target, copy, Permissions::of(source));  // Private weights stay private.
}

}  // namespace

DataCopies::DataCopies(std::string modelPath, const std::string& outputPath, Locations locations)
    : modelPath_(std::move(modelPath)), locations_(std::move(locations)) {
  if (locations_.empty() || outputPath.empty()) return;
  if (!modelPath_.empty()) modelFolder_ = placeOf(modelPath_).parent_path();
  output_ = placeOf(outputPath);
  folder_ = output_.parent_path();
  for (const auto& [location, unused] : locations_) {
    std::error_code absent;
    if (targetOf(location) == output_ ||
        (!modelFolder_.empty() && fs::equivalent(modelFolder_ / location, output_, absent)))
      throw InputError(fmt::format("the model keeps its weights in {}, so give the output another name", location));
  }
}

DataCopies::~DataCopies() {
  std::error_code ignored;
  for (const fs::path& path : llvm::reverse(made_)) fs::remove(path, ignored);
}

fs::path DataCopies::targetOf(const std::string& location) const { return (folder_ / location).lexically_normal(); }

const Locations* DataCopies::make(std::vector<std::string>& warnings) {
  bool hasMoved = false;
  for (auto& [location, placed] : locations_) {
    try {
      placed = place(location, warnings);
    } catch (const fs::filesystem_error& error) {
      throw InputError(fmt::format("the external data in {} cannot be copied: {}", location, error.code().message()));
    } catch (const InputError& error) {
      throw InputError(fmt::format("the external data in {} cannot be copied: {}", location, error.what()));
    }
    hasMoved |= placed != location;
  }
  return hasMoved ? &locations_ : nullptr;
}

std::string DataCopies::place(const std::string& location, std::vector<std::string>& warnings) {
  if (std::error_code error; modelFolder_.empty() || !fs::exists(modelFolder_ / location, error)) {
    if (folder_ != modelFolder_ && fs::exists(targetOf(location), error))
      throw InputError("the model lacks it, and the output would take another file of that name for it");
    warnings.push_back(fmt::format("the model lacks its external data {}, so the output needs it too", location));
    return location;
  }
  const fs::path target = targetOf(location);
  // The output then loads wherever the model does. In a hub's cache that takes more, since the model is a link.
  if (folder_ == modelFolder_ && !fs::is_symlink(modelPath_)) return location;
  const fs::path source = findExternalFile(modelPath_, location);
  const bool isPlain = fs::path(location).is_relative() && !llvm::is_contained(fs::path(location), "..");
  if (isPlain && (source == target || tryToPlace(source, target))) return location;
  while (true) {
    const size_t number = namesTried_++;
    std::string name = output_.filename().string() + (number == 0 ? ".data" : fmt::format(".{}.data", number));
    if (!locations_.contains(name) && !locations_.contains("./" + name) && tryToPlace(source, folder_ / name))
      return name;
  }
}

bool DataCopies::tryToPlace(const fs::path& source, const fs::path& target) {
  fs::path folder = folder_;
  for (const fs::path& part : target.lexically_relative(folder_).parent_path()) {
    const fs::file_status status = fs::symlink_status(folder /= part);
    if (folder == output_ || (fs::exists(status) && !fs::is_directory(status))) return false;
    if (fs::create_directory(folder)) made_.push_back(folder);
  }
  if (const fs::file_status status = fs::symlink_status(target); fs::exists(status))
    return fs::is_regular_file(status) && fs::hard_link_count(target) == 1 && haveSameBytes(source, target);
  copyDataFile(source, target);
  made_.push_back(target);
  return true;
}

}  // namespace metatrace::onnx
