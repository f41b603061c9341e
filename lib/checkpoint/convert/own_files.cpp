#include "convert/own_files.h"

#include "file_names.h"
#include "metatrace/formats/atomic_file.h"
#include "read/locate.h"

#include <llvm/ADT/STLExtras.h>

#include <filesystem>

namespace metatrace::checkpoint {
namespace {

namespace fs = std::filesystem;

/// The source's files, and all that their links lead through.
std::set<fs::path> placesOf(const Contents& source) {
  std::set<fs::path> places;
  for (const auto* names : {&source.openedFiles, &source.metadata.files})
    for (const std::string& name : *names) {
      std::error_code error;
      for (fs::path place = placeOf(source.folder + name); places.insert(place).second && fs::is_symlink(place, error);)
        place = placeOf(place.parent_path() / fs::read_symlink(place, error));
    }
  return places;
}

[[noreturn]] void refuseOwnFile(const std::string& path) {
  throw InputError(path +
                   ": it is one of the source's own files, so write elsewhere, or replace the source as a whole");
}

}  // namespace

bool isSourcesFolder(const Contents& source, const std::string& folder) {
  return placeOf(fs::path(folder) / "name") == placeOf(source.folder + "name");
}

void checkSparesSource(const Contents& source, const std::string& file) {
  const fs::path place = placeOf(file);
  const std::vector<std::string>& opened = source.openedFiles;
  if (opened.size() == 1 && source.metadata.files == opened && placeOf(source.folder + opened[0]) == place) return;
  if (placesOf(source).contains(place)) refuseOwnFile(file);
  if (opened.size() == 1 || !isSourcesFolder(source, place.parent_path())) return;
  // Without an index, a folder's files count by their names alone.
  std::vector<std::string> names = opened;
  names.push_back(place.filename());
  if (source.format == Format::Safetensors ? choiceAmong(names).size() > opened.size()
                                           : familyOf(names.back()) == familyOf(opened[0]))
    throw InputError(file + ": readers would take it for one of the source's own files, so write it to another folder");
}

void checkSparesSource(const Contents& source, const std::string& folder, const std::vector<std::string>& replaced) {
  if (isSourcesFolder(source, folder) && choiceAmong(namesIn(folder), folder) == source.openedFiles) return;
  const std::set<fs::path> places = placesOf(source);
  for (const std::string& name : replaced)
    if (places.contains(placeOf(folder + name))) refuseOwnFile(folder + name);
}

}  // namespace metatrace::checkpoint
